//! What a comparison measured. Serialized, this is `results.json`. A run that fails gives no figure.

use std::num::NonZeroUsize;
use std::time::Duration;

use procfs::{CpuInfo, Current, Meminfo};
use serde::{Serialize, Serializer};

use super::compared_broker::ComparedBroker;
use super::compared_workload::ComparedWorkload;
use super::metric::number;
use super::standard_workload::Goal;
use super::summary::SummaryRow;
use crate::{Error, Latencies, Process, Report, Workload};

/// A run is generator-bound if the generator's busiest thread worked for this share of the time.
const BUSY_LIMIT: f64 = 0.9;
const SEND_DELAY_P99_LIMIT_US: f64 = 1000.0;
/// The end of a run with a message count is noticed up to 10 ms late, which distorts the rate of a shorter run.
const MIN_COUNTED_RUN: Duration = Duration::from_millis(500);
/// A broker is saturated if it delivers less than this share of the offered rate.
const KEEPING_UP: f64 = 0.95;

/// Everything that the reports show.
#[derive(Serialize)]
pub struct Results {
    pub interrupted: bool,
    pub machine: Machine,
    pub settings: Settings,
    pub brokers: Vec<ComparedBroker>,
    pub summary: Vec<SummaryRow>,
    pub workloads: Vec<Case>,
}

impl Results {
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for case in &self.workloads {
            for Series { broker, failures, .. } in &case.series {
                problems.extend(failures.iter().map(|failure| format!("{} on {broker}: {failure}", case.name)));
            }
        }
        if self.interrupted {
            problems.push("interrupted, so the report is not complete".into());
        }
        problems
    }

    /// What makes the comparison less than fair.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        if self.settings.is_debug_build {
            caveats.push("The generator is a debug build, and slow.".into());
        }
        for ComparedBroker { name, cores, .. } in &self.brokers {
            match cores {
                None => caveats.push(format!(
                    "The process of {name} was not found, so its cores, CPU time and memory are unknown."
                )),
                Some(cores) if cores.iter().any(|core| self.machine.generator_cores.contains(core)) => {
                    caveats.push(format!("{name} shares cores with the generator."));
                }
                Some(_) => {}
            }
        }
        let counts = self.brokers.iter().filter_map(|broker| broker.cores.as_ref().map(Vec::len));
        if counts.clone().min() != counts.max() {
            caveats.push("The brokers do not have the same number of cores.".into());
        }
        for case in &self.workloads {
            for (broker, series) in self.brokers.iter().zip(&case.series) {
                if broker.syncs_only_quorum_queues && series.is_persistent_on_classic_queues() {
                    let (workload, broker) = (&case.name, &broker.name);
                    caveats.push(format!(
                        "{workload} asks for no quorum queue, and {broker} confirms others without a sync."
                    ));
                }
            }
        }
        caveats
    }

    pub fn with_goal(&self, goal: Goal) -> Vec<&Case> {
        self.workloads.iter().filter(|case| case.goal == goal).collect()
    }
}

/// Where the generator runs.
#[derive(Serialize)]
pub struct Machine {
    pub cpu: String,
    pub cores: usize,
    pub memory_bytes: u64,
    pub kernel: String,
    pub generator_cores: Vec<u32>,
}

impl Machine {
    pub fn this() -> Result<Self, Error> {
        let cpu = CpuInfo::current()?;
        let kernel = procfs::KernelVersion::current()?;
        Ok(Self {
            cpu: cpu.model_name(0).unwrap_or(std::env::consts::ARCH).into(),
            cores: cpu.num_cores(),
            memory_bytes: Meminfo::current()?.mem_total,
            kernel: format!("Linux {}.{}.{}", kernel.major, kernel.minor, kernel.patch),
            generator_cores: Process::own().cores().unwrap_or_default(),
        })
    }
}

/// The generator's version and the options of the comparison.
#[derive(Serialize)]
pub struct Settings {
    pub generator: &'static str,
    pub is_debug_build: bool,
    pub started: String,
    pub time_s: f64,
    pub warm_up_s: f64,
    pub repeats: u16,
    pub confidence_percent: f64,
    /// A part of the name of each queue and exchange. It is random, so that no existing one is touched.
    #[serde(skip)]
    pub label: String,
    pub threads: Option<NonZeroUsize>,
    pub notes: Vec<String>,
}

/// A workload, or one step of the sweep.
#[derive(Serialize)]
pub struct Case {
    pub name: String,
    pub about: String,
    #[serde(skip)]
    pub goal: Goal,
    pub sweep_rate: Option<u32>,
    /// One for each broker, in their order.
    pub series: Vec<Series>,
}

impl Case {
    pub fn new(workload: &ComparedWorkload, sweep_rate: Option<u32>, series: Vec<Series>) -> Self {
        let name = sweep_rate.map_or(workload.name.clone(), |rate| format!("{}-{rate}", workload.name));
        Self { name, about: workload.about.clone(), goal: workload.goal, sweep_rate, series }
    }

    /// The series that have at least one successful run, each with its broker's index.
    pub fn measured(&self) -> impl Iterator<Item = (usize, &Series)> {
        self.series.iter().enumerate().filter(|(_, series)| !series.runs.is_empty())
    }

    /// Whether most runs of this series kept up with the rate of this step of the sweep.
    pub fn keeps_up(&self, series: &Series) -> bool {
        let needed = f64::from(self.sweep_rate.unwrap_or(0)) * KEEPING_UP;
        let kept_up = series.runs.iter().filter(|run| run.messages_per_s >= needed).count();
        series.failures.is_empty() && 2 * kept_up > series.runs.len()
    }
}

/// The runs of one broker in one case.
#[derive(Serialize)]
pub struct Series {
    pub broker: String,
    pub flags: String,
    /// The latencies of all runs together.
    #[serde(rename = "latency_us", serialize_with = "percentiles")]
    pub latency: Latencies,
    pub runs: Vec<Run>,
    pub failures: Vec<String>,
}

impl Series {
    pub fn new(broker: &str, flags: String) -> Self {
        Self { broker: broker.into(), flags, latency: Latencies::default(), runs: Vec::new(), failures: Vec::new() }
    }

    /// Records a run or its failure, and returns a line of progress that describes it.
    pub fn add(&mut self, workload: &Workload, report: Result<Report, Error>) -> String {
        match report.map_err(|error| error.to_string()).and_then(|report| Run::of(workload, &report)) {
            Ok((run, latency)) => {
                let mark = run.mark.map(|mark| format!("  ({})", mark.name())).unwrap_or_default();
                let line = format!("{:>10} msg/s  p99 {:>9} µs{mark}", number(run.messages_per_s), number(run.p99_us));
                self.latency += &latency;
                self.runs.push(run);
                line
            }
            Err(failure) => {
                let line = format!("failed: {failure}");
                self.failures.push(failure);
                line
            }
        }
    }

    pub fn workload(&self) -> Workload {
        Workload::from_flags(&self.flags).expect("the flags were checked before the first run")
    }

    pub fn is_persistent(&self) -> bool {
        self.workload().is_persistent()
    }

    fn is_persistent_on_classic_queues(&self) -> bool {
        let workload = self.workload();
        let has_type = workload.queue_args.iter().any(|(key, value)| key == "x-queue-type" && value != "classic");
        workload.is_persistent() && !workload.quorum_queue && !has_type && !workload.predeclared
    }

    /// Whether any run has this warning.
    pub fn has(&self, warning: RunWarning) -> bool {
        self.runs.iter().any(|run| run.mark == Some(warning))
    }

    /// The first warning among the runs, and how many runs have a warning.
    pub fn mark(&self) -> Option<(RunWarning, usize)> {
        let marks = self.runs.iter().filter_map(|run| run.mark);
        Some((marks.clone().next()?, marks.count()))
    }
}

fn percentiles<S: Serializer>(latency: &Latencies, serializer: S) -> Result<S::Ok, S::Error> {
    let all = [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p99.9", 99.9), ("p99.99", 99.99), ("max", 100.0)];
    let known = all.into_iter().filter(|_| !latency.nanoseconds().is_empty());
    serializer.collect_map(known.map(|(name, percentile)| (name, latency.at_us(percentile))))
}

/// The figures of one successful run.
#[derive(Default, Serialize)]
pub struct Run {
    /// The rate of deliveries. For RPC it counts replies, and without consumers it counts confirms.
    pub messages_per_s: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    /// Without consumers, these are `None`, and the two above are the latencies of the confirms.
    pub confirm_p50_us: Option<f64>,
    pub confirm_p99_us: Option<f64>,
    pub cpu_us_per_message: Option<f64>,
    pub peak_resident_bytes: Option<u64>,
    /// The share of the time in which the generator was busy. It is `None` where the generator spins: at a fixed rate,
    /// for which the send delay is reported instead, and with a consumer latency.
    pub generator_busy: Option<f64>,
    pub send_delay_p99_us: Option<f64>,
    pub mark: Option<RunWarning>,
    /// Whether the run had `-C` or `-D`, and ended too soon for a verdict.
    pub is_too_short: bool,
}

impl Run {
    fn of(workload: &Workload, report: &Report) -> Result<(Self, Latencies), String> {
        let Report { load, total, usage, duration, .. } = report;
        let mut problems = report.problems();
        // A comparison has no failover, so only a consumer that nacks or leaves is a reason for a redelivery.
        if total.redelivered > 0 && !workload.nack && workload.consumer_messages.is_none() {
            problems.push(format!("{} redelivered", total.redelivered));
        }
        let (messages, latency) = match workload {
            Workload { rpc: Some(_), .. } => (load.replied, &total.round_trip),
            Workload { consumers: 0, .. } => (load.confirmed, &total.confirm_latency),
            _ => (load.received - load.foreign, &total.latency),
        };
        if !problems.is_empty() {
            return Err(problems.join("; "));
        }
        if messages == 0 {
            return Err("no message came through in the measured time; a longer --time may help".into());
        }
        let spins = workload.has_schedule() || workload.consumer_latencies_us().most() > 0;
        let generator_busy = (!spins).then(|| (load.busy_ns as f64 / duration.as_nanos() as f64).min(1.0));
        let send_delay_p99_us = workload.has_schedule().then(|| total.send_delay.at_us(99.0));
        // A producer that is held up to the end never sends its latest messages, so their delay is not recorded.
        let fell_short = (load.sent as f64) < KEEPING_UP * messages_due(workload, *duration);
        let has_confirms = workload.consumers > 0 && !total.confirm_latency.nanoseconds().is_empty();
        let is_late = fell_short || send_delay_p99_us > Some(SEND_DELAY_P99_LIMIT_US);
        let is_counted = workload.producer_messages.or(workload.consumer_messages).is_some();
        let run = Self {
            messages_per_s: messages as f64 / duration.as_secs_f64(),
            p50_us: latency.at_us(50.0),
            p99_us: latency.at_us(99.0),
            confirm_p50_us: has_confirms.then(|| total.confirm_latency.at_us(50.0)),
            confirm_p99_us: has_confirms.then(|| total.confirm_latency.at_us(99.0)),
            cpu_us_per_message: usage.map(|usage| usage.cpu_time.as_secs_f64() * 1e6 / messages as f64),
            peak_resident_bytes: usage.map(|usage| usage.peak_resident_bytes),
            generator_busy,
            send_delay_p99_us,
            mark: if generator_busy >= Some(BUSY_LIMIT) {
                Some(RunWarning::GeneratorBound)
            } else {
                is_late.then_some(RunWarning::MissedSchedule)
            },
            is_too_short: is_counted && *duration < MIN_COUNTED_RUN,
        };
        Ok((run, latency.clone()))
    }
}

/// The least that all producers together should send in the measured time. It is 0 without a schedule.
fn messages_due(workload: &Workload, duration: Duration) -> f64 {
    let Some(schedule) = workload.schedule(0) else { return 0.0 };
    let [before, after] =
        [workload.warm_up, workload.warm_up + duration].map(|at| schedule.messages_due(at.as_nanos() as f64));
    let limit = workload.producer_messages.map_or(f64::INFINITY, |limit| limit.get() as f64);
    (after - before).floor().min(limit) * f64::from(workload.producers)
}

/// Why a run may say more about the generator than about the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunWarning {
    GeneratorBound,
    MissedSchedule,
}

impl RunWarning {
    pub const ALL: [Self; 2] = [Self::GeneratorBound, Self::MissedSchedule];

    pub fn sign(self) -> &'static str {
        match self {
            Self::GeneratorBound => "*",
            Self::MissedSchedule => "†",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::GeneratorBound => "generator-bound",
            Self::MissedSchedule => "missed schedule",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::GeneratorBound => "a thread of the generator was busy for 90 % of a run, so the broker may be faster",
            Self::MissedSchedule => {
                "over 1 % of a run's messages left over 1 ms late, or 5 % did not leave; delays count as latency"
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::standard_workload::parse;
    use super::*;

    /// The mark of a run of one second and 1,000 messages.
    fn mark(flags: &str, busy_ms: u64, late_messages: u64) -> Option<RunWarning> {
        let mut report = Report { duration: Duration::from_secs(1), ..Report::default() };
        report.load.sent = 1000;
        report.load.received = 1000;
        report.load.busy_ns = busy_ms * 1_000_000;
        report.total.send_delay.record(1_000, 1000 - late_messages);
        report.total.send_delay.record(2_000_000, late_messages);
        Run::of(&parse(flags), &report).unwrap().0.mark
    }

    #[test]
    fn a_generator_that_hardly_waits_is_the_bottleneck() {
        assert_eq!([mark("", 500, 0), mark("", 950, 0)], [None, Some(RunWarning::GeneratorBound)]);
    }

    #[test]
    fn at_a_fixed_rate_spinning_is_no_fault_but_lateness_is() {
        assert_eq!([mark("-r 1000", 1000, 5), mark("-r 1000", 1000, 20)], [None, Some(RunWarning::MissedSchedule)]);
    }

    #[test]
    fn messages_that_never_left_missed_the_schedule() {
        for flags in ["-r 2000", "-r 1000 -x 2", "-vr 1000:0.5 -vr 3000:0.5"] {
            assert_eq!(mark(flags, 1000, 0), Some(RunWarning::MissedSchedule), "{flags}");
        }
        assert_eq!(mark("-vr 2000:0.5 -vr 0:0.5", 1000, 0), None);
    }

    #[test]
    fn a_redelivery_fails_a_run_that_gives_no_reason_for_it() {
        let mut report = Report { duration: Duration::from_secs(1), ..Report::default() };
        report.load.received = 10;
        report.total.redelivered = 1;
        assert_eq!(
            ["", "--nack"].map(|flags| Run::of(&parse(flags), &report).err()),
            [Some("1 redelivered".into()), None]
        );
    }

    #[test]
    fn a_run_with_a_count_needs_half_a_second() {
        let is_too_short = |(flags, milliseconds)| {
            let mut report = Report { duration: Duration::from_millis(milliseconds), ..Report::default() };
            report.load.received = 10;
            Run::of(&parse(flags), &report).unwrap().0.is_too_short
        };
        let runs = [("-C 10", 10), ("-D 10", 490), ("-C 10", 500), ("-z 0.2", 200)];
        assert_eq!(runs.map(is_too_short), [true, true, false, false]);
    }

    #[test]
    fn delivery_mode_two_is_persistent_on_a_durable_queue() {
        let is_persistent = |flags: &str| Series::new("a", flags.into()).is_persistent_on_classic_queues();
        let flags = ["-mp deliveryMode=2 --durable", "-mp deliveryMode=2", "-mp deliveryMode=1 --durable"];
        assert_eq!(flags.map(is_persistent), [true, false, false]);
    }
}
