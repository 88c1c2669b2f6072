//! Single sign-on for the web page. The page itself talks to the identity provider, and then sends its token with each
//! request. The broker tells the page how, and serves the addresses that providers know from RabbitMQ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, RawQuery};
use axum::response::Redirect;
use axum::routing::{get, post};
use bytes::Bytes;
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use crate::auth_backends::{OAuth2Provider, ProviderEndpoint};
use crate::limits;

pub enum SignOnFlow {
    /// The page sends its user to the provider, and exchanges the code that comes back for a token.
    AuthorizationCode {
        metadata_url: Box<Url>,
        client_id: String,
        client_secret: Option<String>,
        scopes: String,
        authorization_parameters: BTreeMap<String, String>,
        token_parameters: BTreeMap<String, String>,
    },
    /// A portal posts a token to `/login`.
    StartedByProvider,
}

/// How the page gets a token for one resource server.
pub struct SignOnClient {
    pub id: String,
    pub label: String,
    pub provider_url: Url,
    pub provider: Arc<OAuth2Provider>,
    pub flow: SignOnFlow,
}

impl SignOnClient {
    /// What the page is told. Anyone can read it, so it has no secret.
    pub(super) fn describe(&self) -> Value {
        let mut shown = json!({ "id": self.id, "label": self.label, "oauth_provider_url": self.provider_url.as_str() });
        let SignOnFlow::AuthorizationCode {
            metadata_url,
            client_id,
            client_secret,
            scopes,
            authorization_parameters,
            token_parameters,
        } = &self.flow
        else {
            shown["oauth_initiated_logon_type"] = "idp_initiated".into();
            return shown;
        };
        shown["oauth_metadata_url"] = metadata_url.as_str().into();
        shown["oauth_client_id"] = json!(client_id);
        shown["oauth_scopes"] = json!(scopes);
        shown["oauth_authorization_endpoint_params"] = json!(authorization_parameters);
        match client_secret {
            Some(_) => shown["broker_requests_tokens"] = true.into(),
            None => shown["oauth_token_endpoint_params"] = json!(token_parameters),
        }
        for (endpoint, url) in self.provider.settings.endpoints.iter().filter(|it| *it.0 != ProviderEndpoint::KeySet) {
            shown[endpoint.name()] = url.as_str().into();
        }
        shown
    }
}

pub struct SignOn {
    pub clients: Vec<SignOnClient>,
    /// Whether the page also shows its form for a user and password.
    pub offers_passwords: bool,
}

impl fmt::Debug for SignOn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clients.iter().map(|client| &client.id)).finish()
    }
}

impl SignOn {
    /// What the page must be able to connect to, as sources of a content security policy. Only the provider's discovery
    /// document tells where its token endpoint is, so that may be any host with TLS.
    pub(super) fn connect_sources(&self) -> String {
        let mut sources = BTreeSet::new();
        for client in &self.clients {
            if let SignOnFlow::AuthorizationCode { metadata_url, .. } = &client.flow {
                let urls = client
                    .provider
                    .settings
                    .endpoints
                    .get(&ProviderEndpoint::Token)
                    .into_iter()
                    .chain([&**metadata_url]);
                sources.extend(urls.map(|url| url.origin().ascii_serialization()).chain(["https:".into()]));
            }
        }
        Vec::from_iter(sources).join(" ")
    }

    /// Each route sends the browser on to the page. What it hands over goes in the fragment, which no server is sent.
    pub(super) fn router(&self) -> Router {
        let after_login =
            async |RawQuery(query): RawQuery| Redirect::to(&format!("../../#sign-on?{}", query.unwrap_or_default()));
        let router = Router::new()
            .route("/js/oidc-oauth/login-callback.html", get(after_login))
            .route("/js/oidc-oauth/logout-callback.html", get(Redirect::to("../../")));
        if !self.clients.iter().any(|client| matches!(client.flow, SignOnFlow::StartedByProvider)) {
            return router;
        }
        let with_token = async |form: Bytes| {
            let token = form_urlencoded::parse(&form).filter(|(name, _)| name == "access_token");
            Redirect::to(&format!(
                "./#sign-on?{}",
                form_urlencoded::Serializer::new(String::new()).extend_pairs(token).finish()
            ))
        };
        router.route("/login", post(with_token).layer(DefaultBodyLimit::max(limits::REQUEST_BYTES)))
    }
}
