//! Every route with the tag that it needs, and the checks that a request passes before its handler sees it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::header::{CACHE_CONTROL, HOST, ORIGIN, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use axum::{Router, middleware};

use super::api::{bindings, connections, definitions, exchanges, health, messages, overview, parameters};
use super::api::{permissions, policies, queues, transfer, users, vhosts};
use super::call::{Call, Reply};
use super::caller::{Caller, Needs, Peer};
use super::error::{Error, Result};
use super::node::Node;
use super::{fields, metrics, page};
use crate::limits;

#[derive(Clone)]
pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub needs: Needs,
    handler: fn(Call) -> Pin<Box<dyn Future<Output = Reply> + Send>>,
}

impl Route {
    pub fn body_limit_bytes(&self) -> usize {
        let is_large = self.path.ends_with("/publish") || self.path.starts_with("/api/definitions");
        if is_large { limits::LARGE_REQUEST_BYTES } else { limits::REQUEST_BYTES }
    }
}

macro_rules! routes {
    ($($method:ident $needs:ident $handler:path: $($path:literal)+;)*) => {
        vec![$($(Route {
            method: Method::$method,
            path: concat!("/api/", $path),
            needs: Needs::$needs,
            handler: |call| Box::pin($handler(call)),
        },)+)*]
    };
}

/// Those below `/api`.
pub fn routes() -> Vec<Route> {
    routes! {
        GET Management overview::overview: "overview";
        GET Management overview::version: "version";
        GET Management overview::whoami: "whoami";
        GET Monitoring overview::nodes: "nodes" "nodes/{node}";
        GET Management overview::feature_flags: "feature-flags";
        PUT Administrator overview::enable_feature_flag: "feature-flags/{name}/enable";
        GET Management overview::nothing: "deprecated-features" "deprecated-features/used" "extensions";

        GET Management health::aliveness: "aliveness-test/{vhost}";
        GET Management health::alarms: "health/checks/alarms" "health/checks/local-alarms" "healthchecks/node";
        GET Management health::serving: "health/checks/virtual-hosts" "health/checks/is-in-service"
            "health/checks/ready-to-serve-clients" "health/checks/metadata-store/initialized"
            "health/checks/metadata-store/initialized/with-data";
        GET Management health::descriptors: "health/checks/below-node-connection-limit";
        GET Management health::quorum_critical: "health/checks/node-is-quorum-critical";
        GET Management health::port_listener: "health/checks/port-listener/{port}";
        GET Management health::protocol_listener: "health/checks/protocol-listener/{protocols}";
        GET Management health::certificates: "health/checks/certificate-expiration/{within}/{unit}";

        GET Management vhosts::list: "vhosts";
        GET Administrator vhosts::get: "vhosts/{vhost}";
        PUT Administrator vhosts::put: "vhosts/{vhost}";
        DELETE Administrator vhosts::delete: "vhosts/{vhost}";
        POST Administrator vhosts::protect::<true>: "vhosts/{vhost}/deletion/protection";
        DELETE Administrator vhosts::protect::<false>: "vhosts/{vhost}/deletion/protection";
        GET Management vhosts::limits: "vhost-limits" "vhost-limits/{vhost}";
        PUT Administrator vhosts::put_limit: "vhost-limits/{vhost}/{limit}";
        DELETE Administrator vhosts::delete_limit: "vhost-limits/{vhost}/{limit}";

        GET Administrator users::list: "users";
        GET Administrator users::without_permissions: "users/without-permissions";
        POST Administrator users::bulk_delete: "users/bulk-delete";
        GET Administrator users::get: "users/{user}";
        PUT Administrator users::put: "users/{user}";
        DELETE Administrator users::delete: "users/{user}";
        GET Administrator users::hash_password: "auth/hash_password/{password}";
        GET Administrator users::limits: "user-limits" "user-limits/{user}";
        PUT Administrator users::put_limit: "user-limits/{user}/{limit}";
        DELETE Administrator users::delete_limit: "user-limits/{user}/{limit}";

        GET Administrator permissions::list: "permissions" "vhosts/{vhost}/permissions" "users/{user}/permissions";
        GET Administrator permissions::get: "permissions/{vhost}/{user}";
        PUT Administrator permissions::put: "permissions/{vhost}/{user}";
        DELETE Administrator permissions::delete: "permissions/{vhost}/{user}";
        GET Administrator permissions::list_topics: "topic-permissions" "topic-permissions/{vhost}/{user}"
            "vhosts/{vhost}/topic-permissions" "users/{user}/topic-permissions";
        PUT Administrator permissions::put_topic: "topic-permissions/{vhost}/{user}";
        DELETE Administrator permissions::delete_topics: "topic-permissions/{vhost}/{user}"
            "topic-permissions/{vhost}/{user}/{exchange}";

        GET Management policies::list::<false>: "policies" "policies/{vhost}";
        GET Policymaker policies::get::<false>: "policies/{vhost}/{name}";
        PUT Policymaker policies::put::<false>: "policies/{vhost}/{name}";
        DELETE Policymaker policies::delete::<false>: "policies/{vhost}/{name}";
        GET Management policies::list::<true>: "operator-policies" "operator-policies/{vhost}";
        GET Policymaker policies::get::<true>: "operator-policies/{vhost}/{name}";
        PUT Administrator policies::put::<true>: "operator-policies/{vhost}/{name}";
        DELETE Administrator policies::delete::<true>: "operator-policies/{vhost}/{name}";

        GET Management parameters::cluster_name: "cluster-name";
        PUT Administrator parameters::put_cluster_name: "cluster-name";
        GET Policymaker parameters::list_global: "global-parameters";
        GET Policymaker parameters::get_global: "global-parameters/{name}";
        PUT Administrator parameters::put_global: "global-parameters/{name}";
        DELETE Administrator parameters::delete_global: "global-parameters/{name}";
        GET Policymaker parameters::list: "parameters" "parameters/{component}" "parameters/{component}/{vhost}";
        GET Policymaker parameters::get: "parameters/{component}/{vhost}/{name}";
        PUT Policymaker parameters::refuse: "parameters/{component}/{vhost}/{name}";
        DELETE Policymaker parameters::delete: "parameters/{component}/{vhost}/{name}";

        GET Management exchanges::list: "exchanges" "exchanges/{vhost}";
        GET Management exchanges::get: "exchanges/{vhost}/{exchange}";
        PUT Management exchanges::put: "exchanges/{vhost}/{exchange}";
        DELETE Management exchanges::delete: "exchanges/{vhost}/{exchange}";
        POST Management messages::publish: "exchanges/{vhost}/{exchange}/publish";
        GET Management messages::show_delayed: "exchanges/{vhost}/{exchange}/delayed";
        DELETE Management messages::cancel_delayed: "exchanges/{vhost}/{exchange}/delayed"
            "exchanges/{vhost}/{exchange}/delayed/{id}";

        GET Management queues::list: "queues" "queues/detailed" "queues/{vhost}";
        GET Management queues::get: "queues/{vhost}/{queue}";
        PUT Management queues::put: "queues/{vhost}/{queue}";
        DELETE Management queues::delete: "queues/{vhost}/{queue}";
        DELETE Management queues::purge: "queues/{vhost}/{queue}/contents";
        POST Management messages::get: "queues/{vhost}/{queue}/get";
        GET Management messages::show: "queues/{vhost}/{queue}/messages";
        POST Management transfer::move_all: "queues/{vhost}/{queue}/move";
        POST Management transfer::replay: "queues/{vhost}/{queue}/replay";

        GET Management bindings::list: "bindings" "bindings/{vhost}";
        GET Management bindings::to_queue: "queues/{vhost}/{queue}/bindings";
        GET Management bindings::from_exchange: "exchanges/{vhost}/{exchange}/bindings/source";
        GET Management bindings::to_exchange: "exchanges/{vhost}/{exchange}/bindings/destination";
        GET Management bindings::between: "bindings/{vhost}/e/{exchange}/{kind}/{destination}";
        POST Management bindings::post: "bindings/{vhost}/e/{exchange}/{kind}/{destination}";
        GET Management bindings::get: "bindings/{vhost}/e/{exchange}/{kind}/{destination}/{properties}";
        DELETE Management bindings::delete: "bindings/{vhost}/e/{exchange}/{kind}/{destination}/{properties}";

        GET Management connections::list: "connections" "vhosts/{vhost}/connections" "connections/username/{user}";
        GET Management connections::get: "connections/{connection}";
        DELETE Management connections::close: "connections/{connection}" "connections/username/{user}";
        GET Management connections::channels: "channels" "vhosts/{vhost}/channels" "connections/{connection}/channels";
        GET Management connections::channel: "channels/{channel}";
        GET Management connections::consumers: "consumers" "consumers/{vhost}";

        GET Administrator definitions::export: "all-configuration" "definitions" "definitions/{vhost}";
        POST Administrator definitions::import: "definitions" "definitions/{vhost}";
    }
}

fn metrics_routes(node: &Node) -> [Route; 2] {
    let needs = if node.options.metrics_need_login { Needs::Monitoring } else { Needs::Nothing };
    [
        Route { method: Method::GET, path: "/metrics", needs, handler: |call| Box::pin(metrics::summed(call)) },
        Route {
            method: Method::GET,
            path: "/metrics/per-object",
            needs,
            handler: |call| Box::pin(metrics::per_object(call)),
        },
    ]
}

/// Everything. Each request must carry a [`Peer`].
pub fn router(node: &Arc<Node>) -> Router {
    tidying_paths(build(node, routes().into_iter().chain(metrics_routes(node))).merge(page::router()))
}

/// For a port that serves nothing else.
pub fn metrics_router(node: &Arc<Node>) -> Router {
    tidying_paths(build(node, metrics_routes(node).into_iter()))
}

fn build(node: &Arc<Node>, routes: impl Iterator<Item = Route>) -> Router {
    routes.fold(Router::new().fallback(async || Error::NotFound), |router, route| {
        let (node, filter) =
            (node.clone(), MethodFilter::try_from(route.method.clone()).expect("it is a usual method"));
        router.route(route.path, on(filter, |request| serve(node, route, request)))
    })
}

/// Clients end paths with a slash, and name the default exchange by an empty part.
fn tidying_paths(router: Router) -> Router {
    Router::new().fallback_service(router).layer(middleware::map_request(async |mut request: Request| {
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        if path.starts_with("/api/") {
            let default = if path.starts_with("/api/exchanges/") { "/amq.default/" } else { "/" };
            if let Ok(uri) = format!("{}?{query}", path.trim_end_matches('/').replace("//", default)).parse() {
                *request.uri_mut() = uri;
            }
        }
        request
    }))
}

async fn serve(node: Arc<Node>, route: Route, request: Request) -> Response {
    // A script of the page has a login form of its own, and the browser should not remember what it sends.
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

async fn answer(node: Arc<Node>, route: Route, request: Request) -> Reply {
    let (mut parts, body) = request.into_parts();
    let peer = parts.extensions.get::<Peer>().cloned().unwrap_or(Peer::Stranger);
    let caller = match route.needs {
        Needs::Nothing => Caller(Some(Arc::default())),
        _ => Caller::log_in(&node, &peer, &parts.headers)?,
    };
    caller.check(route.needs)?;
    let changes = route.method != Method::GET;
    if changes && is_from_another_site(&parts.headers) {
        return Err(Error::CrossSite);
    }
    let (path, query) = read_uri(&mut parts, changes).await?;
    let limit = route.body_limit_bytes();
    let body = tokio::time::timeout(Duration::from_millis(limits::TRANSFER_MILLIS), axum::body::to_bytes(body, limit));
    let body = body.await.map_err(|_| Error::bad("the body took too long"))?.map_err(|_| Error::TooLarge(limit))?;
    let (address, user) = (peer.origin().peer, caller.name().map_or("(system user)".into(), Clone::clone));
    let work = (route.handler)(Call { node, peer, caller, path, query, headers: parts.headers, body });
    if !changes {
        return work.await;
    }
    // A task of its own finishes what it has begun, even if the client hangs up.
    let logged = async move {
        let reply = work.await;
        let (method, path) = (parts.method.as_str(), parts.uri.path());
        match &reply {
            Ok(_) => tracing::info!(peer = %address, ?user, method, path, "HTTP request carried out"),
            Err(error) => {
                tracing::info!(peer = %address, ?user, method, path, reason = ?error.to_string(), "HTTP request refused")
            }
        }
        reply
    };
    tokio::spawn(logged).await.map_err(|_| Error::stopping())?
}

type Named = std::collections::HashMap<String, String>;

async fn read_uri(parts: &mut Parts, changes: bool) -> Result<(Named, Named)> {
    let Path::<Named>(path) =
        Path::from_request_parts(parts, &()).await.map_err(|error| Error::bad(error.body_text()))?;
    let Query(query) = Query::try_from_uri(&parts.uri).map_err(|error| Error::bad(error.body_text()))?;
    // The key of a binding's properties is longer than its routing key.
    for (part, name) in path.iter().filter(|(part, _)| changes && *part != "properties") {
        fields::short(part, name)?;
    }
    Ok((path, query))
}

/// Browsers say where a request comes from, and scripts cannot change that. Other clients say nothing.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text(HOST.as_str())),
        (None, None) => false,
    }
}
