//! Queues, exchanges and bindings.

use serde_json::{Value, json};
use ureq::http::{Method, StatusCode};

use super::listing::{RowSource, TableListing};
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::{VerbCall, encode};
use crate::cli::ctl::cell::plain;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

const QUEUE: &str = "queues/{vhost}/{queue}";

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "list_queues [column...] --online --offline --local",
        about: "List a vhost's queues",
        banner: "",
        action: List(TableListing {
            rows: RowSource::From(queues),
            default_columns: "name messages",
            other_columns: "durable auto_delete arguments policy operator_policy effective_policy_definition pid=/name \
                      owner_pid=/owner_pid_details/name exclusive exclusive_consumer_tag \
                      exclusive_consumer_pid=/exclusive_consumer/channel_details/name \
                      messages_ready messages_unacknowledged messages_delayed messages_ready_ram \
                      messages_unacknowledged_ram messages_ram messages_persistent message_bytes message_bytes_ready \
                      message_bytes_unacknowledged message_bytes_ram message_bytes_persistent head_message_timestamp \
                      disk_reads disk_writes consumers consumer_utilisation consumer_capacity memory state type \
                      leader=/node members online shard segments committed_offset first_offset next_offset",
        }),
    },
    Verb {
        usage: "purge_queue <queue> --all",
        about: "Drop a queue's ready messages",
        banner: "Purging queue '{queue}' in vhost '{vhost}' ...",
        action: Run(purge),
    },
    Verb {
        usage: "delete_queue <queue> --if-empty --if-unused",
        about: "Delete a queue",
        banner: "",
        action: Run(delete),
    },
    Verb {
        usage: "list_exchanges [column...]",
        about: "List a vhost's exchanges",
        banner: "Listing exchanges for vhost {vhost} ...",
        action: List(TableListing {
            rows: RowSource::At("exchanges/{vhost}"),
            default_columns: "name type",
            other_columns: "durable auto_delete internal arguments policy",
        }),
    },
    Verb {
        usage: "list_bindings [column...]",
        about: "List a vhost's bindings",
        banner: "Listing bindings for vhost {vhost}...",
        action: List(TableListing {
            rows: RowSource::At("bindings/{vhost}"),
            default_columns: "source_name=/source source_kind='exchange destination_name=/destination \
                    destination_kind=/destination_type routing_key arguments",
            other_columns: "vhost",
        }),
    },
];

fn queues(call: &VerbCall<'_>) -> Result<Vec<Value>, CtlFailure> {
    call.announce(&format!("Timeout: {:.1} seconds ...", call.timeout_or_default().as_secs_f64()))?;
    call.announce("Listing queues for vhost {vhost} ...")?;
    let mut queues = call.list("queues/{vhost}")?;
    if call.has("local") {
        let node = call.node()?;
        queues.retain(|queue| queue["node"] == node);
    } else if call.has("online") != call.has("offline") {
        queues.retain(|queue| (queue["state"] == "down") == call.has("offline"));
    }
    if call.words("column").iter().any(|word| word.contains("owner_pid") || word.contains("exclusive_consumer")) {
        let mut in_use = queues.iter_mut().filter(|queue| queue["exclusive"] == true || queue["consumers"] != 0);
        in_use.try_for_each(|queue| add_users(call, queue))?;
    }
    Ok(queues)
}

/// Adds a queue's owner and exclusive consumer to its row. The API gives them only when it is asked for that one queue.
fn add_users(call: &VerbCall<'_>, queue: &mut Value) -> Result<(), CtlFailure> {
    let answer = call.ask(Method::GET, &format!("queues/{{vhost}}/{}", encode(&plain(&queue["name"]))), None, &[])?;
    if answer.status != StatusCode::NOT_FOUND {
        *queue = answer.accept()?;
        let only_consumer = &queue["consumer_details"][0];
        if only_consumer["exclusive"] == true {
            queue["exclusive_consumer"] = only_consumer.clone();
        }
    }
    Ok(())
}

fn purge(call: &VerbCall<'_>) -> VerbResult {
    let path = format!("{QUEUE}/messages?state={}", if call.has("all") { "all" } else { "ready" });
    let purged = call.send(Method::DELETE, &path)?["purged"].take();
    let text = if call.is_quiet() { String::new() } else { format!("Messages purged: {purged}") };
    Ok(Report::Either { text, json: json!({"node": call.node()?, "result": "ok", "purged": purged}) })
}

fn delete(call: &VerbCall<'_>) -> VerbResult {
    let if_empty = call.has("if-empty");
    let if_unused = call.has("if-unused");
    let terms = [if_empty.then_some("if queue is empty "), if_unused.then_some("if queue is unused ")];
    let terms = Vec::from_iter(terms.into_iter().flatten()).join("and ");
    call.announce(&format!("Deleting queue '{{queue}}' on vhost '{{vhost}}' {terms}..."))?;

    let queue = call.ask(Method::GET, QUEUE, None, &[])?;
    let answer = call.ask(Method::DELETE, &format!("{QUEUE}?if-empty={if_empty}&if-unused={if_unused}"), None, &[])?;
    let refusal = match answer.status.as_u16() {
        404 => "No such queue was found",
        400 if answer.reason().ends_with("not empty") => "The queue is not empty",
        400 if answer.reason().ends_with("in use") => "The queue is in use",
        400 | 405 if queue.body["exclusive"] == true => "The queue is locked or protected from deletion",
        _ => {
            answer.accept()?;
            let ready = queue.body["messages_ready"].as_u64().unwrap_or_default();
            return Ok(Report::Message(format!("Queue was successfully deleted with {ready} ready messages")));
        }
    };
    Err(CtlFailure::new(Exit::Usage, refusal))
}
