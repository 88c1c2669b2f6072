//! The keys under `auth_oauth2`. Those at its top describe one resource server and one provider, and further ones have
//! names.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::keys::{ListPosition, apply_row, apply_tls, position, secure_url, url};
use crate::auth_backends::{
    OAuth2Backend, OAuth2Provider, ProviderEndpoint, ProviderSettings, ResourceServer, read_signing_key,
};
use crate::config::setting::{Setting, settings};
use crate::config::value::{SettingError, SettingValue};
use crate::network::{ClientTlsSettings, Sourced};

#[derive(Default)]
pub struct ProviderConfig {
    settings: ProviderSettings,
    key_files: BTreeMap<String, Sourced<PathBuf>>,
    tls: ClientTlsSettings,
}

/// What is not set here is taken from the resource server at the top.
#[derive(Default)]
pub struct ResourceConfig {
    id: Option<String>,
    kind: Option<String>,
    verifies_audience: Option<bool>,
    scope_prefix: Option<String>,
    additional_scope_claims: Option<Vec<String>>,
    /// By the word in their keys, which is also the alias unless `alias_names` has another.
    alias_scopes: BTreeMap<String, Vec<String>>,
    alias_names: BTreeMap<String, String>,
    username_claims: BTreeMap<ListPosition, String>,
    provider: Option<String>,
}

#[derive(Default)]
pub struct OAuth2Config {
    top_provider: ProviderConfig,
    /// Whether any key of `top_provider` has been given.
    has_top_provider: bool,
    top_resource: ResourceConfig,
    providers: BTreeMap<String, ProviderConfig>,
    resources: BTreeMap<String, ResourceConfig>,
}

pub const SETTINGS: &[Setting<OAuth2Config>] = settings! { |config, it|
    "resource_server_id" => config.top_resource.id = Some(it.text.into());
    "default_oauth_provider" => config.top_resource.provider = Some(it.text.into());
};

pub const RESOURCE_SETTINGS: &[Setting<ResourceConfig>] = settings! { |resource, it|
    "id" => resource.id = Some(it.text.into());
    "oauth_provider_id" => resource.provider = Some(it.text.into());
    "resource_server_type" => resource.kind = Some(it.text.into());
    "verify_aud" => resource.verifies_audience = Some(it.switch()?);
    "scope_prefix" => resource.scope_prefix = Some(it.text.into());
    "additional_scopes_key" => resource.additional_scope_claims = Some(words(it));
    "scope_aliases.*" | "scope_aliases.*.scope" => _ = resource.alias_scopes.insert(it.word.into(), words(it));
    "scope_aliases.*.alias" => _ = resource.alias_names.insert(it.word.into(), it.text.into());
    "preferred_username_claims.*" => _ = resource.username_claims.insert(position(it), it.text.into());
};

pub const PROVIDER_SETTINGS: &[Setting<ProviderConfig>] = settings! { |provider, it|
    "issuer" => provider.settings.issuer = Some(secure_url(it)?);
    "discovery_endpoint_path" => provider.settings.discovery_path = Some(it.text.into());
    "discovery_endpoint_params.*" => provider.settings.discovery_parameters.push((it.word.into(), it.text.into()));
    "jwks_uri" | "jwks_url" => _ = provider.settings.endpoints.insert(ProviderEndpoint::KeySet, secure_url(it)?);
    "token_endpoint" => _ = provider.settings.endpoints.insert(ProviderEndpoint::Token, secure_url(it)?);
    "authorization_endpoint" => _ = provider.settings.endpoints.insert(ProviderEndpoint::Authorization, url(it)?);
    "end_session_endpoint" => _ = provider.settings.endpoints.insert(ProviderEndpoint::EndSession, url(it)?);
    "signing_keys.*" => _ = provider.key_files.insert(it.word.into(), it.sourced(it.text.into()));
    "default_key" => provider.settings.default_key = Some(it.text.into());
    "algorithms.*" => provider.settings.algorithms.push(it.text.parse().map_err(|_| {
        "expected RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA, HS256, HS384 or HS512"
    })?);
};

fn words(given: &SettingValue<'_>) -> Vec<String> {
    given.text.split_whitespace().map(String::from).collect()
}

/// The prefix of a provider's keys. The provider at the top has no name.
fn keys_of(provider: Option<&String>) -> String {
    provider.map_or("auth_oauth2".into(), |name| format!("auth_oauth2.oauth_providers.{name}"))
}

pub fn apply_to_provider(
    provider: &mut ProviderConfig,
    words: &[String],
    given: &SettingValue<'_>,
) -> Option<Result<(), SettingError>> {
    match words.split_first() {
        Some((first, rest)) if first.eq_ignore_ascii_case("https") => apply_tls(&mut provider.tls, rest, given),
        _ => apply_row(PROVIDER_SETTINGS, provider, words, given),
    }
}

impl OAuth2Config {
    pub fn provider(&mut self, name: &str) -> &mut ProviderConfig {
        self.providers.entry(name.into()).or_default()
    }

    pub fn resource(&mut self, name: &str) -> &mut ResourceConfig {
        self.resources.entry(name.into()).or_default()
    }

    /// Applies a key at the top of `auth_oauth2`.
    pub fn apply(&mut self, words: &[String], given: &SettingValue<'_>) -> Option<Result<(), SettingError>> {
        apply_row(SETTINGS, self, words, given)
            .or_else(|| apply_row(RESOURCE_SETTINGS, &mut self.top_resource, words, given))
            .or_else(|| {
                apply_to_provider(&mut self.top_provider, words, given).inspect(|_| self.has_top_provider = true)
            })
    }

    /// A warning for each provider that no resource server uses.
    pub fn warnings(&self) -> Vec<String> {
        let top = &self.top_resource;
        let resources = top.id.iter().map(|_| top).chain(self.resources.values());
        let used = Vec::from_iter(resources.map(|resource| resource.provider.as_ref().or(top.provider.as_ref())));
        let given = self.has_top_provider.then_some(None).into_iter().chain(self.providers.keys().map(Some));
        let warning =
            |name| format!("the provider's keys under {} have no effect: no resource server uses it", keys_of(name));
        given.filter(|name| !used.contains(name)).map(warning).collect()
    }

    pub fn load(&self) -> Result<OAuth2Backend, String> {
        let top = &self.top_resource;
        let named = self.resources.iter().map(|(name, resource)| (resource.id.as_ref().unwrap_or(name), resource));
        let mut providers = BTreeMap::<_, Arc<OAuth2Provider>>::new();
        let mut servers = Vec::new();
        for (id, resource) in top.id.iter().map(|id| (id, top)).chain(named) {
            let provider_name = resource.provider.as_ref().or(top.provider.as_ref());
            let provider = match providers.get(&provider_name) {
                Some(provider) => provider.clone(),
                None => self.load_provider(provider_name)?.into(),
            };
            providers.insert(provider_name, provider.clone());
            servers.push((resource.complete(id, top), provider));
        }
        if servers.is_empty() {
            return Err("the back end oauth2 needs auth_oauth2.resource_server_id".into());
        }
        Ok(OAuth2Backend(servers))
    }

    fn load_provider(&self, name: Option<&String>) -> Result<OAuth2Provider, String> {
        let keys = keys_of(name);
        let provider = name.map_or(Some(&self.top_provider), |name| self.providers.get(name));
        let provider = provider.filter(|it| it.settings.has(ProviderEndpoint::KeySet) || !it.key_files.is_empty());
        let provider = provider.ok_or_else(|| format!("{keys} needs an issuer, a jwks_uri or signing_keys"))?;
        let mut settings = provider.settings.clone();
        for (id, file) in &provider.key_files {
            let path = file.value.display();
            let pem = std::fs::read(&file.value)
                .map_err(|error| file.error_at_source(format!("cannot read {path}: {error}")))?;
            let no_key =
                || file.error_at_source(format!("{path} has no RSA, P-256, P-384 or Ed25519 public key in PEM format"));
            settings.signing_keys.insert(id.clone(), read_signing_key(&pem).ok_or_else(no_key)?);
        }
        Ok(OAuth2Provider::new(settings, provider.tls.load(&format!("{keys}.https"))?))
    }
}

impl ResourceConfig {
    fn complete(&self, id: &str, top: &Self) -> ResourceServer {
        let with_aliases = if self.alias_scopes.is_empty() { top } else { self };
        let alias = |(word, scopes): (&String, &Vec<String>)| {
            (with_aliases.alias_names.get(word).unwrap_or(word).clone(), scopes.clone())
        };
        let with_claims = if self.username_claims.is_empty() { top } else { self };
        let scope_claims = self.additional_scope_claims.as_ref().or(top.additional_scope_claims.as_ref());
        ResourceServer {
            id: id.into(),
            kind: self.kind.clone().or(top.kind.clone()),
            verifies_audience: self.verifies_audience.or(top.verifies_audience).unwrap_or(true),
            scope_prefix: self.scope_prefix.clone().or(top.scope_prefix.clone()).unwrap_or_else(|| format!("{id}.")),
            additional_scope_claims: scope_claims.cloned().unwrap_or_default(),
            scope_aliases: with_aliases.alias_scopes.iter().map(alias).collect(),
            username_claims: with_claims.username_claims.values().cloned().collect(),
        }
    }
}
