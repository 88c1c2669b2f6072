//! What the flags of a workload mean for streams, and which of them mean nothing.

use std::num::NonZeroU64;
use std::str::FromStr;

use wire::stream::OffsetSpecification;

use crate::amqp10::MessageHead;
use crate::refused_flags::{of_routing, refuse};
use crate::{Error, Workload};

/// How many chunks may be on their way to a subscription without `--qos`.
const DEFAULT_CREDIT: u16 = 10;
/// RabbitMQ reads a credit as a signed number.
const MAX_CREDIT: u16 = i16::MAX as u16;
/// A subscription's id is one byte.
const MAX_SUBSCRIPTIONS: usize = 256;

/// Where consumers start in a stream.
#[derive(Clone, Copy, Debug)]
pub struct StartOffset(pub(crate) OffsetSpecification);

impl FromStr for StartOffset {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(match text {
            "first" => OffsetSpecification::First,
            "last" => OffsetSpecification::Last,
            "next" => OffsetSpecification::Next,
            _ => OffsetSpecification::Offset(text.parse().map_err(|_| "expected first, last, next or a number")?),
        }))
    }
}

/// Refuses the flags that have no meaning in the stream protocol.
pub fn check(workload: &Workload) -> Result<(), Error> {
    const NO_ACKS: &str = "messages are not acknowledged";
    const NO_TRANSACTIONS: &str = "there are no transactions";
    const ONLY_STREAMS: &str = "every queue is a stream";
    let has_other_type = workload.queue_args.iter().any(|(key, value)| key == "x-queue-type" && value != "stream");
    let flags = [
        ("--nack", workload.nack, NO_ACKS),
        ("--multi-ack-every", workload.multi_ack_every > 0, NO_ACKS),
        ("--ptxsize", workload.producer_tx_size > 0, NO_TRANSACTIONS),
        ("--ctxsize", workload.consumer_tx_size > 0, NO_TRANSACTIONS),
        ("--quorum-queue", workload.quorum_queue, ONLY_STREAMS),
        ("this x-queue-type", has_other_type, ONLY_STREAMS),
        ("--auto-delete true", workload.auto_delete == Some(true), "a stream outlives its consumers"),
        ("--qos above 32767", workload.prefetch > MAX_CREDIT, "that is the highest credit"),
        ("--queue with over 256 names", workload.queues.len() > MAX_SUBSCRIPTIONS, "a connection reads at most 256"),
    ];
    refuse("the stream protocol", of_routing(workload, "messages go straight to a stream").into_iter().chain(flags))?;
    MessageHead::new(workload).map(drop)
}

/// The protocol always has confirms and credit, so a run needs a limit for both. A stream that the user has not
/// named is deleted after the run.
pub fn with_defaults(workload: &Workload) -> Workload {
    Workload {
        confirm: workload.confirm.or(NonZeroU64::new(workload.default_in_flight_per_producer())),
        prefetch: if workload.prefetch == 0 { DEFAULT_CREDIT } else { workload.prefetch },
        delete: workload.delete || !workload.names_queues(),
        ..workload.clone()
    }
}
