//! The keys `management.oauth_*`, for single sign-on to the web page.

use std::collections::BTreeMap;
use std::sync::Arc;

use url::Url;

use super::keys::url;
use crate::auth_backends::{OAuth2Backend, OAuth2Provider, ProviderEndpoint, ProviderSettings};
use crate::config::setting::{Setting, settings};
use crate::management::{SignOn, SignOnClient, SignOnFlow};

/// The page's settings for one resource server. What is not set here is taken from the shared ones.
#[derive(Clone, Default)]
pub struct SignOnClientConfig {
    id: Option<String>,
    label: Option<String>,
    is_disabled: bool,
    starts_at_provider: Option<bool>,
    provider_url: Option<Url>,
    metadata_url: Option<Url>,
    client_id: Option<String>,
    client_secret: Option<String>,
    scopes: Option<String>,
    authorization_parameters: BTreeMap<String, String>,
    token_parameters: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct SignOnConfig {
    is_on: bool,
    offers_passwords: bool,
    pub shared: SignOnClientConfig,
    clients: BTreeMap<String, SignOnClientConfig>,
}

pub const SETTINGS: &[Setting<SignOnConfig>] = settings! { |config, it|
    "oauth_enabled" => config.is_on = it.switch()?;
    "oauth_disable_basic_auth" => config.offers_passwords = !it.switch()?;
};

pub const CLIENT_SETTINGS: &[Setting<SignOnClientConfig>] = settings! { |client, it|
    "id" => client.id = Some(it.text.into());
    "label" => client.label = Some(it.text.into());
    "disabled" => client.is_disabled = it.switch()?;
    "oauth_initiated_logon_type"
        => client.starts_at_provider = Some(it.choice(&[("sp_initiated", false), ("idp_initiated", true)])?);
    "oauth_provider_url" => client.provider_url = Some(url(it)?);
    "oauth_metadata_url" => client.metadata_url = Some(url(it)?);
    "oauth_client_id" => client.client_id = Some(it.text.into());
    "oauth_client_secret" => client.client_secret = Some(it.password()?);
    "oauth_scopes" => client.scopes = Some(it.text.into());
    "oauth_response_type" => it.only(&["code"], "the page uses only the authorization code flow")?;
    "oauth_authorization_endpoint_params.*" => _ = client.authorization_parameters.insert(it.word.into(), it.text.into());
    "oauth_token_endpoint_params.*" => _ = client.token_parameters.insert(it.word.into(), it.text.into());
};

impl SignOnConfig {
    pub fn client(&mut self, name: &str) -> &mut SignOnClientConfig {
        self.clients.entry(name.into()).or_default()
    }

    /// As in RabbitMQ, a resource server whose settings are incomplete is not offered.
    pub fn load(&self, backend: Option<&OAuth2Backend>, warnings: &mut Vec<String>) -> Result<Option<SignOn>, String> {
        if !self.is_on {
            return Ok(None);
        }
        let backend = backend.ok_or("management.oauth_enabled needs the back end oauth2 in auth_backends")?;
        for (name, client) in &self.clients {
            if backend.0.iter().all(|(server, _)| server.id != *client.id.as_ref().unwrap_or(name)) {
                let cause = "auth_oauth2 has no such resource server";
                warnings.push(format!("management.oauth_resource_servers.{name}.* has no effect: {cause}"));
            }
        }
        let mut clients = Vec::new();
        for (server, provider) in &backend.0 {
            let found = self.clients.iter().find(|(name, client)| *client.id.as_ref().unwrap_or(name) == server.id);
            let own = found.map(|(_, client)| client.clone()).unwrap_or_default();
            if !own.is_disabled {
                match own.complete(&server.id, &self.shared, provider) {
                    Ok(client) => clients.push(client),
                    Err(lack) => warnings.push(format!("the page offers no single sign-on for {}: {lack}", server.id)),
                }
            }
        }
        Ok((!clients.is_empty()).then_some(SignOn { clients, offers_passwords: self.offers_passwords }))
    }
}

impl SignOnClientConfig {
    fn complete(self, id: &str, shared: &Self, provider: &Arc<OAuth2Provider>) -> Result<SignOnClient, &'static str> {
        let own_url = self.provider_url.or(shared.provider_url.clone());
        let provider_url = own_url.or(provider.settings.issuer.clone());
        let provider_url = provider_url.ok_or("it needs auth_oauth2.issuer or management.oauth_provider_url")?;
        let merged = |own, shared: &BTreeMap<_, _>| shared.clone().into_iter().chain(own).collect();
        let flow = if self.starts_at_provider.or(shared.starts_at_provider) == Some(true) {
            SignOnFlow::StartedByProvider
        } else {
            let discovery = ProviderSettings { issuer: Some(provider_url.clone()), ..provider.settings.clone() };
            let metadata_url = self.metadata_url.or(shared.metadata_url.clone()).or(discovery.discovery_url());
            let client_secret = self.client_secret.or(shared.client_secret.clone());
            if client_secret.is_some() && !provider.settings.has(ProviderEndpoint::Token) {
                return Err("a client with a secret needs auth_oauth2.issuer or auth_oauth2.token_endpoint");
            }
            SignOnFlow::AuthorizationCode {
                metadata_url: metadata_url.expect("an issuer has a discovery document").into(),
                client_id: self.client_id.or(shared.client_id.clone()).ok_or("it needs management.oauth_client_id")?,
                client_secret,
                scopes: self.scopes.or(shared.scopes.clone()).unwrap_or_else(|| "openid profile".into()),
                authorization_parameters: merged(self.authorization_parameters, &shared.authorization_parameters),
                token_parameters: merged(self.token_parameters, &shared.token_parameters),
            }
        };
        let label = self.label.unwrap_or_else(|| id.into());
        Ok(SignOnClient { id: id.into(), label, provider_url, provider: provider.clone(), flow })
    }
}
