//! What the flags of a workload mean in MQTT, and which of them mean nothing.

use std::num::NonZeroU64;

use wire::mqtt::{MAX_STRING_SIZE, Property, Qos, Version, topic};

use crate::refused_flags::{of_routing, refuse};
use crate::{Error, Workload};

/// Leaves room for a topic and properties within the 256 MiB that a packet can have.
const MAX_BODY_BYTES: u64 = 255 << 20;

pub fn parse_version(text: &str) -> Result<Version, &'static str> {
    let name = if text == "5" { "5.0" } else { text };
    Version::ALL.into_iter().find(|version| version.to_string() == name).ok_or("expected 3.1, 3.1.1 or 5.0")
}

pub fn parse_qos(text: &str) -> Result<Qos, &'static str> {
    text.parse().ok().and_then(Qos::from_number).ok_or("expected 0, 1 or 2")
}

pub(super) fn version(workload: &Workload) -> Version {
    workload.mqtt_version.unwrap_or(Version::V5)
}

pub(super) fn publish_qos(workload: &Workload) -> Qos {
    workload.mqtt_qos.unwrap_or(if workload.confirm.is_some() { Qos::AtLeastOnce } else { Qos::AtMostOnce })
}

pub(super) fn subscription_qos(workload: &Workload) -> Qos {
    workload.mqtt_qos.unwrap_or(if workload.autoack { Qos::AtMostOnce } else { Qos::AtLeastOnce })
}

/// Refuses the flags that have no meaning in MQTT.
pub fn check(workload: &Workload) -> Result<(), Error> {
    const OWN_QUEUES: &str = "the broker chooses the queues";
    const NO_TRANSACTIONS: &str = "there are no transactions";
    let (published, subscribed) = (publish_qos(workload), subscription_qos(workload));
    let is_before_5 = version(workload) != Version::V5;
    let names = workload.queues.iter().chain(&workload.queue_pattern).chain(&workload.name_suffix);
    let flags = [
        ("--nack", workload.nack, "a message cannot be given back"),
        ("--multi-ack-every", workload.multi_ack_every > 0, "each message has its own acknowledgement"),
        ("--ptxsize", workload.producer_tx_size > 0, NO_TRANSACTIONS),
        ("--ctxsize", workload.consumer_tx_size > 0, NO_TRANSACTIONS),
        ("--quorum-queue", workload.quorum_queue, OWN_QUEUES),
        ("--queue-args", !workload.queue_args.is_empty(), OWN_QUEUES),
        ("--auto-delete", workload.auto_delete.is_some(), OWN_QUEUES),
        ("--durable", workload.durable, OWN_QUEUES),
        ("--predeclared", workload.predeclared, OWN_QUEUES),
        (
            "--confirm with --mqtt-qos 0",
            workload.confirm.is_some() && published == Qos::AtMostOnce,
            "nothing answers it",
        ),
        (
            "--autoack above --mqtt-qos 0",
            workload.autoack && subscribed != Qos::AtMostOnce,
            "each delivery is answered",
        ),
        ("--qos at QoS 0", workload.prefetch > 0 && published.min(subscribed) == Qos::AtMostOnce, "it has no window"),
        ("--qos before 5.0", workload.prefetch > 0 && is_before_5, "only 5.0 has a Receive Maximum"),
        ("-mp before 5.0", !workload.message_properties.is_empty() && is_before_5, "only 5.0 has properties"),
        ("a size above 255 MiB", workload.body_sizes().most() > MAX_BODY_BYTES, "a packet has at most 256 MiB"),
        ("a name with + or #", names.into_iter().any(|name| topic::has_wildcard(name)), "those are wildcards"),
    ];
    refuse("MQTT", of_routing(workload, "messages go straight to a topic").into_iter().chain(flags))?;
    encode_properties(workload).map(drop)
}

/// States in the flags that all protocols share what the QoS and the kind of session come to.
pub fn with_defaults(workload: &Workload) -> Workload {
    let window = NonZeroU64::new(workload.default_in_flight_per_producer());
    Workload {
        confirm: workload.confirm.or(window.filter(|_| publish_qos(workload) != Qos::AtMostOnce)),
        autoack: subscription_qos(workload) == Qos::AtMostOnce,
        auto_delete: Some(!workload.is_persistent()),
        ..workload.clone()
    }
}

/// The properties of `--message-properties`. A key for which MQTT has no property is a user property.
pub(super) fn encode_properties(workload: &Workload) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    for (index, (key, value)) in workload.message_properties.iter().enumerate() {
        let invalid = |problem| Error::Input(format!("the message property {key} {problem}"));
        let property = match key.as_str() {
            _ if value.len() > MAX_STRING_SIZE => return Err(invalid("is over 65535 bytes long")),
            "contentType" => Property::ContentType(value),
            "correlationId" => Property::CorrelationData(value.as_bytes()),
            "replyTo" if topic::check_name(value).is_err() => return Err(invalid("must be a topic without wildcards")),
            "replyTo" => Property::ResponseTopic(value),
            "expiration" => {
                let millis: u32 = value.parse().map_err(|_| invalid("must be a number of milliseconds"))?;
                Property::MessageExpiryInterval(millis.div_ceil(1000))
            }
            _ => Property::User(key, value),
        };
        // As in the other protocols, the last of two values counts.
        if workload.message_properties[index + 1..].iter().all(|(later, _)| later != key) {
            property.put(&mut bytes);
        }
    }
    Ok(bytes)
}
