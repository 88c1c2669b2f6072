//! The exchange, queues and bindings of a workload, laid out as in PerfTest. It also says which producers' messages
//! reach which queue.

use std::ops::Range;

use crate::{Error, ExchangeType, Protocol, Workload};

const MAX_QUEUES: u32 = 1_000_000;

/// What a run declares, and how its messages are routed.
pub struct Topology {
    pub exchange: String,
    pub queues: Vec<Queue>,
    /// The key that all producers use. Without one, each uses the name of its queue in the sequence.
    shared_key: Option<String>,
    /// Whether each consumer reads all queues, or one.
    consumers_read_all: bool,
    /// How many topic patterns each queue is bound with, in place of a key.
    patterns_per_queue: Option<usize>,
    pub kind: QueueKind,
}

/// What the queues of a run are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueueKind {
    /// Its consumers share its messages.
    Queue,
    /// Every consumer gets every message, even one that came while the consumer was away.
    Stream,
    /// A topic of MQTT or STOMP. Every consumer gets every message, through a queue that the broker makes for it.
    Topic,
}

/// A queue of the run, and the producers that feed it.
pub struct Queue {
    /// Empty until the broker has chosen it, for a server-named queue.
    pub name: String,
    pub sources: Sources,
    /// Whether `--predeclared` found the queue, so that this run did not declare it.
    pub is_predeclared: bool,
}

/// The producers whose messages reach a queue: `count` of them, `step` apart.
#[derive(Clone, Copy)]
pub struct Sources {
    first: u32,
    step: u32,
    count: u32,
    pub share: Share,
}

/// Which of a producer's messages reach a queue: one in `one_in`, beginning with the sequence number `first`.
#[derive(Clone, Copy)]
pub struct Share {
    pub first: u64,
    pub one_in: u64,
}

impl Share {
    const ALL: Self = Self { first: 0, one_in: 1 };

    pub fn is_all(self) -> bool {
        self.one_in == 1
    }

    /// The message's index among those that reach the queue, or `None` if it does not reach the queue.
    #[inline]
    pub fn position(self, sequence: u64) -> Option<u64> {
        // Spares most workloads a division for each message.
        if self.is_all() {
            return Some(sequence);
        }
        (sequence % self.one_in == self.first).then_some(sequence / self.one_in)
    }

    /// How many of the first `sent` messages reach the queue.
    pub fn of(self, sent: u64) -> u64 {
        sent.saturating_sub(self.first).div_ceil(self.one_in)
    }
}

impl Sources {
    pub fn new(first: u32, step: u32, producers: u16) -> Self {
        Self { first, step, count: u32::from(producers).saturating_sub(first).div_ceil(step), share: Share::ALL }
    }

    /// The producer's index among these sources, or `None` if it is not one of them.
    #[inline]
    pub fn position(self, producer: u16) -> Option<usize> {
        let offset = u32::from(producer).checked_sub(self.first)?;
        (offset.is_multiple_of(self.step) && offset / self.step < self.count).then_some((offset / self.step) as usize)
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = u16> {
        (0..self.count).map(move |position| (self.first + position * self.step) as u16)
    }
}

impl Topology {
    pub fn plan(workload: &Workload, protocol: Protocol) -> Result<Self, Error> {
        let mut topology = match protocol {
            Protocol::Amqp091 | Protocol::Amqp10 => Self::lay_out(workload),
            Protocol::Stream => Self::lay_out_without_exchange(workload, QueueKind::Stream),
            Protocol::Stomp if workload.names_queues() => Self::lay_out_without_exchange(workload, QueueKind::Queue),
            Protocol::Mqtt | Protocol::Stomp => Self::lay_out_without_exchange(workload, QueueKind::Topic),
        }?;
        if let Some(suffix) = &workload.name_suffix {
            if workload.queue_args.iter().any(|(key, _)| key == "x-dead-letter-exchange") {
                return Err(Error::Usage(
                    "x-dead-letter-exchange could reach existing queues, which compare and --name-suffix must not touch",
                ));
            }
            topology.append_to_names(suffix)?;
        }
        if let Some(bindings) = workload.bindings {
            topology.spread(bindings as usize, workload)?;
        }
        let consumed_queues = |producer| {
            let is_consumed = |index| topology.consumers_read_all || index < usize::from(workload.consumers);
            let queues = topology.queues.iter().enumerate();
            let fed = queues.filter(|(index, queue)| is_consumed(*index) && queue.sources.position(producer).is_some());
            fed.count()
        };
        let is_answered_once = |producer| consumed_queues(producer) == 1 && workload.consumers > 0;
        if workload.rpc.is_some() && !(0..workload.producers).all(is_answered_once) {
            return Err(Error::Usage("--rpc needs each call to reach exactly one queue with a consumer"));
        }
        Ok(topology)
    }

    /// Leaves alone the default exchange and server-named queues. Refuses the other names that belong to the broker.
    fn append_to_names(&mut self, suffix: &str) -> Result<(), Error> {
        // On the default exchange, the key is a queue's name.
        let key = self.shared_key.as_mut().filter(|_| self.exchange.is_empty());
        let names = self.queues.iter_mut().map(|queue| &mut queue.name).chain(key).chain([&mut self.exchange]);
        for name in names.filter(|name| !name.is_empty()) {
            if name.starts_with("amq.") {
                return Err(Error::Usage(
                    "a name that begins with amq. could reach existing queues, which compare and --name-suffix must \
                     not touch; for a private exchange of the same type, give only --type",
                ));
            }
            name.push_str(suffix);
            if name.len() > 255 {
                return Err(Error::Usage("with --name-suffix, a name is longer than 255 bytes"));
            }
        }
        Ok(())
    }

    /// Gives random names to the queues that the broker would name, so that a client can declare them again.
    pub fn name_all_queues(&mut self) {
        for queue in self.queues.iter_mut().filter(|queue| queue.name.is_empty()) {
            queue.name = random_name();
        }
    }

    /// Sets up `--bindings`: every producer spreads its messages over all queues, round-robin.
    fn spread(&mut self, bindings: usize, workload: &Workload) -> Result<(), Error> {
        let count = self.queues.len();
        if workload.exchange_type != ExchangeType::Topic || self.exchange.is_empty() || !bindings.is_multiple_of(count)
        {
            return Err(Error::Usage("--bindings needs a topic exchange, and a multiple of the number of queues"));
        }
        self.patterns_per_queue = Some(bindings / count);
        for (first, queue) in (0..).zip(&mut self.queues) {
            queue.sources =
                Sources { share: Share { first, one_in: count as u64 }, ..Sources::new(0, 1, workload.producers) };
        }
        Ok(())
    }

    /// The producers take the queues in turn. Without any name, there is one.
    fn lay_out_without_exchange(workload: &Workload, kind: QueueKind) -> Result<Self, Error> {
        let pattern = Self::names_of_pattern(workload)?;
        let consumers_read_all = pattern.is_none();
        let mut names = pattern.unwrap_or_else(|| workload.queues.clone());
        if names.is_empty() {
            if workload.predeclared {
                return Err(Error::Usage("--predeclared needs a named stream"));
            }
            names.push(random_name());
        }
        let count = names.len() as u32;
        let queues = (0..).zip(names).map(|(index, name)| Queue {
            name,
            sources: Sources::new(index, count, workload.producers),
            is_predeclared: false,
        });
        Ok(Self {
            exchange: String::new(),
            queues: queues.collect(),
            shared_key: None,
            consumers_read_all,
            patterns_per_queue: None,
            kind,
        })
    }

    /// The names that `--queue-pattern` gives, if the workload has one.
    fn names_of_pattern(workload: &Workload) -> Result<Option<Vec<String>>, Error> {
        let (Some(pattern), Some(from), Some(to)) =
            (&workload.queue_pattern, workload.queue_pattern_from, workload.queue_pattern_to)
        else {
            return Ok(None);
        };
        if to.checked_sub(from).is_none_or(|last| last >= MAX_QUEUES) {
            return Err(Error::Usage("--queue-pattern-from and -to must span from 1 to 1000000 queues"));
        }
        (from..=to).map(|number| numbered(pattern, number)).collect::<Result<_, _>>().map(Some)
    }

    fn lay_out(workload: &Workload) -> Result<Self, Error> {
        let exchange = match workload.exchange.as_deref() {
            None => workload.exchange_type.name(),
            Some("amq.default") => "",
            Some(name) => name,
        };
        let everyone = Sources::new(0, 1, workload.producers);
        if let Some(names) = Self::names_of_pattern(workload)? {
            let by_key =
                exchange.is_empty() || matches!(workload.exchange_type, ExchangeType::Direct | ExchangeType::Topic);
            let count = names.len() as u32;
            let queues = (0..).zip(names).map(|(index, name)| {
                let sources = if by_key { Sources::new(index, count, workload.producers) } else { everyone };
                Queue { name, sources, is_predeclared: false }
            });
            let queues = queues.collect();
            return Ok(Self {
                exchange: exchange.into(),
                queues,
                shared_key: None,
                consumers_read_all: false,
                patterns_per_queue: None,
                kind: QueueKind::Queue,
            });
        }

        let mut names = workload.queues.clone();
        let consumers_read_all = !names.is_empty();
        if names.is_empty() && workload.consumers > 0 {
            if exchange.is_empty() || workload.predeclared || workload.quorum_queue {
                return Err(Error::Usage("the default exchange, --predeclared and --quorum-queue need a named queue"));
            }
            names.resize(workload.consumers.into(), String::new());
        }
        let key = match (&workload.routing_key, names.first()) {
            (Some(key), _) => key.clone(),
            (None, Some(queue)) if exchange.is_empty() => queue.clone(),
            (None, _) => format!("{:016x}", fastrand::u64(..)),
        };
        let queues = names.into_iter().map(|name| {
            let reached = !exchange.is_empty() || name == key;
            Queue { name, sources: if reached { everyone } else { Sources::new(0, 1, 0) }, is_predeclared: false }
        });
        Ok(Self {
            exchange: exchange.into(),
            queues: queues.collect(),
            shared_key: Some(key),
            consumers_read_all,
            patterns_per_queue: None,
            kind: QueueKind::Queue,
        })
    }

    /// The keys that a producer uses in turn.
    pub fn routing_keys(&self, producer: u16) -> Vec<String> {
        let count = self.queues.len();
        let Some(patterns) = self.patterns_per_queue else {
            return vec![
                self.shared_key.as_ref().unwrap_or_else(|| &self.queues[usize::from(producer) % count].name).clone(),
            ];
        };
        // Shuffled, so that a broker gains nothing from the order in which it stored the bindings.
        let mut rounds: Vec<_> = (0..patterns).collect();
        fastrand::Rng::with_seed(producer.into()).shuffle(&mut rounds);
        rounds.into_iter().flat_map(|round| (0..count).map(move |queue| topic_key(round * count + queue))).collect()
    }

    pub fn binding_keys(&self, queue: usize) -> Vec<String> {
        match self.patterns_per_queue {
            Some(patterns) => (0..patterns).map(|round| topic_pattern(round * self.queues.len() + queue)).collect(),
            None => vec![self.shared_key.as_ref().unwrap_or(&self.queues[queue].name).clone()],
        }
    }

    /// Whether any producer's messages reach a queue of this consumer.
    pub fn is_fed(&self, consumer: u16) -> bool {
        self.queues[self.queues_of(consumer)].iter().any(|queue| queue.sources.count > 0)
    }

    pub fn queues_of(&self, consumer: u16) -> Range<usize> {
        let own = usize::from(consumer) % self.queues.len();
        if self.consumers_read_all { 0..self.queues.len() } else { own..own + 1 }
    }

    /// The indexes of the checkers for [`Self::queues_of`]. The consumers of a queue share its checker, whereas each
    /// consumer of a stream or a topic has its own.
    pub fn checkers_of(&self, consumer: u16) -> Range<usize> {
        let queues = self.queues_of(consumer);
        let first = if self.kind == QueueKind::Queue { queues.start } else { usize::from(consumer) * queues.len() };
        first..first + queues.len()
    }
}

fn random_name() -> String {
    format!("loadgen-{:016x}", fastrand::u64(..))
}

/// A binding pattern that matches the [`topic_key`] of the same number, and no other.
fn topic_pattern(number: usize) -> String {
    let (shop, event) = if number.is_multiple_of(2) { ("shop", "*") } else { ("*", "#") };
    format!("region{}.{shop}.item{number}.{event}", number % 50)
}

fn topic_key(number: usize) -> String {
    format!("region{}.shop.item{number}.sold", number % 50)
}

/// Puts `number` in place of the pattern's `%d`, which may have a zero-padded width.
fn numbered(pattern: &str, number: u32) -> Result<String, Error> {
    let name = || {
        let (before, rest) = pattern.split_once('%')?;
        let (width, after) = rest.split_once('d')?;
        let width = if width.is_empty() { 0 } else { width.strip_prefix('0')?.parse::<u8>().ok()?.into() };
        Some(format!("{before}{number:0width$}{after}")).filter(|name| name.len() <= 255)
    };
    name().ok_or(Error::Usage("--queue-pattern must hold %d or the like of %03d, and give names of up to 255 bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_may_pad_its_number() {
        assert_eq!(numbered("load-%d", 7).unwrap(), "load-7");
        assert_eq!(numbered("load-%03d-end", 7).unwrap(), "load-007-end");
        assert!(numbered("load", 7).is_err());
    }

    #[test]
    fn producers_take_turns_over_a_sequence_of_queues() {
        let second_of_three = Sources::new(1, 3, 7);
        assert_eq!(second_of_three.iter().collect::<Vec<_>>(), [1, 4]);
        assert_eq!(
            [0, 1, 2, 4, 7].map(|producer| second_of_three.position(producer)),
            [None, Some(0), None, Some(1), None]
        );
    }
}
