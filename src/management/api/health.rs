//! The health checks that probes and load balancers poll. A check that fails answers 503.

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::client::{ClientSettings, Quota};
use crate::client::{Operation, QueueDeclaration};
use crate::cluster::GroupFacts;
use crate::id::Name;
use crate::management::call::{ApiCall, ApiReply, reply};
use crate::management::caller::Caller;
use crate::management::error::ApiError;
use crate::management::export::merged;
use crate::management::figures::ShardFigures;
use crate::management::forwarding;
use crate::management::internal_client::InternalClient;
use crate::management::process_usage::ProcessUsage;
use crate::message::Message;

pub fn passed(details: Value) -> ApiReply {
    reply(merged(json!({ "status": "ok" }), details))
}

pub fn failed(reason: &str, details: Value) -> ApiReply {
    let body = merged(json!({ "status": "failed", "reason": reason }), details);
    Ok((StatusCode::SERVICE_UNAVAILABLE, Json(body)).into_response())
}

/// Sends a message through an exclusive queue, which is deleted when the check ends.
pub async fn aliveness(mut call: ApiCall) -> ApiReply {
    call.check_vhost()?;
    // The check runs as the system user. A probe's own user often has no permissions, or has them only for the queue
    // `aliveness-test` that RabbitMQ uses.
    call.caller = Caller::system();
    let mut client = InternalClient::open(&call).await?;
    let name = Name::from(format!("aliveness-test-{:x}", fastrand::u64(..)).as_str());
    let queue = QueueDeclaration { name: name.clone(), exclusive: true, ..Default::default() };
    client.call(Operation::DeclareQueue(queue)).await?;
    client.publish(Message::new(b"", name.as_bytes(), &[0, 0], b"test_message")?).await?;
    match client.get(&name).await? {
        Some(_) => passed(json!({})),
        None => failed("the message did not arrive", json!({})),
    }
}

/// Fails if a memory or disk alarm is in effect on this node or, with `OF_ALL_NODES`, on another node that answers.
pub async fn alarms<const OF_ALL_NODES: bool>(call: ApiCall) -> ApiReply {
    let raised = ShardFigures::alarms(&call.node.shards().await?).into_iter().zip(["memory", "disk"]).filter(|it| it.0);
    let mut alarms: Vec<_> =
        raised.map(|(_, resource)| json!({ "node": call.node.name(), "resource": resource })).collect();
    // Any user may run this check, but only monitoring users may list the nodes, so the system user asks for them.
    let as_system = ApiCall { caller: Caller::system(), ..call };
    for node in if OF_ALL_NODES { as_system.remote_rows_at(&forwarding::path(&["nodes"])).await } else { Vec::new() } {
        let raised =
            [("mem_alarm", "memory"), ("disk_free_alarm", "disk")].into_iter().filter(|(key, _)| node[key] == true);
        alarms.extend(raised.map(|(_, resource)| json!({ "node": node["name"], "resource": resource })));
    }
    if alarms.is_empty() {
        passed(json!({}))
    } else {
        failed("There are alarms in effect in the cluster", json!({ "alarms": alarms }))
    }
}

/// Passes once the node has its definitions and has opened its ports.
pub async fn started(call: ApiCall) -> ApiReply {
    if call.node.is_waiting_for_cluster() {
        return failed("the node is starting, and waits for a majority of its cluster", json!({}));
    }
    passed(json!({}))
}

/// Passes if every shard answers and clients can connect.
pub async fn serving(call: ApiCall) -> ApiReply {
    call.node.shards().await?;
    if call.node.cluster_status().await.is_some_and(|cluster_status| !cluster_status.has_lease) {
        return failed("the node cannot reach a majority of its cluster", json!({}));
    }
    if call.node.is_waiting_for_cluster() {
        return failed("the node is catching up with its cluster", json!({}));
    }
    if call.node.is_drained() {
        return failed("the node has been drained for maintenance", json!({}));
    }
    let listens = call.node.listeners().iter().any(|listener| listener.protocol.starts_with("amqp"));
    if listens { passed(json!({})) } else { failed("the node has no AMQP listener", json!({})) }
}

/// Passes while the node has file descriptors for more connections, and is below `connection_max`.
pub async fn below_connection_limit(call: ApiCall) -> ApiReply {
    let process = ProcessUsage::measure(&call.node.options.data_dir);
    let ClientSettings { quotas, node_limits, .. } = &call.node.options.settings;
    let has_room = process.descriptors < call.node.descriptors().amqp.0
        && node_limits.connections.is_none_or(|limit| quotas.churn(Quota::VhostConnections).open() < limit);
    if has_room { passed(json!({})) } else { failed("node connection limit is reached", json!({})) }
}

/// Fails if the Raft group of the catalog (the metadata store) or of a queue would have no majority without this node.
pub async fn quorum_critical(call: ApiCall) -> ApiReply {
    let members = call.node.members();
    let vhosts = call.vhost_names()?;
    let Some(cluster_status) = call.node.cluster_status().await.filter(|_| members.nodes.len() > 1) else {
        return passed(json!({ "reason": "single node cluster" }));
    };
    let me = members.find(call.node.name());
    let groups = call.node.groups().await?;
    let is_critical = |group: &&GroupFacts| {
        let voters = group.peers.iter().filter(|peer| peer.is_voter);
        let others = voters.clone().filter(|peer| peer.is_reachable && Some(peer.node) != me);
        voters.clone().any(|peer| Some(peer.node) == me) && 2 * others.count() <= voters.count()
    };
    if !groups.iter().chain([&cluster_status.catalog]).any(|group| is_critical(&group)) {
        return passed(json!({}));
    }
    let catalog = call.node.catalog();
    let queues = groups
        .iter()
        .filter(is_critical)
        .filter_map(|group| Some(&catalog.membership()?.placement(group.queue)?.queue.definition));
    let queues = queues.filter(|queue| queue.is_listed() && vhosts.contains(&queue.vhost));
    let queues: Value =
        queues.map(|it| json!({ "name": it.name, "virtual_host": it.vhost, "type": it.kind().name() })).collect();
    let first = queues[0]["name"].as_str().map_or("The catalog or a delayed exchange".into(), |name| {
        format!("{} '{name}'", if queues[0]["type"] == "stream" { "Stream" } else { "Quorum queue" })
    });
    failed(&format!("{first} would lose its majority if this node stopped"), json!({ "queues": queues }))
}

/// Passes if this node listens on the given port.
pub async fn port_listener(call: ApiCall) -> ApiReply {
    let port: u16 = call.name("port").parse().map_err(|_| ApiError::bad("Invalid port"))?;
    let ports: Vec<_> = call.node.listeners().iter().map(|listener| listener.address.port()).collect();
    if ports.contains(&port) {
        passed(json!({ "port": port }))
    } else {
        failed("No active listener", json!({ "missing": port, "ports": ports }))
    }
}

/// Passes if this node has a listener for each of the comma-separated protocols.
pub async fn protocol_listener(call: ApiCall) -> ApiReply {
    let asked = call.name("protocols").to_lowercase();
    let mut protocols = Vec::from_iter(call.node.listeners().iter().map(|it| it.protocol));
    protocols.sort_unstable();
    protocols.dedup();
    let asked = asked.split(',').map(|name| match name {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp0_9_1" => "amqp",
        "amqp10" | "amqp1.0" | "amqp1-0" | "amqp1_0" => "amqp",
        "amqps" => "amqp/ssl",
        "streams" => "stream",
        "stream+ssl" | "stream+tls" | "streams+ssl" | "streams+tls" | "streams/ssl" => "stream/ssl",
        "mqtt3.1" | "mqtt3.1.1" | "mqtt31" | "mqtt311" | "mqtt3_1" | "mqtt3_1_1" => "mqtt",
        "mqtts" | "mqtt+ssl" | "mqtt+tls" => "mqtt/ssl",
        "stomp1.0" | "stomp1.1" | "stomp1.2" | "stomp10" | "stomp11" | "stomp12" => "stomp",
        "stomp1_0" | "stomp1_1" | "stomp1_2" => "stomp",
        "stomps" | "stomp+ssl" | "stomp+tls" => "stomp/ssl",
        "webmqtt" | "web-mqtt" | "web_mqtt" => "http/web-mqtt",
        "webmqtt/ssl" | "webmqtt/tls" | "webmqtt+ssl" | "webmqtt+tls" => "https/web-mqtt",
        "web-mqtt/ssl" | "web-mqtt/tls" | "web-mqtt+ssl" | "web-mqtt+tls" => "https/web-mqtt",
        "webstomp" | "web-stomp" | "web_stomp" => "http/web-stomp",
        "webstomp/ssl" | "webstomp/tls" | "webstomp+ssl" | "webstomp+tls" => "https/web-stomp",
        "web-stomp/ssl" | "web-stomp/tls" | "web-stomp+ssl" | "web-stomp+tls" => "https/web-stomp",
        "http_api" | "management" | "management_ui" | "ui" => "http",
        "prometheus" => "http/prometheus",
        name => name,
    });
    let missing: Vec<_> = asked.filter(|name| !protocols.contains(name)).collect();
    if missing.is_empty() {
        return passed(json!({ "protocols": protocols }));
    }
    failed("No active listener", json!({ "missing": missing, "protocols": protocols }))
}

/// Fails if the TLS certificate of a listener on this node expires within the given time.
pub async fn certificate_expiration(call: ApiCall) -> ApiReply {
    let days = match call.name("unit").as_str() {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => return Err(ApiError::bad("the unit must be days, weeks, months or years")),
    };
    let within: u16 = call.name("within").parse().map_err(|_| ApiError::bad("the time must be a whole number"))?;
    let deadline = SystemTime::now() + Duration::from_secs(u64::from(within) * days * 86_400);
    let expiring =
        call.node.listeners().into_iter().filter(|it| it.certificate.as_ref().is_some_and(|it| it.expiry < deadline));
    let expiring: Vec<_> = expiring
        .map(|it| json!({ "node": call.node.name(), "protocol": it.protocol, "port": it.address.port() }))
        .collect();
    if expiring.is_empty() {
        passed(json!({}))
    } else {
        failed("Certificates expiring", json!({ "expired": expiring }))
    }
}
