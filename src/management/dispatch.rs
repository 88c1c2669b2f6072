//! Takes a request to its route's handler, after the login and the checks that all routes share.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::header::{CACHE_CONTROL, HOST, ORIGIN, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use axum::{Router, middleware};

use super::call::{ApiCall, ApiReply};
use super::caller::{Caller, RequestPeer, RequiredTag};
use super::error::{ApiError, Result};
use super::managed_node::ManagedNode;
use super::routes::{ApiRoute, metrics_routes, routes};
use super::{fields, page};
use crate::catalog::DEFAULT_EXCHANGE;
use crate::limits;

/// The API, the metrics and the web page. Each request must carry a [`RequestPeer`].
pub fn router(node: &Arc<ManagedNode>) -> Router {
    normalising_paths(
        build(node, routes().into_iter().chain(metrics_routes(node, RequiredTag::Monitoring)))
            .merge(page::router(node.options.sign_on.as_deref())),
    )
}

/// The router of a port for metrics alone. As in RabbitMQ, it shows the names of queues without a login.
pub fn metrics_router(node: &Arc<ManagedNode>) -> Router {
    normalising_paths(build(node, metrics_routes(node, RequiredTag::Nothing).into_iter()))
}

fn build(node: &Arc<ManagedNode>, routes: impl Iterator<Item = ApiRoute>) -> Router {
    routes.fold(Router::new().fallback(async || ApiError::NotFound), |router, route| {
        let node = node.clone();
        let filter = MethodFilter::try_from(route.method.clone()).expect("it is a usual method");
        router.route(route.path, on(filter, |request| serve(node, route, request)))
    })
}

/// Marks a request whose path had an empty segment, in the middle or at the end, before it was normalised.
#[derive(Clone, Copy, PartialEq)]
enum EmptyPart {
    Inner,
    Last,
}

/// Normalises paths. Clients end them with a slash, and name the default exchange by an empty segment.
fn normalising_paths(router: Router) -> Router {
    Router::new().fallback_service(router).layer(middleware::map_request(async |mut request: Request| {
        let path = request.uri().path();
        let query = request.uri().query().unwrap_or_default();
        if let Some(rest) = path.strip_prefix("/api/") {
            let gap = if path.starts_with("/api/exchanges/") { &format!("/{DEFAULT_EXCHANGE}/") } else { "/" };
            let empty_part = match rest.trim_end_matches('/').contains("//") {
                true => Some(EmptyPart::Inner),
                false => rest.ends_with('/').then_some(EmptyPart::Last),
            };
            if let Ok(uri) = format!("{}?{query}", path.trim_end_matches('/').replace("//", gap)).parse() {
                *request.uri_mut() = uri;
            }
            request.extensions_mut().insert(empty_part);
        }
        request
    }))
}

async fn serve(node: Arc<ManagedNode>, route: ApiRoute, request: Request) -> Response {
    // The web page has its own login form, so its requests must not make the browser prompt for a password and keep it.
    let may_prompt = !request.headers().contains_key("x-requested-with");
    let mut response = answer(node, route, request).await.into_response();
    let is_refused = response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if is_refused && may_prompt {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"RabbitMQ Management\""));
    }
    response
}

async fn answer(node: Arc<ManagedNode>, route: ApiRoute, request: Request) -> ApiReply {
    // A new member has no definitions yet, and would refuse every login and export an empty broker.
    if node.is_waiting_for_cluster() && (route.needs_majority() || node.members().nodes.is_empty()) {
        return Err(ApiError::Unavailable("the node is starting, and waits for a majority of its cluster".into()));
    }
    let (mut parts, body) = request.into_parts();
    let peer = parts.extensions.get::<RequestPeer>().cloned().unwrap_or(RequestPeer::Stranger);
    let mut caller = match route.needs {
        RequiredTag::Nothing => Caller::default(),
        _ => Caller::log_in(&node, &peer, &parts.headers).await?,
    };
    caller.check(route.needs)?;
    let restrictions = &node.options.restrictions;
    if caller.name().is_some() {
        restrictions.check_route(&route)?;
    }
    let changes = route.method != Method::GET;
    if changes && is_from_another_site(&parts.headers) && parts.extensions.get::<AllowedOrigin>().is_none() {
        return Err(ApiError::CrossSite);
    }
    check_names_are_complete(&route, &parts)?;
    let (path, query) = read_uri(&mut parts, changes).await?;
    caller.check_vhosts(&node, &peer, path.get("vhost").map(String::as_str)).await;
    let limit = route.body_limit_bytes().min(restrictions.max_body_bytes.unwrap_or(usize::MAX));
    let body = tokio::time::timeout(Duration::from_millis(limits::TRANSFER_MILLIS), axum::body::to_bytes(body, limit));
    let body =
        body.await.map_err(|_| ApiError::bad("the body took too long"))?.map_err(|_| ApiError::TooLarge(limit))?;
    let address = peer.origin().peer;
    let user = caller.name().map_or("(system user)".into(), Clone::clone);
    let work = run_handler(
        route,
        ApiCall { node, peer, caller, uri: parts.uri.clone(), path, query, headers: parts.headers, body },
    );
    if !changes {
        return work.await;
    }
    // A change runs in a task of its own, so that it is completed even if the client disconnects.
    let logged = async move {
        let reply = work.await;
        let method = parts.method.as_str();
        let path = parts.uri.path();
        match &reply {
            Ok(_) => tracing::info!(peer = %address, ?user, method, path, "HTTP request carried out"),
            Err(error) => {
                tracing::info!(peer = %address, ?user, method, path, reason = ?error.to_string(), "HTTP request refused")
            }
        }
        reply
    };
    tokio::spawn(logged).await.map_err(|_| ApiError::stopping())?
}

/// Refuses a `DELETE` with an empty name in its path. If a script's variable is unset, the path for one delayed message
/// would otherwise become the path for all. RabbitMQ's routes still accept a trailing slash, because its tools send
/// one.
fn check_names_are_complete(route: &ApiRoute, parts: &Parts) -> Result<()> {
    match parts.extensions.get::<Option<EmptyPart>>().copied().flatten().filter(|_| route.method == Method::DELETE) {
        Some(EmptyPart::Inner) => Err(ApiError::NotFound),
        Some(EmptyPart::Last) if route.known_inputs.is_some() => Err(ApiError::bad("the path ends with an empty name")),
        _ => Ok(()),
    }
}

async fn run_handler(route: ApiRoute, call: ApiCall) -> ApiReply {
    if let Some(known_inputs) = route.known_inputs {
        call.check_vhost()?;
        known_inputs.check(&call)?;
    }
    let kept = route.may_be_elsewhere().then(|| call.clone());
    match ((route.handler)(call).await, kept) {
        (Err(ApiError::NotFound), Some(call)) => call.forward(&route.method).await.ok_or(ApiError::NotFound),
        (reply, _) => reply,
    }
}

/// The parameters of a path or of a query, by name.
type UriParameters = std::collections::HashMap<String, String>;

async fn read_uri(parts: &mut Parts, changes: bool) -> Result<(UriParameters, UriParameters)> {
    let Path::<UriParameters>(path) =
        Path::from_request_parts(parts, &()).await.map_err(|error| ApiError::bad(error.body_text()))?;
    let Query(query) = Query::try_from_uri(&parts.uri).map_err(|error| ApiError::bad(error.body_text()))?;
    // A binding's `properties_key` is longer than the routing key in it, and MQTT has longer names than AMQP.
    let may_be_long = |part: &str| ["properties", "client_id", "topic"].contains(&part);
    for (part, name) in path.iter().filter(|(part, _)| changes && !may_be_long(part)) {
        fields::short(part, name)?;
    }
    Ok((path, query))
}

/// Marks a request from a page of another site that `management.cors` allows to make changes.
#[derive(Clone, Copy)]
pub struct AllowedOrigin;

/// Whether a browser sent the request for a page of another site. Scripts cannot forge these headers, and other clients
/// do not send them.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text(HOST.as_str())),
        (None, None) => false,
    }
}
