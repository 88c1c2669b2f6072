//! Verifies a token: its audience, its signature and its times.

use std::sync::Arc;

use jsonwebtoken::{Validation, dangerous};
use serde_json::{Map, Value};

use super::resource_server::words_of;
use super::{OAuth2Provider, ResourceServer};
use crate::auth_backends::chain::{BackendError, BackendOutcome, since_1970};

/// How far the provider's clock may be ahead of ours, when a token says that it is not valid yet.
const CLOCK_SKEW_SECONDS: u64 = 60;

pub type TokenClaims = Map<String, Value>;

/// The audiences for which tokens are accepted, each with the provider that signs its tokens.
pub struct OAuth2Backend(pub Vec<(ResourceServer, Arc<OAuth2Provider>)>);

impl OAuth2Backend {
    pub(in crate::auth_backends) async fn log_in(&self, token: &[u8]) -> BackendOutcome {
        // The library's message may quote the input, which may be a password that was meant for another back end.
        let unverified = dangerous::insecure_decode::<TokenClaims>(token);
        let unverified = unverified.map_err(|_| BackendError::refused("the password is not a signed token"))?;
        let (server, provider) = self.for_audience(&unverified.claims)?;
        let key = provider.signing_key(&unverified.header).await?;

        let mut validation = Validation::new(unverified.header.alg);
        validation.required_spec_claims.clear();
        (validation.validate_exp, validation.validate_aud) = (false, false);
        let verified = jsonwebtoken::decode::<TokenClaims>(token, &key, &validation);
        let claims = verified.map_err(|_| BackendError::refused("the token's signature is invalid"))?.claims;

        let now = since_1970().as_secs();
        let expires_at = time_claim(&claims, "exp")?;
        if expires_at.is_some_and(|expires_at| expires_at <= now) {
            return Err(BackendError::refused("the token has expired"));
        }
        if time_claim(&claims, "nbf")?.is_some_and(|valid_from| valid_from > now + CLOCK_SKEW_SECONDS) {
            return Err(BackendError::refused("the token is not valid yet"));
        }
        server.user_of(&claims, expires_at)
    }

    /// The one resource server that the token names, or else the only one that does not verify audiences.
    fn for_audience(&self, claims: &TokenClaims) -> Result<&(ResourceServer, Arc<OAuth2Provider>), BackendError> {
        let audiences = claims.get("aud").map_or(Vec::new(), words_of);
        let mut found = Vec::from_iter(self.0.iter().filter(|(server, _)| audiences.contains(&server.id.as_str())));
        if found.is_empty() {
            found.extend(self.0.iter().filter(|(server, _)| !server.verifies_audience));
        }
        match found[..] {
            [only] => Ok(only),
            [] => Err(BackendError::refused("the token's audience is none of the resource server ids")),
            _ => Err(BackendError::refused("the token's audience fits several resource servers")),
        }
    }
}

/// In seconds since 1970.
fn time_claim(claims: &TokenClaims, name: &str) -> Result<Option<u64>, BackendError> {
    let Some(value) = claims.get(name) else { return Ok(None) };
    let seconds = value.as_f64().ok_or_else(|| BackendError::refused(format!("the token's {name} is no number")))?;
    Ok(Some(seconds as u64))
}
