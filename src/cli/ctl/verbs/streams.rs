//! The verbs of `rabbitmq-streams` that change streams and super streams, or show their replicas.

use bytesize::ByteSize;
use serde_json::{Map, Value, json};
use ureq::http::Method;

use super::cluster::send;
use super::listing::{RowSource, TableListing};
use super::stream_clients::TRACKING;
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::{VerbCall, encode};
use crate::cli::ctl::cell::plain;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

const SUPER_STREAM: &str = "stream/super-streams/{vhost}/{name}";
const DEFAULT_PARTITIONS: u32 = 3;

const STATUS: TableListing = TableListing {
    rows: RowSource::From(replicas),
    default_columns: "role node epoch offset committed_offset first_offset readers segments lag",
    other_columns: "",
};

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "stream_status <stream> --tracking",
        about: "Show a stream's replicas, or its stored offsets and sequences",
        banner: "Status of stream {stream} on node {node} ...",
        action: Run(|call| if call.has("tracking") { TRACKING.run(call) } else { STATUS.run(call) }),
    },
    Verb {
        usage: "add_replica <stream> <member>",
        about: "Give a stream a replica on a node",
        banner: "Adding a replica for stream {stream} on node {member}...",
        action: Run(|call| change_replica(call, Method::POST, "add")),
    },
    Verb {
        usage: "delete_replica <stream> <member>",
        about: "Remove a stream's replica from a node",
        banner: "Removing a replica of stream {stream} on node {member}...",
        action: Run(|call| change_replica(call, Method::DELETE, "delete")),
    },
    Verb {
        usage: "restart_stream <stream> --preferred-leader-node",
        about: "Let another replica lead a stream",
        banner: "Restarting stream {stream}...",
        action: Run(restart),
    },
    Verb {
        usage: "set_stream_retention_policy <stream> <limit>",
        about: "Limit one stream to an age such as 7D or a size such as 20GB, with a policy of its own",
        banner: "Setting retention policy of stream {stream} to {limit} ...",
        action: Run(set_retention),
    },
    Verb {
        usage: "add_super_stream <name> --partitions --binding-keys --max-length-bytes --max-age \
                --stream-max-segment-size-bytes --leader-locator --initial-cluster-size",
        about: "Create a super stream: an exchange, and a stream for each of its partitions",
        banner: "Adding a super stream...",
        action: Run(add_super_stream),
    },
    Verb {
        usage: "delete_super_stream <name>",
        about: "Delete a super stream with all its partitions",
        banner: "Deleting a super stream...",
        action: Run(|call| {
            call.send(Method::DELETE, SUPER_STREAM)?;
            call.fill("Super stream {name} has been deleted").map(Report::Message)
        }),
    },
];

/// The row of the stream in the arguments. Fails if that is a queue of another type.
fn stream_row(call: &VerbCall<'_>) -> Result<Value, CtlFailure> {
    let row = call.get("queues/{vhost}/{stream}")?;
    if row["type"] == "stream" {
        return Ok(row);
    }
    let text = format!("{} is a {} queue, not a stream", call.word("stream"), plain(&row["type"]));
    Err(CtlFailure::new(Exit::BadData, text))
}

/// Only the leader serves readers and knows the offsets, so a follower's row has its lag instead.
fn replicas(call: &VerbCall<'_>) -> Result<Vec<Value>, CtlFailure> {
    let stream = stream_row(call)?;
    let rows = call.list("queues/quorum/{vhost}/{stream}/status")?.into_iter().map(|mut row| {
        row["epoch"] = row["term"].clone();
        row["role"] = match row["state"].as_str() {
            Some("leader") => json!("writer"),
            Some("follower") => json!("replica"),
            _ => row["state"].clone(),
        };
        if row["node"] == stream["leader"] {
            row["offset"] = json!(stream["next_offset"].as_i64().map(|next| next - 1));
            row["readers"] = stream["consumers"].clone();
            for column in ["committed_offset", "first_offset", "segments"] {
                row[column] = stream[column].clone();
            }
        }
        row
    });
    Ok(rows.collect())
}

fn change_replica(call: &VerbCall<'_>, method: Method, change: &str) -> VerbResult {
    stream_row(call)?;
    let path = format!("queues/quorum/{{vhost}}/{{stream}}/replicas/{change}");
    send(call, method, &path, json!({"node": call.word("member")}))
}

fn restart(call: &VerbCall<'_>) -> VerbResult {
    let stream = stream_row(call)?;
    let mut online = stream["online"].as_array().into_iter().flatten();
    let other = online.find(|node| **node != stream["leader"]).and_then(Value::as_str);
    match call.optional("preferred-leader-node").or(other).filter(|node| stream["leader"] != *node) {
        Some(node) => send(call, Method::PUT, "queues/quorum/{vhost}/{stream}/leader", json!({"node": node})),
        None => Ok(Report::Message(format!("The stream's leader stays on {}", plain(&stream["leader"])))),
    }
}

/// Only one policy applies to a stream, so the new one takes over the keys of the current one and outranks it.
fn set_retention(call: &VerbCall<'_>) -> VerbResult {
    let stream = stream_row(call)?;
    let name = format!("{}-retention", call.word("stream"));
    let path = |policy: &str| format!("policies/{{vhost}}/{}", encode(policy));
    let current = stream["policy"].as_str().map(|policy| call.get(&path(policy))).transpose()?.unwrap_or_default();
    let mut definition = current["definition"].as_object().cloned().unwrap_or_default();
    let limit = call.word("limit");
    if limit.starts_with('P') || limit.ends_with(['Y', 'M', 'D', 'h', 'm', 's']) {
        definition.insert("max-age".into(), age(limit)?);
    } else {
        definition.insert("max-length-bytes".into(), size(limit)?);
    }
    let priority = current["priority"].as_i64().map_or(0, |it| it.saturating_add((current["name"] != name).into()));
    let pattern = format!("^{}$", fancy_regex::escape(call.word("stream")));
    let policy = json!({"pattern": pattern, "apply-to": "streams", "priority": priority, "definition": definition});
    call.put(&path(&name), &policy).map(|()| Report::Done)
}

fn add_super_stream(call: &VerbCall<'_>) -> VerbResult {
    type Parser = fn(&str) -> Result<Value, CtlFailure>;
    let options: [(&str, &str, Parser); 5] = [
        ("max-length-bytes", "max-length-bytes", size),
        ("max-age", "max-age", age),
        ("stream-max-segment-size-bytes", "stream-max-segment-size-bytes", size),
        ("leader-locator", "queue-leader-locator", |text| Ok(text.into())),
        ("initial-cluster-size", "initial-cluster-size", |text| Ok(json!(text.parse::<u32>().ok()))),
    ];
    let mut arguments = Map::new();
    for (option, key, parse) in options {
        if let Some(text) = call.optional(option) {
            arguments.insert(key.into(), parse(text)?);
        }
    }
    let mut body = json!({"arguments": arguments});
    match (call.optional("binding-keys"), call.optional("partitions")) {
        (Some(keys), _) => body["binding-keys"] = keys.into(),
        (None, Some(partitions)) => body["partitions"] = partitions.into(),
        (None, None) => body["partitions"] = DEFAULT_PARTITIONS.into(),
    }
    call.put(SUPER_STREAM, &body)?;
    call.fill("Super stream {name} has been created").map(Report::Message)
}

fn size(text: &str) -> Result<Value, CtlFailure> {
    let invalid = |_| CtlFailure::new(Exit::BadData, format!("{text} is not a size such as 500MB"));
    Ok(text.parse::<ByteSize>().map_err(invalid)?.as_u64().into())
}

/// An age as `x-max-age` takes it. A duration of ISO 8601 is converted, and the broker checks any other text.
fn age(text: &str) -> Result<Value, CtlFailure> {
    let Some(duration) = text.strip_prefix('P') else { return Ok(text.into()) };
    let invalid = || CtlFailure::new(Exit::BadData, format!("{text} is not a duration such as PT10M30S or P5DT8H"));
    Ok(format!("{}s", seconds_in(duration).ok_or_else(invalid)?).into())
}

/// The length of a duration of ISO 8601, without its leading `P`.
fn seconds_in(duration: &str) -> Option<u64> {
    const DAY: u64 = 86_400;
    let (date, time) = duration.split_once('T').unwrap_or((duration, ""));
    let parts = [(date, [('Y', 365 * DAY), ('M', 30 * DAY), ('D', DAY)]), (time, [('H', 3600), ('M', 60), ('S', 1)])];
    let mut total = 0u64;
    for (mut rest, units) in parts {
        for (letter, seconds) in units {
            if let Some((count, after)) = rest.split_once(letter) {
                total = total.checked_add(count.parse::<u64>().ok()?.checked_mul(seconds)?)?;
                rest = after;
            }
        }
        if !rest.is_empty() {
            return None;
        }
    }
    (total > 0).then_some(total)
}

#[cfg(test)]
mod tests {
    use super::seconds_in;

    #[test]
    fn durations_of_iso_8601_are_converted_to_seconds() {
        assert_eq!(seconds_in("T10M30S"), Some(630));
        assert_eq!(seconds_in("1M5DT8H"), Some(35 * 86_400 + 8 * 3600));
        for invalid in ["", "T", "5", "1H", "1D1Y", "-1D", "999999999999999999Y"] {
            assert_eq!(seconds_in(invalid), None, "{invalid}");
        }
    }
}
