//! The verbs for the connections of MQTT and STOMP, and for MQTT's sessions and retained messages.

use serde_json::{Value, json};
use ureq::http::Method;

use super::listing::{RowSource, TableListing};
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::{VerbCall, encode};
use crate::cli::ctl::cell::plain;
use crate::cli::ctl::failure::CtlFailure;
use crate::cli::ctl::report::Report;

const SESSIONS: &str = "mqtt/sessions/{vhost}";

const MQTT_CONNECTIONS: TableListing = TableListing {
    rows: RowSource::From(|call| connections_of(call, "MQTT ")),
    default_columns: "client_id conn_name=/name",
    other_columns: "pid=/name protocol host port peer_host peer_port ssl ssl_protocol ssl_key_exchange ssl_cipher \
            ssl_hash vhost user user_property=/client_properties/user_property connection_state=/state recv_cnt \
            recv_oct send_cnt send_oct send_pend clean_sess exchange prefetch messages_unconfirmed \
            messages_unacknowledged node connected_at session_expiry_interval subscriptions messages_dropped",
};

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "list_mqtt_connections [column...]",
        about: "List the MQTT connections that do not use WebSocket",
        banner: "Listing MQTT connections ...",
        action: List(MQTT_CONNECTIONS),
    },
    Verb {
        usage: "list_web_mqtt_connections [column...]",
        about: "List the MQTT connections over WebSocket",
        banner: "Listing Web MQTT connections ...",
        action: List(TableListing {
            rows: RowSource::From(|call| connections_of(call, "Web MQTT ")),
            ..MQTT_CONNECTIONS
        }),
    },
    Verb {
        usage: "list_stomp_connections [column...]",
        about: "List the STOMP connections, also those over WebSocket",
        banner: "Listing STOMP connections ...",
        action: List(TableListing {
            rows: RowSource::From(stomp_connections),
            default_columns: "session_id conn_name=/name",
            other_columns: "connection=/name connection_state=/state version auth_login=/user auth_mechanism \
                    peer_addr=/peer_host host port peer_host peer_port protocol channels channel_max frame_max \
                    client_properties ssl ssl_protocol ssl_key_exchange ssl_cipher ssl_hash vhost node connected_at",
        }),
    },
    Verb {
        usage: "list_mqtt_sessions [column...]",
        about: "List a vhost's MQTT sessions, also those whose clients are away",
        banner: "Listing MQTT sessions in vhost {vhost} ...",
        action: List(TableListing {
            rows: RowSource::At(SESSIONS),
            default_columns: "client_id connected session_expiry_interval expires_at",
            other_columns: "vhost node disconnected_at will_topic=/will/topic will_due_at=/will/due_at",
        }),
    },
    Verb {
        usage: "list_mqtt_subscriptions [column...]",
        about: "List the subscriptions of a vhost's MQTT sessions",
        banner: "Listing MQTT subscriptions in vhost {vhost} ...",
        action: List(TableListing {
            rows: RowSource::From(subscriptions),
            default_columns: "client_id filter qos",
            other_columns: "queue no_local retain_as_published subscription_identifier",
        }),
    },
    Verb {
        usage: "delete_mqtt_session <client_id>",
        about: "End an MQTT session: close its connection, publish its will, and delete its queues",
        banner: "Deleting MQTT session {client_id} in vhost {vhost} ...",
        action: Run(|call| call.send(Method::DELETE, "mqtt/sessions/{vhost}/{client_id}").map(|_| Report::Done)),
    },
    Verb {
        usage: "list_retained_messages [column...] --filter",
        about: "List a vhost's retained messages",
        banner: "Listing retained messages that match {filter} in vhost {vhost} ...",
        action: List(TableListing {
            rows: RowSource::From(retained_messages),
            default_columns: "topic qos payload_bytes",
            other_columns: "payload payload_encoding expires_at properties",
        }),
    },
    Verb {
        usage: "delete_retained_messages <filter>",
        about: "Delete the retained messages that match a topic filter",
        banner: "Deleting retained messages that match {filter} in vhost {vhost} ...",
        action: Run(delete_retained_messages),
    },
];

/// The connections whose protocol's name begins so.
fn connections_of(call: &VerbCall<'_>, protocol: &str) -> Result<Vec<Value>, CtlFailure> {
    let mut connections = call.list("connections")?;
    connections.retain(|connection| plain(&connection["protocol"]).starts_with(protocol));
    Ok(connections)
}

fn stomp_connections(call: &VerbCall<'_>) -> Result<Vec<Value>, CtlFailure> {
    let with_version = |mut connection: Value| {
        connection["version"] = json!(connection["protocol"].as_str()?.split_once("STOMP ")?.1);
        Some(connection)
    };
    Ok(call.list("connections")?.into_iter().filter_map(with_version).collect())
}

fn subscriptions(call: &VerbCall<'_>) -> Result<Vec<Value>, CtlFailure> {
    let mut rows = Vec::new();
    for session in call.list(SESSIONS)? {
        for mut subscription in session["subscriptions"].as_array().into_iter().flatten().cloned() {
            subscription["client_id"] = session["client_id"].clone();
            rows.push(subscription);
        }
    }
    Ok(rows)
}

fn retained_messages(call: &VerbCall<'_>) -> Result<Vec<Value>, CtlFailure> {
    let wants_payloads = call.words("column").iter().flat_map(|word| word.split(',')).any(|it| it.trim() == "payload");
    let truncate = if wants_payloads { "" } else { "0" };
    let (mut rows, mut after) = (Vec::new(), String::new());
    loop {
        let path = format!("mqtt/retained/{{vhost}}?filter={{filter}}&count=1000&truncate={truncate}&after={after}");
        let mut page = call.get(&path)?;
        if let Value::Array(messages) = page["messages"].take() {
            rows.extend(messages);
        }
        let Some(last) = page["next_after"].as_str() else { return Ok(rows) };
        after = encode(last);
    }
}

fn delete_retained_messages(call: &VerbCall<'_>) -> VerbResult {
    let answer = call.send(Method::DELETE, "mqtt/retained/{vhost}?filter={filter}")?;
    Ok(Report::Either { text: format!("Retained messages deleted: {}", answer["deleted"]), json: answer })
}
