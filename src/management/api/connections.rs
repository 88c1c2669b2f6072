//! The routes for connections, channels and consumers.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::mqtt::sessions::subscriptions_of;
use super::stream_clients::properties_of;
use crate::catalog::arguments::SINGLE_ACTIVE_CONSUMER;
use crate::client::{ConsumerFacts, SessionFacts};
use crate::frontend::mqtt::MqttFacts;
use crate::frontend::{ConnectionFacts, SpokenProtocol};
use crate::id::SessionId;
use crate::management::call::{ApiCall, ApiReply, done};
use crate::management::caller::RequiredTag;
use crate::management::error::{ApiError, Result};
use crate::management::export::merged;
use crate::management::figures::ConnectionKey;
use crate::management::history::SampleRanges;
use crate::management::json::ValueAsJson;
use crate::management::reader_positions::ReaderPositions;
use crate::management::trend::{ALL_STATS, MessageStats};
use crate::management::{forwarding, listing};
use crate::message::DIRECT_REPLY_TO;

/// This node's connections that match the path and that the caller may see. The paths below `/api/stream` match only
/// those of the stream protocol.
pub async fn find(call: &ApiCall) -> Result<Vec<ConnectionFacts>> {
    call.check_vhost()?;
    let mut found = call.node.connections().await?;
    let fits = |part, own: &str| call.path_parameter(part).is_none_or(|name| name == own);
    found.retain(|it| fits("vhost", &it.client.vhost) && fits("user", &it.client.user));
    if call.uri.path().starts_with("/api/stream/") {
        found.retain(|it| it.speaks.stream().is_some());
    }
    if let Some(name) = call
        .path_parameter("connection")
        .or(call.path_parameter("channel").and_then(|it| Some(it.rsplit_once(" (")?.0)))
    {
        let named = found.into_iter().find(|it| it.client.origin.to_string() == name).ok_or(ApiError::NotFound)?;
        return if call.caller.sees_connections_of(&named.client.user) { Ok(vec![named]) } else { Err(not_own()) };
    }
    found.retain(|connection| call.caller.sees_connections_of(&connection.client.user));
    Ok(found)
}

fn not_own() -> ApiError {
    ApiError::NotAuthorised("User not authorised to access object".into())
}

pub fn connection_details(connection: &ConnectionFacts) -> Value {
    let origin = &connection.client.origin;
    json!({ "name": origin.to_string(), "peer_host": origin.peer.ip(), "peer_port": origin.peer.port() })
}

/// The key exchange that a cipher suite's name begins with. A suite of TLS 1.3 names none.
fn key_exchange_in(cipher: &str) -> &'static str {
    let known = [("ECDHE-ECDSA-", "ecdhe_ecdsa"), ("ECDHE-RSA-", "ecdhe_rsa")];
    known.into_iter().find(|(prefix, _)| cipher.starts_with(prefix)).map_or("any", |(_, name)| name)
}

/// Every cipher suite that the broker offers has one of these two hashes.
fn hash_in(cipher: &str) -> &'static str {
    if cipher.ends_with("SHA384") { "sha384" } else { "sha256" }
}

fn connection_rows(call: &ApiCall, connections: &[ConnectionFacts], ranges: &SampleRanges) -> Vec<Value> {
    let histories = call.node.histories();
    let trend = histories.connections.trends(ranges.for_objects(connections.len()).data_rates);
    let rows = connections.iter().map(|it| {
        let tls = it.client.origin.tls.as_deref();
        let bytes = trend(&ConnectionKey::hash_of(it), [it.received_bytes, it.sent_bytes]);
        let [received, sent] = [0, 1].map(|direction| bytes.map(|it| it[direction]));
        let mut row = json!({
            "node": call.node.name(),
            "shard": it.client.id.shard.0,
            "type": "network",
            "protocol": format!("{}{}", if it.client.origin.is_web_socket() { "Web " } else { "" }, it.speaks.name()),
            "state": it.client.state,
            "user": it.client.user,
            "user_who_performed_action": it.client.user,
            "vhost": it.client.vhost,
            "host": it.client.origin.local.ip(),
            "port": it.client.origin.local.port(),
            "auth_mechanism": it.protocol.mechanism.map(|mechanism| mechanism.name()),
            "client_properties": ValueAsJson::table(&it.protocol.client_properties),
            "connected_at": it.client.connected_at,
            "timeout": it.protocol.heartbeat_seconds,
            "frame_max": it.protocol.frame_max,
            "channel_max": it.protocol.channel_max,
            "channels": channels_in_use(it),
            "recv_oct": it.received_bytes,
            "recv_oct_details": received.details(),
            "recv_cnt": it.reads,
            "send_oct": it.sent_bytes,
            "send_oct_details": sent.details(),
            "send_cnt": it.writes,
            "send_pend": it.unsent_bytes,
            "ssl": tls.is_some(),
            "ssl_protocol": tls.map(|tls| &tls.protocol),
            "ssl_cipher": tls.map(|tls| &tls.cipher),
            "ssl_key_exchange": tls.map(|tls| key_exchange_in(&tls.cipher)),
            "ssl_hash": tls.map(|tls| hash_in(&tls.cipher)),
            "peer_cert_subject": tls.map(|tls| &tls.subject),
            "peer_cert_issuer": tls.map(|tls| &tls.issuer),
            "peer_cert_validity": tls.map(|tls| &tls.validity),
        });
        if let Some(amqp10) = it.speaks.amqp10() {
            row["container_id"] = json!(amqp10.container_id);
        }
        if let Some(stream) = it.speaks.stream() {
            row["subscriptions"] = json!(stream.subscriptions.len());
        }
        match &it.speaks {
            SpokenProtocol::Mqtt(mqtt) => row = merged(row, mqtt_fields(call, it, mqtt)),
            SpokenProtocol::Stomp(_, session_id) => row["session_id"] = json!(session_id),
            _ => {}
        }
        if let Some(name) = it.protocol.client_properties.as_table().get("connection_name") {
            row["user_provided_name"] = json!(ValueAsJson(name));
        }
        merged(row, connection_details(it))
    });
    rows.collect()
}

fn mqtt_fields(call: &ApiCall, connection: &ConnectionFacts, mqtt: &MqttFacts) -> Value {
    let session = connection.client.sessions.first();
    json!({
        "auth_mechanism": "none",
        "client_id": mqtt.client_id,
        "clean_sess": mqtt.is_clean_start && mqtt.session_expiry_seconds == 0,
        "session_expiry_interval": mqtt.session_expiry_seconds,
        "exchange": call.node.options.mqtt.exchange,
        "subscriptions": mqtt.subscriptions,
        "prefetch": session.map(|session| session.prefetch),
        "messages_unconfirmed": session.map(|session| session.unconfirmed),
        "messages_unacknowledged": session.map(|session| session.unacked),
        "messages_dropped": mqtt.dropped_messages,
    })
}

/// Adds the rows of the other nodes. They are sorted by node, so that every node gives the same order.
pub async fn list_everywhere(call: &ApiCall, mut rows: Vec<Value>, ranges: &SampleRanges) -> ApiReply {
    if call.path_parameter("connection").is_none() {
        rows.extend(call.remote_rows_with(ranges).await);
        rows.sort_by_cached_key(|row| {
            [row, &row["channel_details"], &row["connection_details"]]
                .iter()
                .find_map(|it| it["node"].as_str())
                .map(String::from)
        });
    }
    listing::list(call, rows)
}

pub async fn list(call: ApiCall) -> ApiReply {
    let ranges = &SampleRanges::of(&call)?;
    list_everywhere(&call, connection_rows(&call, &find(&call).await?, ranges), ranges).await
}

pub async fn get(call: ApiCall) -> ApiReply {
    let found = find(&call).await?;
    let mut row = connection_rows(&call, &found, &SampleRanges::of(&call)?).swap_remove(0);
    if let SpokenProtocol::Mqtt(mqtt) = &found[0].speaks {
        row["subscription_details"] = subscriptions_of(&call.node, &found[0].client.vhost, &mqtt.client_id).into();
    }
    listing::one(&call, &row)
}

/// Closes the connections that the path names. A connection that is migrating to another shard can be missed by one
/// pass. No connection migrates twice, so two passes find all.
pub async fn close(call: ApiCall) -> ApiReply {
    let first = close_those_found(&call).await;
    if first.is_ok() && call.path_parameter("user").is_some() {
        call.forward(&axum::http::Method::DELETE).await;
    }
    match close_those_found(&call).await {
        Err(ApiError::NotFound) => first,
        second => second,
    }
}

async fn close_those_found(call: &ApiCall) -> ApiReply {
    let connections = find(call).await?;
    let mut owners =
        connections.iter().map(|connection| connection.client.user.as_str()).chain(call.path_parameter("user"));
    if !call.caller.is(RequiredTag::Administrator)
        && owners.any(|owner| call.caller.name().is_none_or(|it| it.as_str() != owner))
    {
        return Err(not_own());
    }
    let reason = call
        .headers
        .get("x-reason")
        .map_or("Closed via management plugin".into(), |it| String::from_utf8_lossy(it.as_bytes()));
    for id in connections.iter().map(|connection| connection.client.id) {
        let reason = reason.to_string();
        call.node.ask(id.shard, move |mut shard| shard.close_connection(id, &reason)).await?;
    }
    done()
}

pub fn channel_name(connection: &ConnectionFacts, channel: &SessionFacts) -> String {
    numbered_name(connection, channel.id.number)
}

fn numbered_name(connection: &ConnectionFacts, channel_number: u16) -> String {
    format!("{} ({channel_number})", connection.client.origin)
}

/// How many channels a connection has open or, in AMQP 1.0, how many sessions. Other protocols have neither.
pub fn channels_in_use(connection: &ConnectionFacts) -> usize {
    match &connection.speaks {
        speaks if speaks.has_channels() => connection.client.sessions.len(),
        SpokenProtocol::Amqp10(amqp10) => amqp10.sessions.len(),
        _ => 0,
    }
}

/// The channel number of the AMQP 1.0 session of each link, by the id that the link has in the client core.
fn channels_of_links(connections: &[ConnectionFacts]) -> HashMap<SessionId, u16> {
    let sessions =
        connections.iter().filter_map(|connection| connection.speaks.amqp10()).flat_map(|amqp10| &amqp10.sessions);
    sessions.flat_map(|session| session.links.iter().map(|link| (link.session, session.channel))).collect()
}

/// The channels of AMQP 0-9-1, and the one of each STOMP connection.
pub fn with_channels(
    connections: &[ConnectionFacts],
) -> impl Iterator<Item = (&ConnectionFacts, &SessionFacts)> + Clone {
    with_channels_and_links(connections).filter(|(connection, _)| connection.speaks.has_channels())
}

fn with_channels_and_links(
    connections: &[ConnectionFacts],
) -> impl Iterator<Item = (&ConnectionFacts, &SessionFacts)> + Clone {
    connections
        .iter()
        .flat_map(|connection| connection.client.sessions.iter().map(move |channel| (connection, channel)))
}

fn channel_rows(call: &ApiCall, connections: &[ConnectionFacts], ranges: &SampleRanges) -> Vec<Value> {
    let histories = call.node.histories();
    let trend = histories.channels.trends(ranges.for_objects(with_channels(connections).count()).message_rates);
    let rows = with_channels(connections).map(|(connection, it)| {
        let (messages_uncommitted, acks_uncommitted) = it.uncommitted.unwrap_or_default();
        let mut row = json!({
            "name": channel_name(connection, it),
            "number": it.id.number,
            "node": call.node.name(),
            "user": connection.client.user,
            "user_who_performed_action": connection.client.user,
            "vhost": connection.client.vhost,
            "state": if connection.client.state == "running" { "running" } else { "flow" },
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

pub async fn channels(call: ApiCall) -> ApiReply {
    let ranges = &SampleRanges::of(&call)?;
    list_everywhere(&call, channel_rows(&call, &find(&call).await?, ranges), ranges).await
}

pub async fn channel(call: ApiCall) -> ApiReply {
    let connections = find(&call).await?;
    let name = call.name("channel");
    let (_, channel) =
        with_channels(&connections).find(|it| channel_name(it.0, it.1) == *name).ok_or(ApiError::NotFound)?;
    let consumers = consumer_rows(&call, &connections, |on, _| on.id == channel.id).await?;
    let rows = channel_rows(&call, &connections, &SampleRanges::of(&call)?);
    let row = rows.into_iter().find(|row| row["name"] == *name).ok_or(ApiError::NotFound)?;
    listing::one(&call, &merged(row, json!({ "consumer_details": consumers, "publishes": [], "deliveries": [] })))
}

/// A channel's consumers, except the one for direct reply-to, which RabbitMQ does not list either.
pub fn listed_consumers(channel: &SessionFacts) -> impl Iterator<Item = &ConsumerFacts> {
    channel.consumers.iter().filter(|it| it.options.queue.as_str() != DIRECT_REPLY_TO)
}

fn has_one_active(call: &ApiCall, vhost: &str, queue: &str) -> bool {
    let catalog = call.node.catalog();
    let queue = catalog.topology(vhost).and_then(|topology| topology.queue(queue));
    queue.is_ok_and(|it| SINGLE_ACTIVE_CONSUMER.of(&it.definition) == Some(wire::value::Value::Bool(true)))
}

pub async fn consumer_rows(
    call: &ApiCall,
    connections: &[ConnectionFacts],
    wanted: impl Fn(&SessionFacts, &ConsumerFacts) -> bool,
) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    let mut single_active = HashMap::default();
    let channels_of_links = channels_of_links(connections);
    let mut shown = Vec::new();
    for (_, channel) in with_channels_and_links(connections) {
        shown.extend(channel.consumers.iter().filter(|it| wanted(channel, it)));
    }
    let positions = ReaderPositions::of(call, &shown).await?;
    for (connection, channel) in with_channels_and_links(connections) {
        let number = channels_of_links.get(&channel.id).copied().unwrap_or(channel.id.number);
        for it in listed_consumers(channel).filter(|it| wanted(channel, it)) {
            let queue = it.queue;
            let peer = connection.client.origin.peer;
            if !single_active.contains_key(&queue) && has_one_active(call, &connection.client.vhost, &it.options.queue)
            {
                let active = match call.node.ask(queue.shard, move |shard| shard.queue(queue.id)).await? {
                    Some(facts) => json!(facts.single_active.map(|(channel, key)| (channel.serial, key.0))),
                    None => {
                        let elsewhere = call
                            .remote_rows_at(&forwarding::path(&["queues", &connection.client.vhost, &it.options.queue]))
                            .await;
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
            let mut row = json!({
                "consumer_tag": it.options.tag,
                "queue": { "name": it.options.queue, "vhost": connection.client.vhost },
                "ack_required": !it.options.no_ack,
                "exclusive": it.options.exclusive,
                "prefetch_count": it.prefetch,
                "consumer_timeout": it.ack_timeout.millis(),
                "arguments": ValueAsJson::table(&it.options.arguments),
                "active": status != "waiting",
                "activity_status": status,
                "channel_details": {
                    "name": numbered_name(connection, number),
                    "number": number,
                    "connection_name": connection.client.origin.to_string(),
                    "node": call.node.name(),
                    "peer_host": peer.ip(),
                    "peer_port": peer.port(),
                    "user": connection.client.user,
                },
            });
            if matches!(connection.speaks, SpokenProtocol::Mqtt(_)) {
                row["consumer_tag"] = json!("mqtt");
            }
            if it.options.read.is_some() {
                row = merged(merged(row, positions.fields(channel, it)), subscription_fields(connection, channel));
            }
            rows.push(row);
        }
    }
    Ok(rows)
}

/// The fields in which a consumer of the stream protocol differs from others. For any other consumer, there are none.
fn subscription_fields(connection: &ConnectionFacts, session: &SessionFacts) -> Value {
    let mut subscriptions = connection.speaks.stream().into_iter().flat_map(|stream| &stream.subscriptions);
    subscriptions.find(|it| it.session == session.id).map_or(Value::Null, |it| {
        json!({
            "consumer_tag": format!("stream.subid-{}", it.id),
            "arguments": properties_of(&it.properties),
            "active": it.is_active,
            "activity_status": it.activity_status,
        })
    })
}

pub async fn consumers(call: ApiCall) -> ApiReply {
    list_everywhere(&call, consumer_rows(&call, &find(&call).await?, |_, _| true).await?, &SampleRanges::default())
        .await
}
