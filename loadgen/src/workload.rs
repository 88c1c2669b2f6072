//! What a run does. The fields are the command line's flags, with PerfTest's names and defaults.

use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};

use crate::Error;
use crate::stamp::Stamp;

const DEFAULT_IN_FLIGHT_MESSAGES: u64 = 10_000;
const DEFAULT_IN_FLIGHT_BYTES: u64 = 32 << 20;

#[derive(Args, Clone, Debug)]
pub struct Workload {
    /// Producers, each on a connection of its own
    #[arg(short = 'x', long, default_value_t = 1)]
    pub producers: u16,
    /// Consumers, each on a connection of its own
    #[arg(short = 'y', long, default_value_t = 1)]
    pub consumers: u16,
    /// Queues that all consumers share, separated by commas [default: a server-named one for each consumer]
    #[arg(short = 'u', long = "queue", value_name = "NAMES", value_delimiter = ',', value_parser = name)]
    pub queues: Vec<String>,
    /// A sequence of queues, such as q-%d or q-%03d, over which producers and consumers are spread
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["queues", "routing_key"])]
    #[arg(requires_all = ["queue_pattern_from", "queue_pattern_to"])]
    pub queue_pattern: Option<String>,
    /// The first number of the sequence
    #[arg(long, value_name = "N", requires = "queue_pattern")]
    pub queue_pattern_from: Option<u32>,
    /// The last number of the sequence
    #[arg(long, value_name = "N", requires = "queue_pattern")]
    pub queue_pattern_to: Option<u32>,
    /// Arguments of the queues, separated by commas
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = key_and_value)]
    pub queue_args: Vec<(String, String)>,
    /// Short for -f persistent --auto-delete false --queue-args x-queue-type=quorum
    #[arg(long, conflicts_with = "auto_delete")]
    pub quorum_queue: bool,
    /// Whether a queue is deleted when its last consumer leaves
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    pub auto_delete: bool,
    /// Use the exchange and queues as they are, if they exist
    #[arg(short, long)]
    pub predeclared: bool,
    /// Declare durable queues even for transient messages
    #[arg(long)]
    pub durable: bool,
    /// Delete the queues and the exchange after the run
    #[arg(long, conflicts_with = "predeclared")]
    pub delete: bool,
    /// The exchange; empty or amq.default for the default one [default: named after its type]
    #[arg(short, long, num_args = 0..=1, default_missing_value = "", value_parser = name)]
    pub exchange: Option<String>,
    /// The exchange's type
    #[arg(short = 't', long = "type", value_name = "TYPE", default_value = "direct")]
    pub exchange_type: ExchangeType,
    /// The key to publish and bind with [default: a random one]
    #[arg(short = 'k', long, value_name = "KEY", value_parser = name)]
    pub routing_key: Option<String>,
    /// Spread this many topic bindings over the queues of the pattern, and match another with each message
    #[arg(long, value_name = "N", requires = "queue_pattern")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub bindings: Option<u32>,
    /// The size of a body; smaller ones are raised to 16
    #[arg(short = 's', long = "size", value_name = "BYTES", default_value_t = 16)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1 << 29))]
    pub size_bytes: u32,
    /// How to publish; may be repeated
    #[arg(short = 'f', long = "flag", value_name = "FLAG", num_args = 1..)]
    pub flags: Vec<Flag>,
    /// Messages a second for each producer [default: no limit]
    #[arg(short, long, value_parser = positive)]
    pub rate: Option<f64>,
    /// Messages a second for each consumer [default: no limit]
    #[arg(short = 'R', long, value_name = "RATE", value_parser = positive)]
    pub consumer_rate: Option<f64>,
    /// Use confirms, with at most this many unconfirmed messages for each producer
    #[arg(short, long, value_name = "N")]
    pub confirm: Option<NonZeroU64>,
    /// Have consumers reply by direct reply-to, with at most this many open calls for each producer
    #[arg(long, value_name = "N", conflicts_with_all = ["confirm", "consumer_messages"])]
    pub rpc: Option<NonZeroU64>,
    /// The most messages sent and not yet received, shared among the producers; 0 for no limit
    /// [default: 10000 or 32 MiB, and no limit with --rate]
    #[arg(long, value_name = "N")]
    pub max_in_flight: Option<u64>,
    /// Each consumer's prefetch count; 0 for no limit
    #[arg(short = 'q', long = "qos", value_name = "N", default_value_t = 0)]
    pub prefetch: u16,
    /// Acknowledge this many messages at once; 0 for one by one
    #[arg(short = 'A', long, value_name = "N", default_value_t = 0, conflicts_with = "autoack")]
    pub multi_ack_every: u32,
    /// Consume without acknowledgements
    #[arg(short, long)]
    pub autoack: bool,
    /// How long to run [default: until Ctrl-C]
    #[arg(short = 'z', long, value_name = "SECONDS", value_parser = seconds)]
    pub time: Option<Duration>,
    /// Load before --time begins, which is checked and not measured
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds_or_zero)]
    #[arg(conflicts_with_all = ["producer_messages", "consumer_messages"])]
    pub warm_up: Duration,
    /// Messages that each producer sends
    #[arg(short = 'C', long = "pmessages", value_name = "N")]
    pub producer_messages: Option<NonZeroU64>,
    /// Messages that each consumer takes
    #[arg(short = 'D', long = "cmessages", value_name = "N")]
    pub consumer_messages: Option<NonZeroU64>,
    /// The heartbeat timeout; 0 for none [default: the broker's]
    #[arg(short = 'b', long = "heartbeat", value_name = "SECONDS")]
    pub heartbeat_s: Option<u16>,
    /// How long the broker may owe something and make no progress
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub stall_timeout: Duration,
    /// Threads that share the connections [default: half of the cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
}

/// The types whose routing the checker can predict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ExchangeType {
    Direct,
    Fanout,
    Topic,
    Headers,
}

impl ExchangeType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Flag {
    Persistent,
    Mandatory,
}

impl Workload {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.producers == 0 && self.consumers == 0 {
            Err(Error::Usage("a run needs a producer or a consumer"))
        } else if self.prefetch != 0 && self.multi_ack_every > self.prefetch.into() {
            Err(Error::Usage("--multi-ack-every is above --qos, so consumers would never acknowledge"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn body_bytes(&self) -> usize {
        Stamp::BYTES.max(self.size_bytes as usize)
    }

    pub(crate) fn is_persistent(&self) -> bool {
        self.quorum_queue || self.flags.contains(&Flag::Persistent)
    }

    /// The most unanswered messages that each producer may have. A message is answered by its confirm or by its RPC
    /// reply.
    pub(crate) fn max_unanswered(&self) -> Option<NonZeroU64> {
        self.confirm.or(self.rpc)
    }

    pub(crate) fn in_flight_per_producer(&self) -> Option<u64> {
        let total = match (self.max_in_flight, self.rate) {
            (Some(0), _) | (None, Some(_)) => return None,
            (Some(total), _) => total,
            (None, None) => DEFAULT_IN_FLIGHT_MESSAGES.min(DEFAULT_IN_FLIGHT_BYTES / self.body_bytes() as u64),
        };
        let share = (total / u64::from(self.producers.max(1))).max(1);
        // A default must not quietly narrow the window of confirms that the user asked for.
        let asked = self.max_unanswered().filter(|_| self.max_in_flight.is_none());
        Some(share.max(asked.map_or(0, u64::from)))
    }

    /// By default, half of the cores are left to a broker on the same machine.
    pub(crate) fn thread_count(&self) -> Result<usize, Error> {
        let wanted = match self.threads {
            Some(threads) => threads.get(),
            None => std::thread::available_parallelism()?.get() / 2,
        };
        Ok(wanted.min(usize::from(self.producers) + usize::from(self.consumers)).max(1))
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    if text.len() <= 255 { Ok(text.into()) } else { Err("longer than 255 bytes") }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((name(key)?, value.into()))
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (1e-3..=1e9).contains(number)).ok_or("expected a number from 0.001 to 1e9")
}

pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    positive(text).map(Duration::from_secs_f64)
}

pub(crate) fn seconds_or_zero(text: &str) -> Result<Duration, &'static str> {
    if text.parse() == Ok(0.0) { Ok(Duration::ZERO) } else { seconds(text) }
}
