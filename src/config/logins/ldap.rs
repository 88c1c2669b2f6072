//! The keys under `auth_ldap`.

use std::collections::BTreeMap;
use std::time::Duration;

use url::Host;

use super::keys::{ListPosition, position, timeout};
use crate::auth_backends::{LdapBackend, LdapBind, LdapQuery, LdapSettings, LdapTransport};
use crate::config::setting::{Setting, settings};
use crate::config::value::{SettingError, SettingValue};
use crate::network::ClientTlsSettings;

/// `dn_lookup_bind` or `other_bind`, as its keys give it.
#[derive(Default)]
struct BindConfig {
    /// `as_user` or `anon`, which take precedence over a DN.
    is_anonymous: Option<bool>,
    dn: Option<String>,
    password: Option<String>,
}

impl BindConfig {
    /// `None` stands for the user's own bind.
    fn complete(&self, key: &str) -> Result<Option<LdapBind>, String> {
        match (self.is_anonymous, self.dn.clone(), self.password.clone()) {
            (Some(true), ..) => Ok(Some(LdapBind::Anonymous)),
            (Some(false), ..) | (None, None, None) => Ok(None),
            (None, Some(dn), Some(password)) => Ok(Some(LdapBind::Simple { dn, password })),
            _ => Err(format!("auth_ldap.{key} needs both user_dn and password")),
        }
    }
}

#[derive(Default)]
pub struct LdapConfig {
    settings: LdapSettings,
    servers: BTreeMap<ListPosition, String>,
    uses_tls: bool,
    uses_starttls: bool,
    dn_lookup_bind: BindConfig,
    other_bind: BindConfig,
    tls: Option<ClientTlsSettings>,
}

const BINDS: &[(&str, Option<bool>)] = &[("as_user", Some(false)), ("anon", Some(true))];

pub const SETTINGS: &[Setting<LdapConfig>] = settings! { |ldap, it|
    "servers.*" => _ = ldap.servers.insert(position(it), host(it)?);
    "servers" => it.choice(&[("none", ())]).map(|()| ldap.servers.clear())?;
    "port" => ldap.settings.port = it.number(1..=u16::MAX)?;
    "use_ssl" => ldap.uses_tls = it.switch()?;
    "use_starttls" => ldap.uses_starttls = it.switch()?;
    "ssl_options" => it.choice(&[("none", ())]).map(|()| ldap.tls = None)?;
    "connection_pool_size" => ldap.settings.pool_size = it.number(1..=65_535)?;
    "timeout" => ldap.settings.timeout = timeout(it)?;
    "idle_timeout" => ldap.settings.idle_timeout = it.limit()?.map_or(Duration::MAX, Duration::from_millis);
    "user_dn_pattern" => ldap.settings.user_dn_pattern = it.text.into();
    "user_bind_pattern" => ldap.settings.user_bind_pattern = unless_none(it);
    "dn_lookup_attribute" => ldap.settings.dn_lookup_attribute = unless_none(it);
    "dn_lookup_base" => ldap.settings.dn_lookup_base = unless_none(it);
    "group_lookup_base" => ldap.settings.group_lookup_base = unless_none(it);
    "dn_lookup_bind" => ldap.dn_lookup_bind.is_anonymous = it.choice(BINDS)?;
    "dn_lookup_bind.user_dn" => ldap.dn_lookup_bind.dn = Some(it.text.into());
    "dn_lookup_bind.password" => ldap.dn_lookup_bind.password = Some(it.password()?);
    "other_bind" => ldap.other_bind.is_anonymous = it.choice(BINDS)?;
    "other_bind.user_dn" => ldap.other_bind.dn = Some(it.text.into());
    "other_bind.password" => ldap.other_bind.password = Some(it.password()?);
    "queries.vhost_access" => ldap.settings.vhost_access = LdapQuery::parse(it.text)?;
    "queries.resource_access" => ldap.settings.resource_access = LdapQuery::parse(it.text)?;
    "queries.topic_access" => ldap.settings.topic_access = LdapQuery::parse(it.text)?;
    "queries.tags" => ldap.settings.tags = LdapQuery::parse_tags(it.text)?;
    "log" => if !it.is("false") { Err(SettingError::Unused("each refusal and failure is logged, and nothing else"))? };
};

fn unless_none(given: &SettingValue<'_>) -> Option<String> {
    (!given.is("none")).then(|| given.text.into())
}

fn host(given: &SettingValue<'_>) -> Result<String, SettingError> {
    if given.ip().is_err() && Host::parse(given.text).is_err() {
        return Err("expected a host name or an IP address, without a scheme or a port".into());
    }
    Ok(given.text.into())
}

impl LdapConfig {
    pub fn tls(&mut self) -> &mut ClientTlsSettings {
        self.tls.get_or_insert_default()
    }

    /// A warning for each group of keys that has no effect without another key.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.tls.is_some() && !self.uses_tls && !self.uses_starttls {
            let cause = "without use_ssl or use_starttls, passwords go to the server unencrypted";
            warnings.push(format!("auth_ldap.ssl_options.* has no effect: {cause}"));
        }
        let has_lookup_bind = self.dn_lookup_bind.is_anonymous == Some(true) || self.dn_lookup_bind.dn.is_some();
        if has_lookup_bind && self.settings.dn_lookup_attribute.is_none() {
            warnings.push("auth_ldap.dn_lookup_bind has no effect without auth_ldap.dn_lookup_attribute".into());
        }
        warnings
    }

    pub fn load(&self) -> Result<LdapBackend, String> {
        let transport = match (self.uses_tls, self.uses_starttls) {
            (false, false) => LdapTransport::Plain,
            (true, false) => LdapTransport::Tls,
            (false, true) => LdapTransport::StartTls,
            (true, true) => return Err("auth_ldap.use_ssl and auth_ldap.use_starttls exclude each other".into()),
        };
        let settings = LdapSettings {
            servers: self.servers.values().cloned().collect(),
            transport,
            dn_lookup_bind: self.dn_lookup_bind.complete("dn_lookup_bind")?,
            other_bind: self.other_bind.complete("other_bind")?,
            ..self.settings.clone()
        };
        if settings.servers.is_empty() {
            return Err("the back end ldap needs auth_ldap.servers.1".into());
        }
        if settings.dn_lookup_attribute.is_some() && settings.dn_lookup_base.is_none() {
            return Err("auth_ldap.dn_lookup_attribute needs auth_ldap.dn_lookup_base".into());
        }
        let access_queries = [&settings.vhost_access, &settings.resource_access, &settings.topic_access];
        let needs_group_base =
            settings.tags.iter().map(|(_, query)| query).chain(access_queries).any(LdapQuery::has_nested_groups);
        let group_base = settings.group_lookup_base.as_ref().or(settings.dn_lookup_base.as_ref());
        if needs_group_base && group_base.is_none() {
            return Err("in_group_nested needs auth_ldap.group_lookup_base".into());
        }
        let load_tls = || self.tls.clone().unwrap_or_default().load("auth_ldap.ssl_options");
        let tls = (transport != LdapTransport::Plain).then(load_tls).transpose()?;
        Ok(LdapBackend::new(settings, tls))
    }
}
