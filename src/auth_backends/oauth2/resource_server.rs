//! Reads the user, the tags and the scopes out of a verified token's claims.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::backend::TokenClaims;
use super::rich_authorization;
use crate::auth::{Authorizer, TokenGrant, Wildcard};
use crate::auth_backends::chain::{BackendError, BackendOutcome, BackendUser};
use crate::id::Name;
use crate::limits;

/// Where Keycloak puts the scopes of a requesting party token.
const KEYCLOAK_SCOPES: &str = "authorization.permissions.scopes";

/// One audience for tokens, and how the scopes of its tokens are found.
#[derive(Clone)]
pub struct ResourceServer {
    pub id: String,
    /// The `type` of the entries in `authorization_details` that are meant for this server.
    pub kind: Option<String>,
    pub verifies_audience: bool,
    pub scope_prefix: String,
    /// Further claims with scopes. A dot leads into a nested claim.
    pub additional_scope_claims: Vec<String>,
    pub scope_aliases: BTreeMap<String, Vec<String>>,
    /// The claims that may name the user, before `sub` and `client_id`.
    pub username_claims: Vec<String>,
}

impl ResourceServer {
    pub(super) fn user_of(&self, claims: &TokenClaims, expires_at: Option<u64>) -> BackendOutcome {
        let mut names = self.username_claims.iter().map(String::as_str).chain(["sub", "client_id"]);
        let name = names.find_map(|claim| claims.get(claim)?.as_str()).unwrap_or("unknown");
        if name.len() > limits::NAME_BYTES {
            return Err(BackendError::refused(format!("the user's name is longer than {} bytes", limits::NAME_BYTES)));
        }
        let scopes = self.scopes_of(claims);
        if scopes.len() > limits::TOKEN_SCOPES {
            return Err(BackendError::refused(format!("the token has more than {} scopes", limits::TOKEN_SCOPES)));
        }
        let tags = scopes.iter().filter_map(|scope| scope.strip_prefix("tag:")).map(Name::from).collect();
        let scopes = scopes.iter().map(|scope| with_claims(scope, claims)).collect();
        let grant = TokenGrant { user: name.into(), scopes, expires_at };
        Ok(BackendUser::new(name.into(), tags, Authorizer::Token(Arc::new(grant))))
    }

    /// The scopes that are meant for this server, without their prefix.
    fn scopes_of(&self, claims: &TokenClaims) -> BTreeSet<String> {
        let mut found = Vec::new();
        for path in
            ["scope", KEYCLOAK_SCOPES].into_iter().chain(self.additional_scope_claims.iter().map(String::as_str))
        {
            self.collect(claims, path, &mut found);
        }
        let aliased = found.iter().filter_map(|scope| self.scope_aliases.get(scope)).flatten();
        let own = found.iter().chain(aliased).filter_map(|scope| scope.strip_prefix(&self.scope_prefix));
        let detailed = self.kind.iter().flat_map(|kind| rich_authorization::scopes(claims, kind, &self.id));
        own.map(String::from).chain(detailed).collect()
    }

    /// A claim whose own name has dots, such as a URL, is found as well as a nested one.
    fn collect(&self, claims: &TokenClaims, path: &str, found: &mut Vec<String>) {
        match (claims.get(path), path.split_once('.')) {
            (Some(Value::Object(by_server)), _) => {
                let scopes = by_server.get(&self.id).map_or(Vec::new(), words_of);
                found.extend(scopes.iter().map(|scope| format!("{}.{scope}", self.id)));
            }
            (Some(value), _) => found.extend(words_of(value).into_iter().map(String::from)),
            (None, Some((first, rest))) => {
                for inner in claims.get(first).map_or(&[][..], items_of).iter().filter_map(Value::as_object) {
                    self.collect(inner, rest, found);
                }
            }
            (None, None) => {}
        }
    }
}

/// The items of a list, or else the value itself.
pub fn items_of(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// The words of a text, or the texts in a list.
pub fn words_of(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => text.split_whitespace().collect(),
        _ => items_of(value).iter().filter_map(Value::as_str).collect(),
    }
}

/// Replaces each `{claim}` with that claim's text, in which a `*` or a `/` then has no special meaning. As in RabbitMQ,
/// a claim that the token lacks stands for its own name. `{vhost}` is left for later.
fn with_claims(scope: &str, claims: &TokenClaims) -> String {
    let mut parts = scope.split('{');
    let mut filled = String::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.split_once('}') {
            Some(("vhost", _)) | None => filled.extend(["{", part]),
            Some((name, after)) => {
                filled.extend([&Wildcard::escape(claims.get(name).and_then(Value::as_str).unwrap_or(name)), after]);
            }
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn scopes(claims: &Value) -> Vec<String> {
        let server = ResourceServer {
            id: "mq".into(),
            kind: Some("broker".into()),
            verifies_audience: true,
            scope_prefix: "mq.".into(),
            additional_scope_claims: vec!["realm.roles".into(), "https://example.org/rights".into(), "by_id".into()],
            scope_aliases: [("reader".into(), vec!["mq.read:*/*".into(), "mq.tag:monitoring".into()])].into(),
            username_claims: Vec::new(),
        };
        let Authorizer::Token(grant) = server.user_of(claims.as_object().unwrap(), None).unwrap().authorizer else {
            panic!("a token's user has a token")
        };
        grant.scopes.clone()
    }

    #[test]
    fn scopes_are_found_wherever_rabbitmq_looks_for_them() {
        let detail =
            |kind, locations| json!({ "type": kind, "actions": ["read", "management", "fly"], "locations": locations });
        for (claims, expected) in [
            (json!({ "scope": "openid mq.a other.b mqc" }), &["a"][..]),
            (json!({ "scope": ["mq.a", 7] }), &["a"]),
            (json!({ "realm": { "roles": ["reader"] } }), &["read:*/*", "tag:monitoring"]),
            (json!({ "https://example.org/rights": "mq.a" }), &["a"]),
            (json!({ "by_id": { "mq": "a", "other": "b" } }), &["a"]),
            (
                json!({ "authorization": { "permissions": [{ "scopes": ["mq.a"] }, { "scopes": ["mq.b"] }] } }),
                &["a", "b"],
            ),
            (
                json!({ "authorization_details": [detail("broker", "cluster:m*/vhost:v")] }),
                &["read:v/*/*", "tag:management"],
            ),
            (json!({ "authorization_details": [detail("broker", "cluster:x"), detail("other", "cluster:mq")] }), &[]),
            (json!({ "sub": "*/{vhost}", "scope": "mq.read:{vhost}/{sub}" }), &["read:{vhost}/%2A%2F%7Bvhost%7D"]),
        ] {
            assert_eq!(scopes(&claims), expected, "{claims}");
        }
    }
}
