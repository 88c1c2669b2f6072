//! A workload in a comparison: a standard one, or a line of the user's own flags.

use super::compared_broker::ComparedBroker;
use super::results::Settings;
use super::standard_workload::{Goal, StandardWorkload};
use crate::topology::Topology;
use crate::{Protocol, Workload};

const MAX_NAME_BYTES: usize = 40;

pub struct ComparedWorkload {
    pub name: String,
    pub about: String,
    pub goal: Goal,
    source: Source,
}

enum Source {
    Standard(&'static StandardWorkload),
    /// The user's flags and those that a comparison adds. They are the same for every broker.
    Own(String),
}

impl ComparedWorkload {
    pub fn standard(standard: &'static StandardWorkload) -> Self {
        let StandardWorkload { name, about, goal, .. } = *standard;
        Self { name: name.into(), about: about.into(), goal, source: Source::Standard(standard) }
    }

    /// Parses `NAME=FLAGS`. All that can be checked without a broker is checked here, so that no run is wasted.
    pub fn own(definition: &str, settings: &Settings) -> Result<Self, String> {
        // Flags that were copied from a page may have no-break spaces between them.
        let definition = definition.replace(char::is_whitespace, " ");
        let is_flag = |word: &str| word.starts_with('-') && word != "-";
        let named = definition.split_once('=').map(|(name, flags)| (name.trim(), flags.trim()));
        let Some((name, flags)) = named.filter(|(name, _)| !name.split(' ').any(is_flag)) else {
            return Err("expected NAME=FLAGS, such as orders=-s 2000 -c 100, with no flag in the name".into());
        };
        if name.is_empty() || name.len() > MAX_NAME_BYTES || definition.contains(char::is_control) {
            return Err("a workload has a name of 1 to 40 bytes, and no control characters".into());
        }
        let given = Workload::from_flags(flags)?;
        if given.producers == 0 || given.consumers == 0 && given.max_unanswered().is_none() {
            return Err("a workload needs a producer, and a consumer, confirms or transactions to measure".into());
        }
        let all_flags = complete(flags, &given, settings)?;
        let workload = Workload::from_flags(&all_flags)?;
        let topology = workload
            .check()
            .and_then(|()| Topology::plan(&workload, Protocol::Amqp091))
            .map_err(|error| error.to_string())?;
        let ends_by_consumers = workload.time.is_none() && workload.producer_messages.is_none();
        let feeds_consumers = workload.consumers > 0 && (0..workload.consumers).all(|index| topology.is_fed(index));
        if ends_by_consumers && !feeds_consumers {
            return Err("-D would never be reached without a producer for each consumer; add -C or -z".into());
        }
        let goal = if workload.has_schedule() || workload.rpc.is_some() { Goal::Latency } else { Goal::Throughput };
        Ok(Self { name: name.into(), about: flags.into(), goal, source: Source::Own(all_flags) })
    }

    /// The flags of a run. `rate` is that of a step of the sweep.
    pub fn flags(&self, rate: Option<u32>, broker: &ComparedBroker, settings: &Settings) -> String {
        match &self.source {
            Source::Standard(standard) => standard.flags(rate, broker, settings),
            Source::Own(flags) => flags.clone(),
        }
    }
}

/// Adds the comparison's settings to the user's flags, where those say nothing. Unless the workload asks for existing
/// queues, it gets its own, and deletes them.
fn complete(flags: &str, given: &Workload, settings: &Settings) -> Result<String, String> {
    if given.name_suffix.is_some() {
        return Err("compare chooses --name-suffix itself".into());
    }
    // Splitting and joining drops a comment, which would swallow the added flags.
    let mut words = shlex::split(flags).unwrap_or_default();
    let mut add = |flag: &str, value: Option<String>| {
        if !words.iter().any(|word| word.split('=').next() == Some(flag)) {
            words.push(flag.into());
            words.extend(value);
        }
    };
    if !given.predeclared {
        add("--name-suffix", Some(format!(".{}", settings.label)));
        add("--delete", None);
    }
    add("--stall-timeout", Some("30".into()));
    if given.producer_messages.is_none() && given.consumer_messages.is_none() {
        add("--warm-up", Some(settings.warm_up_s.to_string()));
        if given.time.is_none() {
            add("-z", Some(settings.time_s.max(given.longest_cycle().as_secs_f64()).to_string()));
        }
    }
    if let Some(threads) = settings.threads {
        add("--threads", Some(threads.to_string()));
    }
    shlex::try_join(words.iter().map(String::as_str)).map_err(|error| error.to_string())
}
