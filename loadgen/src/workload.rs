//! What a run does. The fields are the command line's flags, with PerfTest's names and defaults.

use std::ffi::OsString;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use clap::{ArgAction, Args, Parser, ValueEnum};
use wire::mqtt::{Qos, Version};

use crate::schedule::Schedule;
use crate::stamp::Stamp;
use crate::topology::Queue;
use crate::variable_value::VariableValue;
use crate::{Error, StartOffset, Step, amqp091, mqtt, perftest_flags, redact_credentials};

const DEFAULT_IN_FLIGHT_MESSAGES: u64 = 10_000;
const DEFAULT_IN_FLIGHT_BYTES: u64 = 32 << 20;
const MAX_BODY_BYTES: u32 = 1 << 29;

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
    #[arg(long, value_name = "KEY=VALUE", num_args = 1.., value_delimiter = ',', value_parser = key_and_value)]
    pub queue_args: Vec<(String, String)>,
    /// Short for -f persistent --auto-delete false --queue-args x-queue-type=quorum
    #[arg(long, conflicts_with = "auto_delete")]
    pub quorum_queue: bool,
    /// Whether a queue is deleted when its last consumer leaves [default: true]
    #[arg(long)]
    pub auto_delete: Option<bool>,
    /// Use the exchange and queues as they are, if they exist
    #[arg(short, long)]
    pub predeclared: bool,
    /// Declare durable queues even for transient messages
    #[arg(long)]
    pub durable: bool,
    /// Delete the queues and the exchange after the run
    #[arg(long, conflicts_with = "predeclared")]
    pub delete: bool,
    /// Append this to the names of the queues and the exchange, so that the run touches no existing ones
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub name_suffix: Option<String>,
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
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_BODY_BYTES)))]
    pub size_bytes: u32,
    /// Sizes that follow each other and then begin again; may be repeated
    #[arg(long, value_name = "BYTES:SECONDS", num_args = 1.., value_parser = step, conflicts_with = "size_bytes")]
    pub variable_size: Vec<Step>,
    /// Properties such as priority=5 or contentType=text/plain, separated by commas; other keys become headers
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = key_and_value)]
    pub message_properties: Vec<(String, String)>,
    /// How to publish; may be repeated
    #[arg(short = 'f', long = "flag", value_name = "FLAG", num_args = 1..)]
    pub flags: Vec<Flag>,
    /// Messages a second for each producer [default: no limit]
    #[arg(short, long, value_parser = positive)]
    pub rate: Option<f64>,
    /// Rates that follow each other and then begin again, with 0 for a pause; may be repeated
    #[arg(long, value_name = "RATE:SECONDS", num_args = 1.., value_parser = step, conflicts_with = "rate")]
    pub variable_rate: Vec<Step>,
    /// Messages a second for each consumer [default: no limit]
    #[arg(short = 'R', long, value_name = "RATE", value_parser = positive)]
    pub consumer_rate: Option<f64>,
    /// How long a consumer works on each message before it acknowledges it
    #[arg(short = 'L', long = "consumer-latency", value_name = "MICROSECONDS", default_value_t = 0)]
    pub consumer_latency_us: u32,
    /// Consumer latencies that follow each other and then begin again; may be repeated
    #[arg(long, value_name = "MICROSECONDS:SECONDS", num_args = 1.., value_parser = step)]
    #[arg(conflicts_with = "consumer_latency_us")]
    pub variable_latency: Vec<Step>,
    /// Publish in transactions of this many messages; 0 for none
    #[arg(short = 'm', long = "ptxsize", value_name = "N", default_value_t = 0)]
    pub producer_tx_size: u64,
    /// Acknowledge in transactions of this many messages; 0 for none
    #[arg(short = 'n', long = "ctxsize", value_name = "N", default_value_t = 0)]
    pub consumer_tx_size: u32,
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
    /// Each consumer's prefetch count; 0 for no limit. In the stream protocol, its credit in chunks; 0 for 10
    #[arg(short = 'q', long = "qos", value_name = "N", default_value_t = 0)]
    pub prefetch: u16,
    /// Where consumers start in the stream protocol: first, last, next or a number [default: next]
    #[arg(long)]
    pub offset: Option<StartOffset>,
    /// The version of MQTT: 3.1, 3.1.1 or 5.0 [default: 5.0]
    #[arg(long, value_name = "VERSION", value_parser = mqtt::parse_version)]
    pub mqtt_version: Option<Version>,
    /// The QoS of MQTT's messages and subscriptions [default: 1 for messages with -c and for subscriptions without -a,
    /// and otherwise 0]
    #[arg(long, value_name = "QOS", value_parser = mqtt::parse_qos)]
    pub mqtt_qos: Option<Qos>,
    /// Acknowledge this many messages at once; 0 for one by one
    #[arg(short = 'A', long, value_name = "N", default_value_t = 0, conflicts_with = "autoack")]
    pub multi_ack_every: u32,
    /// Consume without acknowledgements
    #[arg(short, long)]
    pub autoack: bool,
    /// Nack the messages in place of acknowledging them
    #[arg(long, conflicts_with_all = ["autoack", "rpc"])]
    pub nack: bool,
    /// Whether a nacked message goes back to its queue
    #[arg(long, default_value_t = true, action = ArgAction::Set, requires = "nack")]
    pub requeue: bool,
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
    /// Parses a line of flags, which is split into words as by a shell. The error is a message of one line.
    pub fn from_flags(flags: &str) -> Result<Self, String> {
        #[derive(Parser)]
        #[command(no_binary_name = true, disable_help_flag = true)]
        struct Line {
            #[command(flatten)]
            workload: Workload,
        }
        let words = shlex::split(flags).ok_or("a quote is not closed, or the line ends in a backslash")?;
        let line = Line::try_parse_from(perftest_flags::expand(words.into_iter().map(OsString::from))?);
        line.map(|line| line.workload).map_err(|error| {
            // clap's first paragraph gives the cause, and the others the usage.
            let text = redact_credentials(&error.to_string());
            let cause = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
            cause.map(str::trim).collect::<Vec<_>>().join(" ")
        })
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_above_prefetch = |count| self.prefetch != 0 && count > u32::from(self.prefetch);
        let problem = if self.producers == 0 && self.consumers == 0 {
            "a run needs a producer or a consumer"
        } else if let Some((flag, needed)) = self.ignored_flag() {
            return Err(Error::Input(format!("{flag} has no effect without {needed}")));
        } else if self.quorum_queue
            && self.queue_args.iter().any(|(key, value)| key == "x-queue-type" && value != "quorum")
        {
            "--quorum-queue does not go with another x-queue-type"
        } else if self.in_flight_per_producer().is_some_and(|share| self.producer_tx_size > share) {
            "--ptxsize is above each producer's share of --max-in-flight"
        } else if is_above_prefetch(self.multi_ack_every) {
            "--multi-ack-every is above --qos, so consumers would never acknowledge"
        } else if is_above_prefetch(self.consumer_tx_size) {
            "--ctxsize is above --qos, so consumers would never commit"
        } else if self.consumer_tx_size > 0 && (self.autoack || self.rpc.is_some()) {
            "--ctxsize does not go with --autoack or --rpc"
        } else if self.producer_tx_size > 0 && self.confirm.or(self.rpc).is_some() {
            "--ptxsize does not go with --confirm or --rpc"
        } else if !self.variable_rate.is_empty() && !self.has_schedule() {
            "--variable-rate needs a rate above 0"
        } else if self.body_sizes().most() > MAX_BODY_BYTES.into() {
            "a size in --variable-size is above 512 MiB"
        } else {
            return amqp091::encode_properties(self).map(drop);
        };
        Err(Error::Usage(problem))
    }

    /// A flag that the run would ignore, and what that flag needs.
    fn ignored_flag(&self) -> Option<(&'static str, &'static str)> {
        // clap does not ask for a required flag that would conflict with a given one, so these are checked here too.
        let has_no_pattern = self.queue_pattern.is_none();
        let flags = [
            ("--queue-pattern-from", "--queue-pattern", self.queue_pattern_from.is_some() && has_no_pattern),
            ("--queue-pattern-to", "--queue-pattern", self.queue_pattern_to.is_some() && has_no_pattern),
            ("--bindings", "--queue-pattern", self.bindings.is_some() && has_no_pattern),
            ("--offset", "a consumer", self.offset.is_some() && self.consumers == 0),
            ("--requeue", "--nack", !self.requeue && !self.nack),
        ];
        flags.into_iter().find_map(|(flag, needed, is_ignored)| is_ignored.then_some((flag, needed)))
    }

    /// How long it takes until every step of the variable rate, size and latency has had its turn.
    pub(crate) fn longest_cycle(&self) -> Duration {
        let all = [&self.variable_rate, &self.variable_size, &self.variable_latency];
        all.into_iter().map(|steps| steps.iter().map(|step| step.duration).sum()).fold(Duration::ZERO, Duration::max)
    }

    pub(crate) fn body_sizes(&self) -> VariableValue {
        let raised = |size: u32| size.max(Stamp::BYTES as u32);
        let steps = self.variable_size.iter().map(|step| Step { value: raised(step.value), ..*step });
        VariableValue::new(steps.collect(), raised(self.size_bytes))
    }

    pub(crate) fn consumer_latencies_us(&self) -> VariableValue {
        VariableValue::new(self.variable_latency.clone(), self.consumer_latency_us)
    }

    /// When a producer's messages are due. It is `None` at full speed.
    pub(crate) fn schedule(&self, producer: u16) -> Option<Schedule> {
        let schedule = self.rate.map(Schedule::constant).or_else(|| Schedule::variable(&self.variable_rate))?;
        Some(schedule.staggered(producer, self.producers.max(1)))
    }

    pub(crate) fn has_schedule(&self) -> bool {
        self.schedule(0).is_some()
    }

    pub(crate) fn names_queues(&self) -> bool {
        !self.queues.is_empty() || self.queue_pattern.is_some()
    }

    pub(crate) fn deletes_unused_queues(&self) -> bool {
        self.auto_delete.unwrap_or(true) && !self.quorum_queue
    }

    /// Whether the broker has to keep an answered message in this queue through the loss of a node or of a consumer.
    pub(crate) fn guarantees_delivery(&self, queue: &Queue) -> bool {
        // AMQP cannot tell whether an existing queue is auto-delete, so it is taken not to be.
        let queue_stays = queue.is_predeclared || !self.deletes_unused_queues();
        self.is_persistent() && self.max_unanswered().is_some() && queue_stays && !self.autoack
    }

    /// Whether the messages are persistent and their queues durable. A predeclared queue is taken to be durable.
    pub(crate) fn is_persistent(&self) -> bool {
        let delivery_mode = self.message_properties.iter().rfind(|(key, _)| key == "deliveryMode");
        let has_persistent_mode = delivery_mode.is_some_and(|(_, mode)| mode == "2");
        self.quorum_queue
            || self.flags.contains(&Flag::Persistent)
            || has_persistent_mode && (self.durable || self.predeclared)
    }

    /// The most unanswered messages that each producer may have. A message is answered by its confirm, its commit or
    /// its RPC reply.
    pub(crate) fn max_unanswered(&self) -> Option<NonZeroU64> {
        self.confirm.or(self.rpc).or(NonZeroU64::new(self.producer_tx_size))
    }

    pub(crate) fn in_flight_per_producer(&self) -> Option<u64> {
        // Requeued messages can keep the others from the consumers, and producers would never reach their count.
        let may_never_arrive = self.nack && self.requeue && self.producer_messages.is_some();
        let share = match self.max_in_flight {
            Some(0) => return None,
            Some(total) => self.share_of(total),
            None if self.has_schedule() || may_never_arrive => return None,
            None => self.default_in_flight_per_producer(),
        };
        // A default must not quietly narrow the window of confirms that the user asked for.
        let asked = self.max_unanswered().filter(|_| self.max_in_flight.is_none());
        Some(share.max(asked.map_or(0, u64::from)))
    }

    pub(crate) fn default_in_flight_per_producer(&self) -> u64 {
        self.share_of(DEFAULT_IN_FLIGHT_MESSAGES.min(DEFAULT_IN_FLIGHT_BYTES / self.body_sizes().most()))
    }

    /// One producer's share of a number of messages, which is at least 1.
    fn share_of(&self, total: u64) -> u64 {
        (total / u64::from(self.producers.max(1))).max(1)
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

pub(crate) fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((name(key)?, value.into()))
}

fn step(text: &str) -> Result<Step, &'static str> {
    let (value, duration) = text.split_once(':').ok_or("expected VALUE:SECONDS")?;
    Ok(Step {
        value: value.parse().map_err(|_| "expected a whole number before the colon")?,
        duration: seconds(duration)?,
    })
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
