//! The verbs of `rabbitmq-streams` for connections, publishers, consumers and their stored offsets.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use ureq::http::Method;

use super::listing::{RowSource, TableListing};
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::cell::plain;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

const CONSUMERS: &str = "stream/consumers/{vhost}";

pub const TRACKING: TableListing = TableListing {
    rows: RowSource::From(|call| tracked(call, &["offset", "writer"])),
    default_columns: "type name tracking_value",
    other_columns: "",
};

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "list_stream_connections [column...]",
        about: "List the connections of the stream protocol",
        banner: "Listing stream connections ...",
        action: List(TableListing {
            rows: RowSource::At("stream/connections"),
            default_columns: "node conn_name=/name",
            other_columns: "pid=/name port peer_port host peer_host user vhost subscriptions ssl ssl_cipher ssl_hash \
                    ssl_key_exchange ssl_protocol peer_cert_issuer peer_cert_subject peer_cert_validity \
                    connection_state=/state auth_mechanism heartbeat=/timeout frame_max client_properties connected_at",
        }),
    },
    Verb {
        usage: "list_stream_publishers [column...]",
        about: "List a vhost's publishers of the stream protocol",
        banner: "Listing stream publishers ...",
        action: List(TableListing {
            rows: RowSource::At("stream/publishers/{vhost}"),
            default_columns: "publisher_id stream=/queue/name reference messages_published=/published \
                    messages_confirmed=/confirmed messages_errored=/errored",
            other_columns: "connection_pid=/connection_details/name node=/connection_details/node",
        }),
    },
    Verb {
        usage: "list_stream_consumers [column...]",
        about: "List a vhost's consumers of the stream protocol, with their lag",
        banner: "Listing stream consumers ...",
        action: List(TableListing {
            rows: RowSource::At(CONSUMERS),
            default_columns: "subscription_id stream=/queue/name messages_consumed=/consumed offset offset_lag credits \
                    active activity_status properties",
            other_columns: "connection_pid=/connection_details/name node=/connection_details/node",
        }),
    },
    Verb {
        usage: "list_stream_consumer_groups [column...]",
        about: "List a vhost's groups of single active consumers",
        banner: "Listing stream consumer groups ...",
        action: List(TableListing {
            rows: RowSource::From(groups),
            default_columns: "stream reference partition_index consumers",
            other_columns: "vhost",
        }),
    },
    Verb {
        usage: "list_stream_group_consumers [column...] --stream --reference",
        about: "List the members of a group of single active consumers",
        banner: "Listing group consumers ...",
        action: List(TableListing {
            rows: RowSource::From(group_members),
            default_columns: "subscription_id connection_name=/connection_details/name state",
            other_columns: "offset offset_lag",
        }),
    },
    Verb {
        usage: "list_stream_tracking <stream> --all --offset --writer",
        about: "List a stream's stored offsets, and the sequences of its named publishers",
        banner: "Listing tracking information for stream {stream} ...",
        action: List(TableListing { rows: RowSource::From(chosen_tracking), ..TRACKING }),
    },
    Verb {
        usage: "reset_offset --stream --reference",
        about: "Set the offset that is stored under a name to 0",
        banner: "Resetting stored offset ...",
        action: Run(reset_offset),
    },
];

fn groups(call: &VerbCall<'_>) -> Result<Vec<Value>, CtlFailure> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for consumer in call.list(CONSUMERS)?.into_iter().filter(|it| it["group"].is_object()) {
        let key = (plain(&consumer["queue"]["name"]), plain(&consumer["group"]["reference"]));
        groups.entry(key).or_default().push(consumer);
    }
    let rows = groups.into_iter().map(|((stream, reference), members)| {
        json!({"vhost": call.word("vhost"), "stream": stream, "reference": reference,
            "partition_index": members[0]["group"]["partition_index"], "consumers": members.len()})
    });
    Ok(rows.collect())
}

fn group_members(call: &VerbCall<'_>) -> Result<Vec<Value>, CtlFailure> {
    let mut members = call.list(CONSUMERS)?;
    members
        .retain(|it| it["queue"]["name"] == call.word("stream") && it["group"]["reference"] == call.word("reference"));
    if members.is_empty() {
        return Err(CtlFailure::new(Exit::Unavailable, "The group does not exist"));
    }
    for member in &mut members {
        member["state"] = json!(if member["active"] == true { "active (connected)" } else { "waiting (connected)" });
    }
    Ok(members)
}

fn chosen_tracking(call: &VerbCall<'_>) -> Result<Vec<Value>, CtlFailure> {
    let shows_all = call.has("all") || call.has("offset") == call.has("writer");
    tracked(call, &Vec::from_iter(["offset", "writer"].into_iter().filter(|kind| shows_all || call.has(kind))))
}

fn tracked(call: &VerbCall<'_>, kinds: &[&str]) -> Result<Vec<Value>, CtlFailure> {
    let tracking = call.get("stream/{vhost}/{stream}/tracking")?;
    let rows = kinds.iter().flat_map(|kind| {
        let entries = tracking[format!("{kind}s")].as_object().into_iter().flatten();
        entries.map(move |(name, value)| json!({"type": kind, "name": name, "tracking_value": value}))
    });
    Ok(rows.collect())
}

fn reset_offset(call: &VerbCall<'_>) -> VerbResult {
    let answer = call.ask(Method::DELETE, "stream/{vhost}/{stream}/offsets/{reference}", None, &[])?;
    if answer.body["error"] == "not_found" {
        return Err(CtlFailure::new(Exit::Unavailable, answer.reason()));
    }
    answer.accept()?;
    Ok(if call.is_quiet() { Report::Done } else { Report::Message("Done".into()) })
}
