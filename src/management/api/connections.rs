//! Connections, their channels, and consumers.

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::catalog::arguments::SINGLE_ACTIVE_CONSUMER;
use crate::connection::{ChannelFacts, ConnectionFacts, ConsumerFacts};
use crate::management::call::{Call, Reply, done};
use crate::management::caller::Needs;
use crate::management::error::{Error, Result};
use crate::management::export::merged;
use crate::management::json::Shown;
use crate::management::survey::ConnectionKey;
use crate::management::trend::{ALL_STATS, MessageStats};
use crate::management::{listing, others};
use crate::message::DIRECT_REPLY_TO;
use crate::protocol;

/// Those that the path names, as far as the caller may see them.
async fn find(call: &Call) -> Result<Vec<ConnectionFacts>> {
    call.check_vhost()?;
    let mut found = call.node.connections().await?;
    let fits = |part, own: &str| call.part(part).is_none_or(|name| name == own);
    found.retain(|it| fits("vhost", &it.vhost) && fits("user", &it.user));
    if let Some(name) = call.part("connection").or(call.part("channel").and_then(|it| Some(it.rsplit_once(" (")?.0))) {
        let named = found.into_iter().find(|it| it.origin.to_string() == name).ok_or(Error::NotFound)?;
        return if call.caller.sees_connections_of(&named.user) { Ok(vec![named]) } else { Err(not_own()) };
    }
    found.retain(|connection| call.caller.sees_connections_of(&connection.user));
    Ok(found)
}

fn not_own() -> Error {
    Error::NotAuthorised("User not authorised to access object".into())
}

pub fn connection_details(connection: &ConnectionFacts) -> Value {
    let origin = &connection.origin;
    json!({ "name": origin.to_string(), "peer_host": origin.peer.ip(), "peer_port": origin.peer.port() })
}

fn connection_rows(call: &Call, connections: &[ConnectionFacts]) -> Vec<Value> {
    let histories = call.node.histories();
    let trend = histories.connections.trends();
    let rows = connections.iter().map(|it| {
        let (tls, bytes) =
            (it.origin.tls.as_deref(), trend(&ConnectionKey::of(it), [it.received_bytes, it.sent_bytes]));
        let mut row = json!({
            "node": call.node.name(),
            "shard": it.id.shard.0,
            "type": "network",
            "protocol": "AMQP 0-9-1",
            "state": it.state,
            "user": it.user,
            "vhost": it.vhost,
            "host": it.origin.local.ip(),
            "port": it.origin.local.port(),
            "auth_mechanism": it.introduction.mechanism.map(|mechanism| mechanism.name()),
            "client_properties": Shown::table(&it.introduction.properties),
            "connected_at": it.introduction.connected_at,
            "timeout": it.introduction.heartbeat_seconds,
            "frame_max": it.frame_max,
            "channel_max": it.channel_max,
            "channels": it.channels.len(),
            "recv_oct": it.received_bytes,
            "recv_oct_details": bytes.map(|it| it[0]).details(),
            "send_oct": it.sent_bytes,
            "send_oct_details": bytes.map(|it| it[1]).details(),
            "send_pend": it.unsent_bytes,
            "ssl": tls.is_some(),
            "ssl_protocol": tls.map(|tls| &tls.protocol),
            "ssl_cipher": tls.map(|tls| &tls.cipher),
            "peer_cert_subject": tls.map(|tls| &tls.subject),
            "peer_cert_issuer": tls.map(|tls| &tls.issuer),
            "peer_cert_validity": tls.map(|tls| &tls.validity),
        });
        if let Some(name) = it.introduction.properties.as_table().get("connection_name") {
            row["user_provided_name"] = json!(Shown(name));
        }
        merged(row, connection_details(it))
    });
    rows.collect()
}

/// In a cluster they are listed node by node, in the same order whichever is asked.
async fn list_everywhere(call: &Call, mut rows: Vec<Value>) -> Reply {
    if call.part("connection").is_none() {
        rows.extend(call.rows_elsewhere().await);
        rows.sort_by_cached_key(|row| {
            row["node"].as_str().or(row["channel_details"]["node"].as_str()).map(String::from)
        });
    }
    listing::list(call, rows)
}

pub async fn list(call: Call) -> Reply {
    list_everywhere(&call, connection_rows(&call, &find(&call).await?)).await
}

pub async fn get(call: Call) -> Reply {
    listing::one(&call, &connection_rows(&call, &find(&call).await?)[0])
}

/// A connection that moves to another shard meanwhile escapes a pass. None moves twice, so none escapes two.
pub async fn close(call: Call) -> Reply {
    let first = close_those_found(&call).await;
    if first.is_ok() && call.part("user").is_some() {
        call.pass_on(&axum::http::Method::DELETE).await;
    }
    match close_those_found(&call).await {
        Err(Error::NotFound) => first,
        second => second,
    }
}

async fn close_those_found(call: &Call) -> Reply {
    let connections = find(call).await?;
    let mut owners = connections.iter().map(|connection| connection.user.as_str()).chain(call.part("user"));
    if !call.caller.is(Needs::Administrator)
        && owners.any(|owner| call.caller.name().is_none_or(|it| it.as_str() != owner))
    {
        return Err(not_own());
    }
    let reason = call
        .headers
        .get("x-reason")
        .map_or("Closed via management plugin".into(), |it| String::from_utf8_lossy(it.as_bytes()));
    for id in connections.iter().map(|connection| connection.id) {
        let reason = reason.to_string();
        call.node.ask(id.shard, move |mut shard| shard.close_connection(id, &reason)).await?;
    }
    done()
}

pub fn channel_name(connection: &ConnectionFacts, channel: &ChannelFacts) -> String {
    format!("{} ({})", connection.origin, channel.id.number)
}

pub fn with_channels(
    connections: &[ConnectionFacts],
) -> impl Iterator<Item = (&ConnectionFacts, &ChannelFacts)> + Clone {
    connections.iter().flat_map(|connection| connection.channels.iter().map(move |channel| (connection, channel)))
}

fn channel_rows(call: &Call, connections: &[ConnectionFacts]) -> Vec<Value> {
    let histories = call.node.histories();
    let trend = histories.channels.trends();
    let rows = with_channels(connections).map(|(connection, it)| {
        let (messages_uncommitted, acks_uncommitted) = it.uncommitted.unwrap_or_default();
        let mut row = json!({
            "name": channel_name(connection, it),
            "number": it.id.number,
            "node": call.node.name(),
            "user": connection.user,
            "vhost": connection.vhost,
            "state": if connection.state == "running" { "running" } else { "flow" },
            "connection_details": connection_details(connection),
            "confirm": it.confirms,
            "transactional": it.uncommitted.is_some(),
            "prefetch_count": it.prefetch,
            "global_prefetch_count": it.global_prefetch,
            "consumer_count": it.consumers.len(),
            "messages_unacknowledged": it.unacked,
            "messages_unconfirmed": it.unconfirmed,
            "messages_uncommitted": messages_uncommitted,
            "acks_uncommitted": acks_uncommitted,
        });
        if let Some(stats) = MessageStats::if_any(trend(&it.id, it.traffic), ALL_STATS) {
            row["message_stats"] = json!(stats);
        }
        row
    });
    rows.collect()
}

pub async fn channels(call: Call) -> Reply {
    list_everywhere(&call, channel_rows(&call, &find(&call).await?)).await
}

pub async fn channel(call: Call) -> Reply {
    let (connections, name) = (find(&call).await?, call.name("channel"));
    let (_, channel) =
        with_channels(&connections).find(|it| channel_name(it.0, it.1) == *name).ok_or(Error::NotFound)?;
    let consumers = consumer_rows(&call, &connections, |on, _| on.id == channel.id).await?;
    let row = channel_rows(&call, &connections).into_iter().find(|row| row["name"] == *name).ok_or(Error::NotFound)?;
    listing::one(&call, &merged(row, json!({ "consumer_details": consumers, "publishes": [], "deliveries": [] })))
}

/// All but those that wait for direct replies.
pub fn listed_consumers(channel: &ChannelFacts) -> impl Iterator<Item = &ConsumerFacts> {
    channel.consumers.iter().filter(|it| it.terms.queue.as_str() != DIRECT_REPLY_TO)
}

fn has_one_active(call: &Call, vhost: &str, queue: &str) -> bool {
    let catalog = call.node.catalog();
    let queue = catalog.topology(vhost).and_then(|topology| topology.queue(queue));
    queue.is_ok_and(|it| SINGLE_ACTIVE_CONSUMER.of(&it.definition) == Some(protocol::Value::Bool(true)))
}

pub async fn consumer_rows(
    call: &Call,
    connections: &[ConnectionFacts],
    wanted: impl Fn(&ChannelFacts, &ConsumerFacts) -> bool,
) -> Result<Vec<Value>> {
    let (mut rows, mut single_active) = (Vec::new(), HashMap::default());
    for (connection, channel) in with_channels(connections) {
        for it in listed_consumers(channel).filter(|it| wanted(channel, it)) {
            let (queue, peer) = (it.queue, connection.origin.peer);
            if !single_active.contains_key(&queue) && has_one_active(call, &connection.vhost, &it.terms.queue) {
                let active = match call.node.ask(queue.shard, move |shard| shard.queue(queue.id)).await? {
                    Some(facts) => json!(facts.single_active.map(|(channel, key)| (channel.serial, key.0))),
                    None => {
                        let elsewhere =
                            call.rows_at(&others::path(&["queues", &connection.vhost, &it.terms.queue])).await;
                        elsewhere.first().map(|row| row["single_active"].clone()).unwrap_or_default()
                    }
                };
                single_active.insert(queue, active);
            }
            let status = match single_active.get(&queue) {
                None => "up",
                Some(active) if *active == json!((channel.id.serial, it.key.0)) => "single_active",
                Some(_) => "waiting",
            };
            rows.push(json!({
                "consumer_tag": it.terms.tag,
                "queue": { "name": it.terms.queue, "vhost": connection.vhost },
                "ack_required": !it.terms.no_ack,
                "exclusive": it.terms.exclusive,
                "prefetch_count": it.prefetch,
                "consumer_timeout": it.terms.ack_timeout.millis(),
                "arguments": Shown::table(&it.terms.arguments),
                "active": status != "waiting",
                "activity_status": status,
                "channel_details": {
                    "name": channel_name(connection, channel),
                    "number": channel.id.number,
                    "connection_name": connection.origin.to_string(),
                    "node": call.node.name(),
                    "peer_host": peer.ip(),
                    "peer_port": peer.port(),
                    "user": connection.user,
                },
            }));
        }
    }
    Ok(rows)
}

pub async fn consumers(call: Call) -> Reply {
    list_everywhere(&call, consumer_rows(&call, &find(&call).await?, |_, _| true).await?).await
}
