//! An identity provider: its signing keys, from files or from its key set, and its endpoints.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use axum::http::StatusCode;
use bytes::Bytes;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Header};
use rustls::ClientConfig;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use crate::auth_backends::chain::BackendError;
use crate::auth_backends::http_client::BackendHttpClient;
use crate::auth_backends::request_limit::RequestLimit;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
/// Anyone can send a token with an unknown key id, so the key set is fetched at most this often.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// A key set that is older than this is fetched again, so that a key which the provider has withdrawn stops working.
const KEY_SET_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProviderEndpoint {
    KeySet,
    Token,
    Authorization,
    EndSession,
}

impl ProviderEndpoint {
    /// The name in a discovery document.
    pub fn name(self) -> &'static str {
        match self {
            Self::KeySet => "jwks_uri",
            Self::Token => "token_endpoint",
            Self::Authorization => "authorization_endpoint",
            Self::EndSession => "end_session_endpoint",
        }
    }
}

#[derive(Clone, Default)]
pub struct ProviderSettings {
    pub issuer: Option<Url>,
    pub discovery_path: Option<String>,
    pub discovery_parameters: Vec<(String, String)>,
    /// These take precedence over the discovery document.
    pub endpoints: BTreeMap<ProviderEndpoint, Url>,
    pub signing_keys: BTreeMap<String, DecodingKey>,
    /// The key for tokens without a key id.
    pub default_key: Option<String>,
    /// If it is empty, every algorithm that fits the key is accepted.
    pub algorithms: Vec<Algorithm>,
}

impl ProviderSettings {
    pub fn discovery_url(&self) -> Option<Url> {
        let mut url = self.issuer.clone()?;
        let path = self.discovery_path.as_deref().unwrap_or(".well-known/openid-configuration");
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), path.trim_start_matches('/')));
        if !self.discovery_parameters.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.discovery_parameters);
        }
        Some(url)
    }

    /// Whether the endpoint is given, or can be discovered.
    pub fn has(&self, endpoint: ProviderEndpoint) -> bool {
        self.issuer.is_some() || self.endpoints.contains_key(&endpoint)
    }
}

/// Reads an RSA, elliptic-curve or Ed25519 public key, or a certificate with one.
pub fn read_signing_key(pem: &[u8]) -> Option<DecodingKey> {
    let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
    readers.into_iter().find_map(|read| read(pem).ok())
}

/// The keys that the provider has published, by id. A key without an id has the empty one.
#[derive(Default)]
struct KeySet {
    keys: BTreeMap<String, DecodingKey>,
    fetched_at: Option<Instant>,
}

/// When the last fetch of the key set began, and how it ended.
type LastFetch = Option<(Instant, Result<(), String>)>;

pub struct OAuth2Provider {
    pub settings: ProviderSettings,
    client: BackendHttpClient,
    discovered: RwLock<BTreeMap<ProviderEndpoint, Url>>,
    key_set: RwLock<KeySet>,
    /// Is held during a fetch, so that logins share one.
    last_fetch: Mutex<LastFetch>,
    waiting_logins: RequestLimit,
}

impl OAuth2Provider {
    pub fn new(settings: ProviderSettings, tls: ClientConfig) -> Self {
        Self {
            settings,
            client: BackendHttpClient::new(tls, REQUEST_TIMEOUT / 2, REQUEST_TIMEOUT / 2),
            discovered: RwLock::default(),
            key_set: RwLock::default(),
            last_fetch: Mutex::default(),
            waiting_logins: RequestLimit::new(1, REQUEST_TIMEOUT),
        }
    }

    /// The key that must have signed a token with this header.
    pub(super) async fn signing_key(&self, header: &Header) -> Result<DecodingKey, BackendError> {
        let ProviderSettings { algorithms, default_key, signing_keys, .. } = &self.settings;
        if !algorithms.is_empty() && !algorithms.contains(&header.alg) {
            return Err(BackendError::refused("the token's algorithm is not in auth_oauth2.algorithms"));
        }
        let id = header.kid.as_deref().or(default_key.as_deref()).unwrap_or_default();
        let key = match signing_keys.get(id) {
            None if self.settings.has(ProviderEndpoint::KeySet) => {
                self.published_key(id).await.map_err(BackendError::Failed)?
            }
            key => key.cloned(),
        };
        let key = key.ok_or(BackendError::refused("no signing key has the token's key id"))?;
        // Otherwise anyone could sign a token by using the public key as a shared secret.
        if key.family() != header.alg.family() {
            return Err(BackendError::refused("the token's algorithm does not fit its key"));
        }
        Ok(key)
    }

    /// While the provider is down, the keys that it has published before stay in use.
    async fn published_key(&self, id: &str) -> Result<Option<DecodingKey>, String> {
        let known = || {
            let set = self.key_set.read().unwrap_or_else(PoisonError::into_inner);
            (set.keys.get(id).cloned(), set.fetched_at.is_some_and(|at| at.elapsed() < KEY_SET_LIFETIME))
        };
        if let (Some(key), true) = known() {
            return Ok(Some(key));
        }
        let fetched = self.waiting_logins.run(self.fetch_unless_fetched_since(Instant::now())).await;
        match known() {
            (None, _) => fetched.map(|()| None).map_err(|reason| format!("cannot fetch the signing keys: {reason}")),
            (key, _) => Ok(key),
        }
    }

    async fn fetch_unless_fetched_since(&self, asked_at: Instant) -> Result<(), String> {
        let mut last_fetch = self.last_fetch.lock().await;
        match &*last_fetch {
            Some((began, outcome)) if *began >= asked_at => return outcome.clone(),
            Some((began, _)) => tokio::time::sleep_until(*began + FETCH_INTERVAL).await,
            None => {}
        }
        // This outcome stays if the login that fetches times out.
        let (_, outcome) = last_fetch.insert((Instant::now(), Err("the server has not answered in time".into())));
        let keys = self.fetch_keys().await;
        let mut set = self.key_set.write().unwrap_or_else(PoisonError::into_inner);
        // A failure also counts as a fetch, so that logins with a known key do not all wait for a provider that is down.
        set.fetched_at = Some(Instant::now());
        *outcome = keys.map(|keys| set.keys = keys);
        outcome.clone()
    }

    /// Keys of unknown kinds, and keys for encryption, are left out.
    async fn fetch_keys(&self) -> Result<BTreeMap<String, DecodingKey>, String> {
        let document = self.get_json(&self.endpoint(ProviderEndpoint::KeySet).await?).await?;
        let listed = document["keys"].as_array().ok_or("the key set has no list of keys")?;
        let read = |key: &Value| {
            let jwk = serde_json::from_value::<Jwk>(key.clone()).ok().filter(|_| key["use"] != "enc")?;
            Some((jwk.common.key_id.clone().unwrap_or_default(), DecodingKey::from_jwk(&jwk).ok()?))
        };
        Ok(listed.iter().filter_map(read).collect())
    }

    async fn endpoint(&self, endpoint: ProviderEndpoint) -> Result<Url, String> {
        if let Some(url) = self.settings.endpoints.get(&endpoint) {
            return Ok(url.clone());
        }
        if let Some(url) = self.discovered.read().unwrap_or_else(PoisonError::into_inner).get(&endpoint) {
            return Ok(url.clone());
        }
        let name = endpoint.name();
        let discovery = self.settings.discovery_url().ok_or_else(|| format!("auth_oauth2 has no issuer or {name}"))?;
        let document = self.get_json(&discovery).await?;
        let url = document[name].as_str().and_then(|url| Url::parse(url).ok());
        // What was asked for over TLS must not lead to a place without it.
        let url = url.filter(|url| url.scheme() == "https" || url.scheme() == discovery.scheme());
        let url = url.ok_or_else(|| format!("the issuer's discovery document has no usable {name}"))?;
        self.discovered.write().unwrap_or_else(PoisonError::into_inner).insert(endpoint, url.clone());
        Ok(url)
    }

    async fn get_json(&self, url: &Url) -> Result<Value, String> {
        match self.client.get(url, &[]).await.map_err(|reason| format!("{url}: {reason}"))? {
            (StatusCode::OK, body) => serde_json::from_slice(&body).map_err(|error| format!("{url}: {error}")),
            (status, _) => Err(format!("{url} has answered with status {status}")),
        }
    }

    /// Posts a form to the token endpoint, and returns the answer whatever its status.
    pub async fn request_token(&self, form: &[(&str, &str)]) -> Result<(StatusCode, Bytes), String> {
        self.client.post_once(&self.endpoint(ProviderEndpoint::Token).await?, form).await
    }
}
