//! What the flags of a workload mean in STOMP, and which of them mean nothing.

use crate::refused_flags::{of_routing, refuse};
use crate::{Error, Workload};

/// The keys of `--message-properties` whose headers have other names.
const HEADER_NAMES: [(&str, &str); 7] = [
    ("contentType", "content-type"),
    ("contentEncoding", "content-encoding"),
    ("correlationId", "correlation-id"),
    ("replyTo", "reply-to"),
    ("messageId", "amqp-message-id"),
    ("userId", "user-id"),
    ("appId", "app-id"),
];

/// Refuses the flags that have no meaning in STOMP.
pub fn check(workload: &Workload) -> Result<(), Error> {
    const NO_QUEUE: &str = "a run without a named queue uses a topic";
    let uses_topic = !workload.names_queues();
    let has_property = |name| workload.message_properties.iter().any(|(key, _)| key == name);
    let acks_across_queues = workload.multi_ack_every > 1 && workload.queues.len() > 1;
    let flags = [
        ("--ctxsize", workload.consumer_tx_size > 0, "only producers use transactions"),
        ("--auto-delete true", workload.auto_delete == Some(true), "a named queue outlives its consumers"),
        ("--auto-delete", uses_topic && workload.auto_delete.is_some(), NO_QUEUE),
        ("--durable", uses_topic && workload.durable, NO_QUEUE),
        ("--quorum-queue", uses_topic && workload.quorum_queue, NO_QUEUE),
        ("--predeclared", uses_topic && workload.predeclared, NO_QUEUE),
        ("--multi-ack-every with several queues", acks_across_queues, "brokers differ in what such an ACK covers"),
        ("-mp timestamp", has_property("timestamp"), "the generator sends no such header"),
        ("-mp clusterId", has_property("clusterId"), "there is no such header"),
    ];
    refuse("STOMP", of_routing(workload, "messages go straight to a queue or a topic").into_iter().chain(flags))
}

/// A named queue is always durable and stays. The queue of a subscription to a topic goes with its connection.
pub fn with_defaults(workload: &Workload) -> Workload {
    Workload { durable: workload.names_queues(), auto_delete: Some(!workload.names_queues()), ..workload.clone() }
}

/// Where the messages of this queue or topic are sent, and what its consumers subscribe to.
pub(super) fn destination(workload: &Workload, name: &str) -> String {
    path(if workload.names_queues() { "/amq/queue/" } else { "/topic/" }, name)
}

pub(super) fn path(prefix: &str, name: &str) -> String {
    format!("{prefix}{}", name.replace('/', "%2F"))
}

/// The headers that give a new queue its arguments.
pub(super) fn queue_headers(workload: &Workload) -> Vec<(&str, &str)> {
    let arguments = workload.queue_args.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    arguments.chain(workload.quorum_queue.then_some(("x-queue-type", "quorum"))).collect()
}

/// The headers that every message has. Of two with one name the first counts, so the flags are taken from the last.
pub(super) fn message_headers(workload: &Workload) -> impl Iterator<Item = (&str, &str)> {
    let headers = workload.message_properties.iter().rev().map(|(key, value)| match (key.as_str(), value.as_str()) {
        ("deliveryMode", mode) => ("persistent", if mode == "2" { "true" } else { "false" }),
        (key, value) => (HEADER_NAMES.iter().find(|(known, _)| *known == key).map_or(key, |(_, name)| name), value),
    });
    headers.chain(workload.is_persistent().then_some(("persistent", "true")))
}
