//! Turns a token's `authorization_details`, as RFC 9396 defines them, into scopes.

use serde_json::Value;

use super::backend::TokenClaims;
use super::resource_server::{items_of, words_of};
use crate::auth::Wildcard;

/// The scopes, without a prefix, of the details that have the type `kind` and a location in the resource server `id`.
pub fn scopes(claims: &TokenClaims, kind: &str, id: &str) -> Vec<String> {
    let mut scopes = Vec::new();
    for detail in claims.get("authorization_details").map_or(&[][..], items_of).iter().filter(|it| it["type"] == kind) {
        for patterns in
            items_of(&detail["locations"]).iter().filter_map(Value::as_str).filter_map(|it| patterns(it, id))
        {
            scopes.extend(words_of(&detail["actions"]).into_iter().filter_map(|action| match action {
                "configure" | "write" | "read" => Some(format!("{action}:{patterns}")),
                "administrator" | "monitoring" | "policymaker" | "management" => Some(format!("tag:{action}")),
                _ => None,
            }));
        }
    }
    scopes
}

/// Turns a location such as `cluster:finance/vhost:eu/queue:orders` into `eu/orders/*`, if it is in the server `id`.
fn patterns(location: &str, id: &str) -> Option<String> {
    let part = |wanted| location.split('/').find_map(|part| part.strip_prefix(wanted)?.strip_prefix(':'));
    let name = match (part("queue"), part("exchange")) {
        (Some(queue), Some(exchange)) if queue != exchange => return None,
        (queue, exchange) => queue.or(exchange),
    };
    let patterns = [part("vhost"), name, part("routing-key")].map(|pattern| pattern.unwrap_or("*"));
    Wildcard::new(part("cluster")?).matches(id.as_bytes()).then(|| patterns.join("/"))
}
