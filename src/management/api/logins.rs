//! The routes about logging in: how the page can do it, and how often clients have tried.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::json;

use crate::auth::{AttemptCounts, LoginProtocol};
use crate::management::call::{ApiCall, ApiReply, done, reply};
use crate::management::error::{ApiError, Result};
use crate::management::sign_on::SignOnFlow;

/// What the page needs to know before anyone has logged in.
pub async fn settings(call: ApiCall) -> ApiReply {
    let options = &call.node.options;
    let Some(sign_on) = &options.sign_on else { return reply(json!({ "oauth_enabled": false })) };
    let servers = sign_on.clients.iter().map(|client| (client.id.clone(), client.describe()));
    reply(json!({
        "oauth_enabled": true,
        "oauth_disable_basic_auth": !sign_on.offers_passwords || options.restrictions.forbids_passwords,
        "oauth_resource_servers": serde_json::Map::from_iter(servers),
    }))
}

/// Passes the page's request for a token on to the provider, with the client's secret, which the page must not learn.
/// Only the two grants of a user's login are passed on, so nobody gets a token in the client's own name.
pub async fn token(call: ApiCall) -> ApiReply {
    let mut clients = call.node.options.sign_on.iter().flat_map(|sign_on| &sign_on.clients);
    let client = clients.find(|client| client.id == *call.name("resource")).ok_or(ApiError::NotFound)?;
    let SignOnFlow::AuthorizationCode { client_id, client_secret: Some(secret), token_parameters, .. } = &client.flow
    else {
        return Err(ApiError::NotFound);
    };
    let given = Vec::from_iter(url::form_urlencoded::parse(&call.body));
    let field = |name: &'static str| given.iter().find(|(key, _)| key == name).map(|(_, value)| (name, &**value));
    let names: &[_] = match field("grant_type") {
        Some((_, "authorization_code")) => &["grant_type", "code", "code_verifier", "redirect_uri"],
        Some((_, "refresh_token")) => &["grant_type", "refresh_token"],
        _ => return Err(ApiError::bad("grant_type must be authorization_code or refresh_token")),
    };
    let mut form = Vec::from_iter(names.iter().filter_map(|name| field(name)));
    form.extend([("client_id", client_id.as_str()), ("client_secret", secret)]);
    form.extend(token_parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let (status, body) = client.provider.request_token(&form).await.map_err(|reason| {
        tracing::warn!(reason, "cannot reach the token endpoint of the identity provider");
        ApiError::Unavailable("the identity provider does not answer".into())
    })?;
    Ok((status, [(CONTENT_TYPE, "application/json")], body).into_response())
}

/// A request for another node is answered with 404, which makes the dispatcher forward it.
fn check_is_this_node(call: &ApiCall) -> Result<()> {
    if *call.name("node") == *call.node.name() { Ok(()) } else { Err(ApiError::NotFound) }
}

pub async fn attempts(call: ApiCall) -> ApiReply {
    check_is_this_node(&call)?;
    let rows = LoginProtocol::ALL.into_iter().filter_map(|protocol| {
        let AttemptCounts { succeeded, failed } = call.node.options.settings.login.attempts.of(protocol);
        (succeeded + failed > 0).then(|| {
            json!({
                "protocol": protocol.name(),
                "auth_attempts": succeeded + failed,
                "auth_attempts_failed": failed,
                "auth_attempts_succeeded": succeeded,
            })
        })
    });
    reply(Vec::from_iter(rows))
}

/// RabbitMQ counts by address and user only if a setting in `advanced.config` asks for it, and otherwise lists nothing.
pub async fn attempts_by_source(call: ApiCall) -> ApiReply {
    check_is_this_node(&call)?;
    reply(json!([]))
}

pub async fn reset_attempts(call: ApiCall) -> ApiReply {
    check_is_this_node(&call)?;
    call.node.options.settings.login.attempts.reset();
    done()
}
