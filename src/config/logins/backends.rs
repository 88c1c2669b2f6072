//! The chains in `auth_backends`, and the settings of the HTTP back end and the cache.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::keys::{ListPosition, position, timeout, url};
use super::ldap::LdapConfig;
use super::oauth2::OAuth2Config;
use super::sign_on::SignOnConfig;
use crate::auth_backends::{
    Backend, BackendChain, BackendPair, CacheBackend, CacheSettings, HttpBackend, HttpBackendSettings, OAuth2Backend,
};
use crate::config::setting::{Setting, settings};
use crate::config::value::{SettingError, SettingValue};
use crate::limits;
use crate::management::SignOn;
use crate::network::ClientTlsSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum BackendKind {
    Internal,
    OAuth2,
    Ldap,
    Http,
    Cache,
}

fn backend_kind(given: &SettingValue<'_>) -> Result<Option<BackendKind>, SettingError> {
    use BackendKind::*;
    let short = SettingValue { text: given.text.trim_start_matches("rabbit_auth_backend_"), ..*given };
    let names = [
        ("internal", Internal),
        ("oauth2", OAuth2),
        ("oauth", OAuth2),
        ("ldap", Ldap),
        ("http", Http),
        ("cache", Cache),
    ];
    short.choice(&names).map(Some)
}

/// One entry of a chain. If only one of the two is given, it serves for both.
#[derive(Clone, Copy, Default)]
struct PairConfig {
    authn: Option<BackendKind>,
    authz: Option<BackendKind>,
}

type ChainConfig = BTreeMap<ListPosition, PairConfig>;

#[derive(Default)]
pub(super) struct HttpBackendConfig {
    settings: HttpBackendSettings,
    pub tls: ClientTlsSettings,
}

#[derive(Default)]
struct CacheConfig {
    settings: CacheSettings,
    cached: PairConfig,
}

/// The settings as they were given. A back end's part is present once any of its keys has been seen.
#[derive(Default)]
pub struct LoginConfig {
    chain: ChainConfig,
    /// For the management API. If it is empty, `chain` applies there too.
    http_chain: ChainConfig,
    oauth2: Option<OAuth2Config>,
    ldap: Option<LdapConfig>,
    http: Option<HttpBackendConfig>,
    cache: Option<CacheConfig>,
    pub(super) sign_on: SignOnConfig,
}

pub(super) const SETTINGS: &[Setting<LoginConfig>] = settings! { |config, it|
    "auth_backends.*" | "auth_backends.*.authn" => config.chain.entry(position(it)).or_default().authn = backend_kind(it)?;
    "auth_backends.*.authz" => config.chain.entry(position(it)).or_default().authz = backend_kind(it)?;
    "http_dispatch.auth_backends.*" | "http_dispatch.auth_backends.*.authn"
        => config.http_chain.entry(position(it)).or_default().authn = backend_kind(it)?;
    "http_dispatch.auth_backends.*.authz" => config.http_chain.entry(position(it)).or_default().authz = backend_kind(it)?;

    "auth_http.http_method" => config.http().settings.uses_post = it.choice(&[("get", false), ("post", true)])?;
    "auth_http.user_path" => config.http().settings.user_path = Some(url(it)?);
    "auth_http.vhost_path" => config.http().settings.vhost_path = Some(url(it)?);
    "auth_http.resource_path" => config.http().settings.resource_path = Some(url(it)?);
    "auth_http.topic_path" => config.http().settings.topic_path = Some(url(it)?);
    "auth_http.request_timeout" => config.http().settings.request_timeout = timeout(it)?;
    "auth_http.connection_timeout" => config.http().settings.connection_timeout = timeout(it)?;
    "auth_http.ssl_options" => it.choice(&[("none", ())]).map(|()| config.http().tls = Default::default())?;

    "auth_cache.cached_backend" | "auth_cache.cached_backend.authn" => config.cache().cached.authn = backend_kind(it)?;
    "auth_cache.cached_backend.authz" => config.cache().cached.authz = backend_kind(it)?;
    "auth_cache.cache_ttl" => config.cache().settings.ttl = Duration::from_millis(it.number(0..=limits::EXPIRY_MILLIS)?);
    "auth_cache.cache_refusals" => config.cache().settings.caches_refusals = it.switch()?;
    "auth_cache.cache_module" => Err(SettingError::Unused("springhare has one kind of cache"))?;
};

/// The back ends, ready for use. A chain is `None` if it has only the catalog's own users.
pub struct LoginBackends {
    pub for_clients: Option<BackendChain>,
    pub for_management: Option<BackendChain>,
    pub oauth2: Option<Arc<OAuth2Backend>>,
    pub sign_on: Option<Arc<SignOn>>,
    pub warnings: Vec<String>,
}

/// Each back end is built once, however many chains name it.
type BuiltBackends = BTreeMap<BackendKind, Backend>;

impl LoginConfig {
    pub(super) fn oauth2(&mut self) -> &mut OAuth2Config {
        self.oauth2.get_or_insert_default()
    }

    pub(super) fn ldap(&mut self) -> &mut LdapConfig {
        self.ldap.get_or_insert_default()
    }

    pub(super) fn http(&mut self) -> &mut HttpBackendConfig {
        self.http.get_or_insert_default()
    }

    fn cache(&mut self) -> &mut CacheConfig {
        self.cache.get_or_insert_default()
    }

    pub fn has_ldap_settings(&self) -> bool {
        self.ldap.is_some()
    }

    /// Checks the settings together, and reads the keys and certificates that they name. It contacts no server.
    pub fn load(&self) -> Result<LoginBackends, String> {
        let mut built = BuiltBackends::new();
        let for_clients = self.build_chain(&self.chain, &mut built)?;
        let http_chain = if self.http_chain.is_empty() { &self.chain } else { &self.http_chain };
        let for_management = self.build_chain(http_chain, &mut built)?;
        let oauth2 = match built.get(&BackendKind::OAuth2) {
            Some(Backend::OAuth2(backend)) => Some(backend.clone()),
            _ => None,
        };
        let families = [
            (BackendKind::OAuth2, "auth_oauth2", self.oauth2.is_some()),
            (BackendKind::Ldap, "auth_ldap", self.ldap.is_some()),
            (BackendKind::Http, "auth_http", self.http.is_some()),
            (BackendKind::Cache, "auth_cache", self.cache.is_some()),
        ];
        let unused = families.iter().filter(|(kind, _, is_given)| *is_given && !built.contains_key(kind));
        let warning = |(_, keys, _): &_| format!("{keys}.* has no effect: auth_backends does not name that back end");
        let mut warnings = Vec::from_iter(unused.map(warning));
        warnings.extend(self.oauth2.iter().flat_map(OAuth2Config::warnings));
        warnings.extend(self.ldap.iter().flat_map(LdapConfig::warnings));
        let sign_on = self.sign_on.load(oauth2.as_deref(), &mut warnings)?.map(Arc::new);
        Ok(LoginBackends { for_clients, for_management, oauth2, sign_on, warnings })
    }

    fn build_chain(&self, chain: &ChainConfig, built: &mut BuiltBackends) -> Result<Option<BackendChain>, String> {
        let pairs = chain.values().map(|pair| self.build_pair(*pair, built)).collect::<Result<Vec<_>, _>>()?;
        let is_internal = |pair: &_| matches!(pair, BackendPair { authn: Backend::Internal, authz: None });
        Ok((!pairs.iter().all(is_internal)).then_some(BackendChain(pairs)))
    }

    fn build_pair(
        &self,
        PairConfig { authn, authz }: PairConfig,
        built: &mut BuiltBackends,
    ) -> Result<BackendPair, String> {
        let authn = authn.or(authz).unwrap_or(BackendKind::Internal);
        let authz = authz.filter(|authz| *authz != authn).map(|authz| self.build(authz, built)).transpose()?;
        Ok(BackendPair { authn: self.build(authn, built)?, authz })
    }

    fn build(&self, kind: BackendKind, built: &mut BuiltBackends) -> Result<Backend, String> {
        if let Some(backend) = built.get(&kind) {
            return Ok(backend.clone());
        }
        let backend = match kind {
            BackendKind::Internal => Backend::Internal,
            BackendKind::OAuth2 => Backend::OAuth2(self.oauth2.as_ref().unwrap_or(&Default::default()).load()?.into()),
            BackendKind::Ldap => Backend::Ldap(self.ldap.as_ref().unwrap_or(&Default::default()).load()?.into()),
            BackendKind::Http => {
                let given = self.http.as_ref().filter(|http| http.settings.user_path.is_some());
                let http = given.ok_or("the back end http needs auth_http.user_path")?;
                Backend::Http(HttpBackend::new(http.settings.clone(), http.tls.load("auth_http.ssl_options")?).into())
            }
            BackendKind::Cache => {
                let CacheConfig { settings, cached } = *self.cache.as_ref().unwrap_or(&CacheConfig::default());
                if [cached.authn, cached.authz].contains(&Some(BackendKind::Cache)) {
                    return Err("auth_cache.cached_backend cannot be the cache itself".into());
                }
                Backend::Cache(CacheBackend::new(settings, self.build_pair(cached, built)?).into())
            }
        };
        built.insert(kind, backend.clone());
        Ok(backend)
    }
}
