//! Connections, channels and consumers.

use std::thread;
use std::time::Duration;

use serde_json::Value;
use ureq::http::{Method, StatusCode};

use super::listing::{RowSource, TableListing};
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::{VerbCall, encode};
use crate::cli::ctl::cell::{pid, plain};
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "list_connections [column...]",
        about: "List the connections",
        banner: "Listing connections ...",
        action: List(TableListing {
            rows: RowSource::At("connections"),
            default_columns: "user peer_host peer_port state",
            other_columns: "pid=/name name port host ssl ssl_protocol ssl_key_exchange ssl_cipher ssl_hash peer_cert_subject \
                      peer_cert_issuer peer_cert_validity channels protocol auth_mechanism vhost container_id timeout \
                      frame_max channel_max client_properties recv_oct recv_cnt send_oct send_cnt send_pend connected_at",
        }),
    },
    Verb {
        usage: "list_channels [column...]",
        about: "List the channels",
        banner: "Listing channels ...",
        action: List(TableListing {
            rows: RowSource::At("channels"),
            default_columns: "pid=/name user consumer_count messages_unacknowledged",
            other_columns: "connection=/connection_details/name name number vhost transactional confirm messages_uncommitted \
                      acks_uncommitted messages_unconfirmed prefetch_count",
        }),
    },
    Verb {
        usage: "list_consumers [column...]",
        about: "List a vhost's consumers",
        banner: "Listing consumers in vhost {vhost} ...",
        action: List(TableListing {
            rows: RowSource::At("consumers/{vhost}"),
            default_columns: "queue_name=/queue/name channel_pid=/channel_details/name consumer_tag ack_required prefetch_count \
                    active arguments",
            other_columns: "activity_status offset offset_lag",
        }),
    },
    Verb {
        usage: "close_connection <pid> <explanation>",
        about: "Close the connection that has this pid or name in list_connections",
        banner: "Closing connection {pid}, reason: {explanation}...",
        action: Run(close_one),
    },
    Verb {
        usage: "close_all_connections <explanation> --global --limit --per-connection-delay",
        about: "Close the connections to a vhost, or to the node",
        banner: "",
        action: Run(close_all),
    },
    Verb {
        usage: "close_all_user_connections <user> <explanation>",
        about: "Close a user's connections",
        banner: "Closing connections of user {user}, reason: {explanation}...",
        action: Run(|call| {
            let connections = connections_with(call, "user", call.word("user"))?;
            connections.iter().try_for_each(|connection| close(call, connection)).map(|()| Report::Done)
        }),
    },
];

fn connections_with(call: &VerbCall<'_>, field: &str, value: &str) -> Result<Vec<Value>, CtlFailure> {
    Ok(call.list("connections")?.into_iter().filter(|connection| connection[field] == value).collect())
}

/// Closes one connection. A connection that has ended meanwhile counts as closed.
fn close(call: &VerbCall<'_>, connection: &Value) -> Result<(), CtlFailure> {
    let path = format!("connections/{}", encode(&plain(&connection["name"])));
    let answer = call.ask(Method::DELETE, &path, Some(call.word("explanation")), &[])?;
    if answer.status == StatusCode::NOT_FOUND { Ok(()) } else { answer.accept().map(drop) }
}

fn close_one(call: &VerbCall<'_>) -> VerbResult {
    let wanted = call.word("pid");
    let matches =
        |connection: &&Value| connection["name"].as_str().is_some_and(|name| name == wanted || pid(name) == wanted);
    match call.list("connections")?.iter().find(matches) {
        Some(connection) => close(call, connection).map(|()| Report::Done),
        None => Err(CtlFailure::new(Exit::BadData, format!("There is no connection {wanted}"))),
    }
}

fn close_all(call: &VerbCall<'_>) -> VerbResult {
    let limit = call.number::<u32>("limit") as usize;
    let (banner, field, value) = match (call.has("global"), limit) {
        (true, _) => ("Closing all connections to node {node} (across all vhosts)", "node", call.node()?),
        (false, 0) => ("Closing all connections in vhost {vhost}", "vhost", call.word("vhost")),
        (false, _) => ("Closing {limit} connections in vhost {vhost}", "vhost", call.word("vhost")),
    };
    call.announce(&[banner, ", reason: {explanation}..."].concat())?;
    let mut connections = connections_with(call, field, value)?;
    if limit > 0 {
        connections.truncate(limit);
    }
    for connection in &connections {
        close(call, connection)?;
        thread::sleep(Duration::from_millis(call.number::<u32>("per-connection-delay").into()));
    }
    Ok(Report::Value(format!("Closed {} connections", connections.len())))
}
