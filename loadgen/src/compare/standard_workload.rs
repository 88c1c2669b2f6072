//! The standard workloads. Each is a line of the generator's own flags, so that anyone can run one by itself.

use super::compared_broker::ComparedBroker;
use super::results::Settings;
use crate::{ExchangeType, Protocol, Workload};

pub const LATENCY: &str = "latency";
pub const SWEEP: &str = "sweep";
/// The rates of the sweep, in messages a second. A broker drops out at the first rate that it cannot keep up with.
pub const SWEEP_RATES: [u32; 12] =
    [2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000, 2_000_000, 5_000_000, 10_000_000];

/// What a workload is there to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Throughput,
    Latency,
    Sweep,
}

/// One of the workloads that `compare` runs.
pub struct StandardWorkload {
    pub name: &'static str,
    pub goal: Goal,
    queues: u16,
    flags: &'static str,
    pub about: &'static str,
}

#[rustfmt::skip]
pub const ALL: [StandardWorkload; 23] = {
    use Goal::{Latency, Sweep, Throughput};
    const fn row(name: &'static str, goal: Goal, queues: u16, flags: &'static str, about: &'static str) -> StandardWorkload {
        StandardWorkload { name, goal, queues, flags, about }
    }
    [
        row("small", Throughput, 1, "-s 16 -a",
            "16 B, no acks"),
        row("work-queue", Throughput, 1, "-s 1024 -q 1000",
            "1 KiB, each message acked, prefetch 1,000"),
        row("large", Throughput, 1, "-s 65536 -a --max-in-flight 200",
            "64 KiB, no acks"),
        row("fanout", Throughput, 10, "-s 256 -a -y 10 -t fanout --max-in-flight 2000",
            "256 B to 10 queues"),
        row("topic", Throughput, 10, "-s 256 -a -y 10 -t topic --bindings 10000 --max-in-flight 2000",
            "256 B, 10,000 bindings, a new key each time"),
        row("many", Throughput, 200, "-s 256 -x 200 -y 200 -c 1 -q 10",
            "200 publishers that await each confirm, 200 consumers"),
        row("two-shards", Throughput, 5, "-s 256 -x 7 -y 5 -q 1000 -A 100",
            "256 B, 7 publishers, 5 queues: work for several cores"),
        row("durable", Throughput, 1, "-s 1024 -f persistent -c 1000 -q 1000 -A 100",
            "1 KiB, persistent, 1,000 confirms in flight"),
        row("durable-fill", Throughput, 1, "-s 1024 -f persistent -c 1000 -y 0",
            "1 KiB, persistent, confirmed, no consumer"),
        row(LATENCY, Latency, 1, "-s 256 -a -r 5000",
            "256 B at 5,000 messages a second"),
        row("quorum-latency", Latency, 1, "-s 1024 --quorum-queue -c 1000 -q 1000 -r 1000",
            "1 KiB at 1,000 a second, confirmed, on a quorum queue"),
        row("rpc", Latency, 1, "-s 256 -a --rpc 1",
            "256 B round trips by direct reply-to, one at a time"),
        row(SWEEP, Sweep, 1, "-s 256 -a --max-in-flight 50000",
            "256 B at one fixed rate after another"),
        row("stream", Throughput, 1, "-s 100 -c 10000 -qa max-length-bytes=1000000000",
            "100 B to a stream, 10,000 confirms in flight, one reader"),
        row("stream-readers", Throughput, 1, "-s 100 -c 10000 -y 10 -qa max-length-bytes=1000000000",
            "100 B to a stream, 10,000 confirms in flight, ten readers"),
        row("stream-latency", Latency, 1, "-s 100 -r 5000",
            "100 B through a stream at 5,000 messages a second"),
        row("mqtt", Throughput, 1, "-s 64 -a --max-in-flight 2000",
            "64 B at QoS 0"),
        row("mqtt-qos1", Throughput, 1, "-s 256 -c 100 --max-in-flight 100",
            "256 B at QoS 1, 100 in flight"),
        row("mqtt-fanout", Throughput, 1, "-s 64 -a -y 100 --max-in-flight 100",
            "64 B at QoS 0 to 100 subscribers"),
        row("mqtt-latency", Latency, 1, "-s 64 -a -r 2000",
            "64 B at QoS 0, at 2,000 messages a second"),
        row("stomp", Throughput, 1, "-s 256 -a",
            "256 B, no acks"),
        row("stomp-acks", Throughput, 1, "-s 1024 -c 1000 -q 1000",
            "1 KiB, 1,000 receipts in flight, each message acked"),
        row("stomp-latency", Latency, 1, "-s 256 -a -r 2000",
            "256 B at 2,000 messages a second"),
    ]
};

pub fn names() -> impl Iterator<Item = &'static str> {
    ALL.iter().map(|standard| standard.name)
}

impl StandardWorkload {
    /// The workloads whose names begin with `stream`, `mqtt` or `stomp` are for those protocols, and the others for AMQP.
    pub fn suits(&self, broker: &ComparedBroker) -> bool {
        let prefixes = [("stream", Protocol::Stream), ("mqtt", Protocol::Mqtt), ("stomp", Protocol::Stomp)];
        prefixes.iter().all(|(prefix, protocol)| self.name.starts_with(prefix) == (broker.broker.protocol == *protocol))
    }

    /// The flags for one broker.
    pub fn flags(&self, rate: Option<u32>, broker: &ComparedBroker, settings: &Settings) -> String {
        let Settings { label, time_s, warm_up_s, .. } = settings;
        let queues = format!("--queue-pattern {label}-%d --queue-pattern-from 1 --queue-pattern-to {}", self.queues);
        let own = parse(&format!("{} {queues}", self.flags));
        let exchange = if own.exchange_type == ExchangeType::Direct { "amq.default" } else { label };
        let needs_quorum = own.is_persistent() && broker.syncs_only_quorum_queues;
        let mut flags = vec![self.flags.to_owned()];
        if let Some(rate) = rate {
            flags.push(format!("-r {rate}"));
        }
        if !own.quorum_queue && broker.broker.protocol != Protocol::Mqtt {
            flags.push(if needs_quorum { "--quorum-queue" } else { "--durable --auto-delete false" }.into());
        }
        flags.push(format!("-e {exchange} {queues}"));
        flags.push(format!("--delete --stall-timeout 30 --warm-up {warm_up_s} -z {time_s}"));
        if let Some(threads) = settings.threads {
            flags.push(format!("--threads {threads}"));
        }
        flags.join(" ")
    }
}

/// Parses flags that come from this module, and so are known to be valid.
pub fn parse(flags: &str) -> Workload {
    Workload::from_flags(flags).expect("the standard workloads have valid flags")
}
