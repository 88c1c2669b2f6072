//! The keys under `ssl_options`, `management.ssl`, `prometheus.ssl`, `web_mqtt.ssl`, `web_stomp.ssl` and `cluster.ssl`.

use super::Config;
use super::setting::{Setting, settings};
use super::value::SettingError;
use crate::network::{TlsSettings, cipher_named, version_named};

/// The TLS settings that a key is about, and the rest of its words.
pub fn section<'a, 'b>(config: &'a mut Config, words: &'b [String]) -> Option<(&'a mut TlsSettings, &'b [String])> {
    type Section = (&'static [&'static str], fn(&mut Config) -> &mut TlsSettings);
    let sections: [Section; 7] = [
        (&["ssl_options"], |config| &mut config.amqp_tls),
        (&["management", "ssl"], |config| &mut config.management_tls),
        (&["management", "listener", "ssl_opts"], |config| &mut config.management_tls),
        (&["prometheus", "ssl"], |config| &mut config.prometheus_tls),
        (&["web_mqtt", "ssl"], |config| &mut config.web_mqtt.tls),
        (&["web_stomp", "ssl"], |config| &mut config.web_stomp.tls),
        (&["cluster", "ssl"], |config| config.cluster.tls()),
    ];
    let (settings, rest) = sections.into_iter().find_map(|(prefix, settings)| {
        let (start, rest) = words.split_at_checked(prefix.len())?;
        start.iter().zip(prefix).all(|(word, wanted)| word.eq_ignore_ascii_case(wanted)).then_some((settings, rest))
    })?;
    Some((settings(config), rest))
}

pub const SETTINGS: &[Setting<TlsSettings>] = settings! { |tls, it|
    "certfile" => tls.certificate = Some(it.sourced(it.text.into()));
    "keyfile" => tls.key = Some(it.sourced(it.text.into()));
    "cacertfile" => tls.authorities = Some(it.sourced(it.text.into()));
    "verify" => tls.verifies_peer = it.choice(&[("verify_peer", true), ("verify_none", false)])?;
    "fail_if_no_peer_cert" => tls.needs_peer_certificate = Some(it.sourced(it.switch()?));
    "depth" => tls.depth = it.number(0..=255)?;
    "honor_cipher_order" => tls.prefers_own_ciphers = it.switch()?;
    "versions.*" => {
        let versions = &mut tls.versions.get_or_insert_with(|| it.sourced(Vec::new())).value;
        let is_old = ["tlsv1.1", "tlsv1", "sslv3"].iter().any(|old| it.is(old));
        let error = if is_old { SettingError::Unused("it is too old") } else { "expected tlsv1.3 or tlsv1.2".into() };
        versions.push(version_named(it.text).ok_or(error)?)
    };
    "ciphers.*" => {
        let ciphers = &mut tls.ciphers.get_or_insert_with(|| it.sourced(Vec::new())).value;
        ciphers.push(cipher_named(it.text).ok_or(SettingError::Unused("springhare does not have this cipher"))?)
    };
    "crl_check" => it.only(&["false"], "springhare does not check revocation lists")?;
    "password" => tls.password = if it.text.is_empty() { None } else { Some(it.password()?) };
    "crl_sources.**" => Err(SettingError::Unused("springhare does not check revocation lists"))?;
    "cert" | "key.*" => Err(SettingError::Unused("give certfile and keyfile"))?;
    "psk_identity" => Err(SettingError::Unused("springhare has no pre-shared keys"))?;
    "secure_renegotiate" | "client_renegotiation" => Err(SettingError::Unused("springhare never renegotiates"))?;
    "reuse_sessions" => Err(SettingError::Unused("springhare never resumes a session"))?;
    "honor_ecc_order" | "dh" | "dhfile" | "log_alert" | "log_level" | "bypass_pem_cache" | "backlog" | "compress"
        | "max_connections" | "max_keepalive" | "idle_timeout" | "inactivity_timeout" | "request_timeout"
        | "shutdown_timeout" => Err(SettingError::Unused(super::sources::NO_SUCH_SETTING))?;
    // A misspelt `verify` must not pass with a warning.
    "**" => it.only(&[], "springhare has no such TLS option")?;
};
