//! The table of all routes, each with the user tag that it requires and its handler.

use std::pin::Pin;

use axum::http::Method;

use super::api::{bindings, browsing, connections, definitions, exchanges, feature_flags, health, limits, messages};
use super::api::{cluster_health, memory, quorum_status};
use super::api::{logins, mqtt, node_settings};
use super::api::{nodes, overview, parameters, permissions, policies, purge, queues, replicas, transfer};
use super::api::{sessions, stream_clients, stream_tracking, super_streams, users, vhosts};
use super::backup;
use super::call::{ApiCall, ApiReply};
use super::caller::RequiredTag;
use super::known_inputs::KnownInputs;
use super::managed_node::ManagedNode;
use super::{metrics, reader_positions};
use crate::limits::{LARGE_REQUEST_BYTES, REQUEST_BYTES};

/// One method on one path.
#[derive(Clone)]
pub struct ApiRoute {
    pub method: Method,
    pub path: &'static str,
    pub needs: RequiredTag,
    /// Set for springhare's own routes. RabbitMQ's routes ignore what they do not know, because its tools rely on that.
    pub known_inputs: Option<KnownInputs>,
    pub(super) handler: fn(ApiCall) -> Pin<Box<dyn Future<Output = ApiReply> + Send>>,
}

impl ApiRoute {
    pub fn body_limit_bytes(&self) -> usize {
        let is_large = self.path.ends_with("/publish")
            || ["/definitions", "/all-configuration"].iter().any(|part| self.path.contains(part));
        if is_large { LARGE_REQUEST_BYTES } else { REQUEST_BYTES }
    }

    /// Whether a member of a cluster needs a majority to answer this route.
    pub(super) fn needs_majority(&self) -> bool {
        let changes_cluster = self.method != Method::GET && !self.path.starts_with("/api/node/");
        changes_cluster || self.path.starts_with("/api/aliveness-test")
    }

    /// Whether the route names an object that only one node of a cluster has, so that a 404 is retried on the others.
    pub(super) fn may_be_elsewhere(&self) -> bool {
        ["{connection}", "{channel}", "/delayed", "/auth/attempts/"].iter().any(|part| self.path.contains(part))
    }
}

/// Builds routes from rows of the form `METHOD Tag handler: "path" "path";`. A route of springhare's own adds `, only
/// [QUERY PARAMETERS] [BODY FIELDS]`.
macro_rules! routes {
    (@known) => { None };
    (@known [$($query:literal)*] [$($body:literal)*]) => {
        Some(KnownInputs { query: &[$($query),*], body: &[$($body),*] })
    };
    ($($method:ident $needs:ident $handler:path: $($path:literal)+ $(, only $query:tt $body:tt)?;)*) => {
        [$({
            let known_inputs = routes!(@known $($query $body)?);
            vec![$(ApiRoute {
                method: Method::$method,
                path: concat!("/api/", $path),
                needs: RequiredTag::$needs,
                known_inputs,
                handler: |call| Box::pin($handler(call)),
            },)+]
        },)*].concat()
    };
}

/// The routes below `/api`.
pub fn routes() -> Vec<ApiRoute> {
    routes! {
        GET Management overview::overview: "overview";
        GET Management overview::version: "version";
        GET Management overview::whoami: "whoami";
        GET Nothing logins::settings: "auth";
        POST Nothing logins::token: "auth/token/{resource}";
        GET Monitoring logins::attempts: "auth/attempts/{node}";
        DELETE Monitoring logins::reset_attempts: "auth/attempts/{node}" "auth/attempts/{node}/source";
        GET Monitoring logins::attempts_by_source: "auth/attempts/{node}/source";
        GET Monitoring nodes::list: "nodes";
        GET Monitoring nodes::get: "nodes/{node}";
        GET Administrator node_settings::environment: "node/environment", only [] [];
        GET Monitoring node_settings::certificates: "node/certificates", only [] [];
        PUT Administrator node_settings::set_log_level: "node/log-level", only [] ["level"];
        PUT Administrator node_settings::set_memory_limit: "node/memory-limit", only [] ["absolute" "relative"];
        PUT Administrator node_settings::set_disk_free_limit: "node/disk-free-limit", only [] ["absolute" "relative"];
        GET Monitoring memory::absolute: "nodes/{node}/memory";
        GET Monitoring memory::relative: "nodes/{node}/memory/relative";
        DELETE Administrator nodes::reset_samples: "reset" "reset/{node}";
        DELETE Administrator nodes::remove: "nodes/{node}", only [] [];
        POST Administrator nodes::allow_replacement: "nodes/{node}/replace", only [] [];
        PUT Administrator nodes::drain::<true>: "nodes/{node}/drain", only [] [];
        DELETE Administrator nodes::drain::<false>: "nodes/{node}/drain", only [] [];
        GET Management feature_flags::list: "feature-flags";
        PUT Administrator feature_flags::enable: "feature-flags/{name}/enable";
        GET Management feature_flags::deprecated: "deprecated-features";
        GET Management feature_flags::deprecated_in_use: "deprecated-features/used";
        GET Management overview::nothing: "extensions";
        GET Monitoring overview::nothing: "federation-links";

        GET Management health::aliveness: "aliveness-test/{vhost}";
        GET Management health::alarms::<true>: "health/checks/alarms";
        GET Management health::alarms::<false>: "health/checks/local-alarms" "healthchecks/node";
        GET Management health::serving: "health/checks/virtual-hosts" "health/checks/is-in-service"
            "health/checks/ready-to-serve-clients";
        GET Management health::started: "health/checks/metadata-store/initialized"
            "health/checks/metadata-store/initialized/with-data" "health/checks/reached-target-cluster-size";
        GET Management cluster_health::node: "healthchecks/node/{node}";
        GET Management cluster_health::elected_leaders:
            "health/checks/quorum-queues-without-elected-leaders/all-vhosts"
            "health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}"
            "health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}"
            "health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}";
        GET Management health::below_connection_limit: "health/checks/below-node-connection-limit";
        GET Management health::quorum_critical: "health/checks/node-is-quorum-critical";
        GET Management health::port_listener: "health/checks/port-listener/{port}";
        GET Management health::protocol_listener: "health/checks/protocol-listener/{protocols}";
        GET Management health::certificate_expiration: "health/checks/certificate-expiration/{within}/{unit}";

        GET Management vhosts::list: "vhosts";
        GET Administrator vhosts::get: "vhosts/{vhost}";
        PUT Administrator vhosts::put: "vhosts/{vhost}";
        DELETE Administrator vhosts::delete: "vhosts/{vhost}";
        POST Administrator vhosts::start: "vhosts/{vhost}/start/{node}";
        POST Administrator vhosts::protect::<true>: "vhosts/{vhost}/deletion/protection";
        DELETE Administrator vhosts::protect::<false>: "vhosts/{vhost}/deletion/protection";
        GET Management limits::of_vhosts: "vhost-limits" "vhost-limits/{vhost}";
        PUT Administrator limits::put: "vhost-limits/{vhost}/{limit}";
        DELETE Administrator limits::delete: "vhost-limits/{vhost}/{limit}";

        GET Administrator users::list: "users";
        GET Administrator users::without_permissions: "users/without-permissions";
        POST Administrator users::bulk_delete: "users/bulk-delete";
        GET Administrator users::get: "users/{user}";
        PUT Administrator users::put: "users/{user}";
        DELETE Administrator users::delete: "users/{user}";
        GET Administrator users::hash_password: "auth/hash_password/{password}";
        GET Administrator limits::of_users: "user-limits" "user-limits/{user}";
        PUT Administrator limits::put: "user-limits/{user}/{limit}";
        DELETE Administrator limits::delete: "user-limits/{user}/{limit}";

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
        PUT Policymaker parameters::put: "parameters/{component}/{vhost}/{name}";
        DELETE Policymaker parameters::delete: "parameters/{component}/{vhost}/{name}";

        GET Management exchanges::list: "exchanges" "exchanges/{vhost}";
        GET Management exchanges::get: "exchanges/{vhost}/{exchange}";
        PUT Management exchanges::put: "exchanges/{vhost}/{exchange}";
        DELETE Management exchanges::delete: "exchanges/{vhost}/{exchange}";
        POST Management messages::publish: "exchanges/{vhost}/{exchange}/publish";
        GET Management browsing::show_delayed: "exchanges/{vhost}/{exchange}/delayed",
            only ["offset" "count" "encoding" "truncate"] [];
        DELETE Management browsing::cancel_delayed: "exchanges/{vhost}/{exchange}/delayed", only ["message_id"] [];
        DELETE Management browsing::cancel_delayed: "exchanges/{vhost}/{exchange}/delayed/{id}", only [] [];

        GET Management queues::list: "queues" "queues/detailed" "queues/{vhost}";
        GET Management queues::get: "queues/{vhost}/{queue}";
        PUT Management queues::put: "queues/{vhost}/{queue}";
        DELETE Management queues::delete: "queues/{vhost}/{queue}";
        POST Administrator queues::act: "queues/{vhost}/{queue}/actions";
        DELETE Management purge::contents: "queues/{vhost}/{queue}/contents";
        POST Management messages::get: "queues/{vhost}/{queue}/get";
        GET Management browsing::show: "queues/{vhost}/{queue}/messages",
            only ["state" "offset" "timestamp" "count" "encoding" "truncate"] [];
        DELETE Management purge::messages: "queues/{vhost}/{queue}/messages", only ["state"] [];
        POST Management transfer::move_all: "queues/{vhost}/{queue}/move", only [] ["destination" "count"];
        POST Management transfer::replay: "queues/{vhost}/{queue}/replay", only [] ["count"];
        GET Management quorum_status::get: "queues/quorum/{vhost}/{queue}/status";
        POST Administrator replicas::add: "queues/quorum/{vhost}/{queue}/replicas/add";
        DELETE Administrator replicas::delete: "queues/quorum/{vhost}/{queue}/replicas/delete";
        POST Administrator replicas::force: "queues/quorum/{vhost}/{queue}/replicas/force", only [] [];
        PUT Administrator replicas::choose_leader: "queues/quorum/{vhost}/{queue}/leader", only [] ["node"];
        POST Administrator replicas::grow::<false>: "queues/quorum/replicas/on/{node}/grow";
        DELETE Administrator replicas::shrink::<false>: "queues/quorum/replicas/on/{node}/shrink";
        POST Administrator replicas::rebalance: "rebalance/queues";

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
        GET Management sessions::list: "connections/{connection}/sessions";
        DELETE Management connections::close: "connections/{connection}" "connections/username/{user}";
        GET Management connections::channels: "channels" "vhosts/{vhost}/channels" "connections/{connection}/channels";
        GET Management connections::channel: "channels/{channel}";
        GET Management connections::consumers: "consumers" "consumers/{vhost}";

        GET Management connections::list: "stream/connections" "stream/connections/{vhost}";
        GET Management connections::get: "stream/connections/{vhost}/{connection}";
        DELETE Management connections::close: "stream/connections/{vhost}/{connection}";
        GET Management stream_clients::publishers: "stream/publishers" "stream/publishers/{vhost}"
            "stream/publishers/{vhost}/{queue}" "stream/connections/{vhost}/{connection}/publishers";
        GET Management stream_clients::consumers: "stream/consumers" "stream/consumers/{vhost}"
            "stream/connections/{vhost}/{connection}/consumers";
        GET Management reader_positions::serve: "stream/readers", only ["id"] [];
        GET Management stream_tracking::get: "stream/{vhost}/{queue}/tracking";
        DELETE Management stream_tracking::reset_offset: "stream/{vhost}/{queue}/offsets/{reference}", only [] [];
        PUT Management super_streams::put: "stream/super-streams/{vhost}/{name}";
        DELETE Management super_streams::delete: "stream/super-streams/{vhost}/{name}", only [] [];
        POST Administrator replicas::grow::<true>: "stream/replicas/on/{node}/grow",
            only [] ["vhost_pattern" "queue_pattern" "strategy"];
        DELETE Administrator replicas::shrink::<true>: "stream/replicas/on/{node}/shrink", only [] [];

        GET Management mqtt::sessions::list: "mqtt/sessions" "mqtt/sessions/{vhost}",
            only ["page" "page_size" "name" "use_regex" "name_also_in" "sort" "sort_reverse" "columns"] [];
        GET Management mqtt::sessions::get: "mqtt/sessions/{vhost}/{client_id}", only ["columns"] [];
        DELETE Management mqtt::sessions::delete: "mqtt/sessions/{vhost}/{client_id}", only [] [];
        GET Management mqtt::retained::list: "mqtt/retained/{vhost}",
            only ["filter" "after" "count" "encoding" "truncate"] [];
        DELETE Management mqtt::retained::delete_matching: "mqtt/retained/{vhost}", only ["filter"] [];
        GET Management mqtt::retained::get: "mqtt/retained/{vhost}/{topic}", only ["encoding" "truncate"] [];
        DELETE Management mqtt::retained::delete: "mqtt/retained/{vhost}/{topic}", only [] [];

        GET Administrator definitions::export: "all-configuration" "definitions" "definitions/{vhost}";
        POST Administrator definitions::import: "all-configuration" "definitions" "definitions/{vhost}";
        POST Administrator backup::download: "backup", only [] [];
        GET Administrator backup::serve_step: "backup/{id}", only ["step"] [];
    }
}

/// The routes for metrics. `naming` is the tag that per-object metrics require, since they name queues and connections.
pub(super) fn metrics_routes(node: &ManagedNode, naming: RequiredTag) -> [ApiRoute; 4] {
    let needs = |is_per_object| match (node.options.metrics_need_login, is_per_object) {
        (true, _) => RequiredTag::Monitoring,
        (false, true) => naming,
        (false, false) => RequiredTag::Nothing,
    };
    [
        ApiRoute {
            method: Method::GET,
            path: "/metrics",
            needs: needs(node.options.metrics_are_per_object),
            known_inputs: None,
            handler: |call| Box::pin(metrics::summed(call)),
        },
        ApiRoute {
            method: Method::GET,
            path: "/metrics/per-object",
            needs: needs(true),
            known_inputs: None,
            handler: |call| Box::pin(metrics::per_object(call)),
        },
        ApiRoute {
            method: Method::GET,
            path: "/metrics/detailed",
            needs: needs(true),
            known_inputs: None,
            handler: |call| Box::pin(metrics::detailed(call)),
        },
        ApiRoute {
            method: Method::GET,
            path: "/metrics/memory-breakdown",
            needs: needs(false),
            known_inputs: None,
            handler: |call| Box::pin(metrics::memory_breakdown(call)),
        },
    ]
}
