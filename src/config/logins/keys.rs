//! Finds the table that a key belongs to, and reads the kinds of value that several back ends have.

use std::time::Duration;

use rustls::pki_types::ServerName;
use url::{Host, Url};

use super::backends::{self, LoginConfig};
use super::{ldap, oauth2, sign_on};
use crate::config::setting::{Setting, settings};
use crate::config::sources::NO_SUCH_SETTING;
use crate::config::tls;
use crate::config::value::{SettingError, SettingValue};
use crate::limits;
use crate::network::ClientTlsSettings;

type SettingOutcome = Result<(), SettingError>;

impl LoginConfig {
    /// Applies a setting. `None` if its key is of no family for logins.
    pub fn apply(&mut self, words: &[String], given: &SettingValue<'_>) -> Option<SettingOutcome> {
        let lower = Vec::from_iter(words.iter().map(|word| word.to_ascii_lowercase()));
        let outcome = match Vec::from_iter(lower.iter().map(String::as_str))[..] {
            ["auth_ldap", "ssl_options", _, ..] => apply_tls(self.ldap().tls(), &words[2..], given),
            ["auth_ldap", ..] => apply_row(ldap::SETTINGS, self.ldap(), &words[1..], given),
            ["auth_http", "ssl_options", _, ..] => apply_tls(&mut self.http().tls, &words[2..], given),
            ["auth_oauth2", "oauth_providers", _, _, ..] => {
                oauth2::apply_to_provider(self.oauth2().provider(&words[2]), &words[3..], given)
            }
            ["auth_oauth2", "resource_servers", _, _, ..] => {
                apply_row(oauth2::RESOURCE_SETTINGS, self.oauth2().resource(&words[2]), &words[3..], given)
            }
            ["auth_oauth2", ..] => self.oauth2().apply(&words[1..], given),
            ["management", "oauth_resource_servers", _, _, ..] => {
                apply_row(sign_on::CLIENT_SETTINGS, self.sign_on.client(&words[2]), &words[3..], given)
            }
            ["management", key, ..] if key.starts_with("oauth_") => {
                apply_row(sign_on::SETTINGS, &mut self.sign_on, &words[1..], given)
                    .or_else(|| apply_row(sign_on::CLIENT_SETTINGS, &mut self.sign_on.shared, &words[1..], given))
            }
            ["auth_backends" | "auth_cache" | "auth_http" | "http_dispatch", ..] => {
                apply_row(backends::SETTINGS, self, words, given)
            }
            _ => return None,
        };
        Some(outcome.unwrap_or(Err(NO_SUCH_SETTING.into())))
    }
}

/// `None` if no row of the table has this key.
pub fn apply_row<T>(
    table: &[Setting<T>],
    target: &mut T,
    words: &[String],
    given: &SettingValue<'_>,
) -> Option<SettingOutcome> {
    let (setting, word) = table.iter().find_map(|row| Some((row, row.match_key(words)?)))?;
    Some((setting.apply)(target, &SettingValue { word, ..*given }))
}

pub fn apply_tls(target: &mut ClientTlsSettings, words: &[String], given: &SettingValue<'_>) -> Option<SettingOutcome> {
    apply_row(CLIENT_TLS, target, words, given).or_else(|| apply_row(tls::SETTINGS, &mut target.tls, words, given))
}

/// The TLS options that only outgoing connections have.
const CLIENT_TLS: &[Setting<ClientTlsSettings>] = settings! { |client, it|
    "peer_verification" => client.tls.verifies_peer = it.choice(&[("verify_peer", true), ("verify_none", false)])?;
    "sni" => client.server_name = match it.is("none") {
        true => None,
        false => Some(ServerName::try_from(it.text.to_string()).map_err(|_| "expected a host name")?),
    };
    "hostname_verification" => if !it.choice(&[("wildcard", true), ("none", false)])? {
        Err(SettingError::Unused("verify_peer always checks the host's name, and allows wildcards"))?
    };
};

/// Where a numbered key, such as `auth_ldap.servers.10`, stands in its list.
pub type ListPosition = (Option<u64>, String);

pub fn position(given: &SettingValue<'_>) -> ListPosition {
    (given.word.parse().ok(), given.word.into())
}

pub fn url(given: &SettingValue<'_>) -> Result<Url, SettingError> {
    let url = Url::parse(given.text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("expected a URL that starts with http:// or https://")?;
    if url.username().is_empty() && url.password().is_none() {
        Ok(url)
    } else {
        Err("expected a URL without a user and password; a client certificate can identify the broker".into())
    }
}

/// A URL whose answers decide who gets in. Without TLS it must be on this host.
pub fn secure_url(given: &SettingValue<'_>) -> Result<Url, SettingError> {
    let url = url(given)?;
    let is_local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    if url.scheme() == "https" || is_local { Ok(url) } else { Err("expected a URL that starts with https://".into()) }
}

/// Milliseconds or `infinity`. No request waits longer than the limit, so that its session can always close.
pub fn timeout(given: &SettingValue<'_>) -> Result<Duration, SettingError> {
    let millis = given.limit()?.unwrap_or(u64::MAX);
    Ok(Duration::from_millis(millis.min(limits::BACKEND_MILLIS)))
}

/// The first key of every row.
#[cfg(test)]
pub fn all_keys() -> Vec<&'static str> {
    fn of<T>(table: &[Setting<T>]) -> Vec<&'static str> {
        table.iter().map(|row| row.keys[0]).collect()
    }
    let oauth2 = [of(oauth2::SETTINGS), of(oauth2::PROVIDER_SETTINGS), of(oauth2::RESOURCE_SETTINGS)].concat();
    let sign_on = [of(sign_on::SETTINGS), of(sign_on::CLIENT_SETTINGS)].concat();
    [of(backends::SETTINGS), of(ldap::SETTINGS), of(CLIENT_TLS), oauth2, sign_on].concat()
}
