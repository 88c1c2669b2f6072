//! The `compare` command: its flags, and its steps from connecting to the brokers to writing the reports.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use clap::Args;
use clap::builder::PossibleValuesParser;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::compared_broker::ComparedBroker;
use super::compared_workload::ComparedWorkload;
use super::results::{Machine, Results, Settings};
use super::runner::Runner;
use super::standard_workload::{self, Goal, SWEEP_RATES};
use super::{chart, csv_report, hgrm, page, plots, summary, tables, workload_file};
use crate::workload::{seconds, seconds_or_zero};
use crate::{Error, PrometheusOptions, TlsOptions};

const UNFIT_FOR_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Comparison {
    /// The brokers; ratios show the first against each of the others. A cluster's URIs are separated by commas
    #[arg(value_name = "NAME=URI", required = true)]
    brokers: Vec<String>,
    /// Where the reports go
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// These standard workloads, separated by commas [default: all for the protocol, unless you give your own]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(standard_workload::names()))]
    workloads: Vec<String>,
    /// A workload of your own, in the generator's flags, such as 'orders=-x 4 -s 2000 -c 100'; may be repeated
    #[arg(long = "workload", value_name = "NAME=FLAGS")]
    own_workloads: Vec<String>,
    /// A file with a line NAME = FLAGS for each workload; may be repeated
    #[arg(long = "workload-file", value_name = "FILE")]
    workload_files: Vec<PathBuf>,
    /// The generator's flags for one workload, which is named "custom"
    #[arg(last = true, value_name = "FLAGS")]
    custom_flags: Vec<String>,
    /// How long each run is measured
    #[arg(short = 'z', long, value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    time: Duration,
    /// Load before each run's measured time [default: a third of --time]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_or_zero)]
    warm_up: Option<Duration>,
    /// Runs for each workload and broker
    #[arg(long, value_name = "N", default_value = "3")]
    repeats: NonZeroU16,
    /// The confidence of each ratio's interval
    #[arg(long = "confidence", value_name = "PERCENT", default_value = "99", value_parser = confidence)]
    confidence_percent: f64,
    /// The generator's threads [default: half of the cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// A line for the report, such as how the brokers were started; may be repeated
    #[arg(long = "note", value_name = "TEXT")]
    notes: Vec<String>,
    #[command(flatten, next_help_heading = "TLS")]
    tls: TlsOptions,
    #[command(flatten, next_help_heading = "Prometheus")]
    prometheus: PrometheusOptions,
}

impl Comparison {
    /// Returns what went wrong in the runs. If `stop` is set, the reports hold those that were complete by then.
    pub fn run(
        &self,
        stop: &AtomicBool,
        progress: &mut dyn Write,
        output: &mut dyn Write,
    ) -> Result<Vec<String>, Error> {
        if self.brokers.len() > chart::COLOURS {
            return Err(Error::Usage("a report has room for six brokers"));
        }
        let settings = self.settings();
        let own = self.own_workloads(&settings)?;
        let brokers = ComparedBroker::connect_all(&self.brokers, &self.tls)?;
        let chosen = self.choose_workloads(own, &brokers)?;
        self.tls.check_use(brokers.iter().any(|compared| compared.broker.uses_tls()))?;
        for (workload, compared) in chosen.iter().flat_map(|workload| brokers.iter().map(move |it| (workload, it))) {
            let flags = standard_workload::parse(&workload.flags(None, compared, &settings));
            let refusal = |error| Error::Input(format!("the workload {} on {}: {error}", workload.name, compared.name));
            compared.broker.protocol.check(&flags).map_err(refusal)?;
        }
        let prometheus = self.prometheus.serve(progress)?;
        // The directory is tested before the runs, so that no run is wasted if it cannot be written.
        fs::create_dir_all(&self.out).map_err(|source| Error::Write { path: self.out.clone(), source })?;
        let probe = self.out.join(".probe");
        fs::write(&probe, "")
            .and_then(|()| fs::remove_file(probe))
            .map_err(|source| Error::Write { path: self.out.clone(), source })?;

        let machine = Machine::this()?;
        let workloads = Runner { brokers: &brokers, settings: &settings, stop, progress, prometheus }.run_all(&chosen);
        let summary = summary::summarize(&workloads, settings.confidence_percent);
        let results = Results { interrupted: stop.load(Relaxed), machine, settings, brokers, summary, workloads };

        _ = writeln!(output, "\n{}", tables::as_text(&results));
        self.write_files(&results)?;
        _ = writeln!(output, "The report is {}", self.out.join("report.html").display());
        Ok(results.problems())
    }

    fn own_workloads(&self, settings: &Settings) -> Result<Vec<ComparedWorkload>, Error> {
        let mut own = Vec::new();
        for path in &self.workload_files {
            own.extend(workload_file::read(path, settings)?);
        }
        let mut definitions = self.own_workloads.clone();
        if !self.custom_flags.is_empty() {
            let flags = shlex::try_join(self.custom_flags.iter().map(String::as_str)).map_err(io::Error::other)?;
            definitions.push(format!("custom={flags}"));
        }
        for (number, definition) in (1..).zip(&definitions) {
            let workload = ComparedWorkload::own(definition, settings);
            own.push(workload.map_err(|problem| Error::Input(format!("your workload {number}: {problem}")))?);
        }
        Ok(own)
    }

    /// The standard workloads that were asked for, and then the user's own.
    fn choose_workloads(
        &self,
        own: Vec<ComparedWorkload>,
        brokers: &[ComparedBroker],
    ) -> Result<Vec<ComparedWorkload>, Error> {
        let takes_all = self.workloads.is_empty() && own.is_empty();
        let mut chosen = Vec::new();
        for standard in &standard_workload::ALL {
            let is_named = self.workloads.iter().any(|name| name == standard.name);
            match brokers.iter().find(|broker| !standard.suits(broker)) {
                None if takes_all || is_named => chosen.push(ComparedWorkload::standard(standard)),
                Some(broker) if is_named => {
                    let (workload, ComparedBroker { name, protocol, .. }) = (standard.name, broker);
                    return Err(Error::Input(format!(
                        "the workload {workload} is not for {protocol}, which {name} speaks"
                    )));
                }
                _ => {}
            }
        }
        chosen.extend(own);
        if chosen.is_empty() {
            return Err(Error::Usage("no standard workload is for all of these protocols, so give your own"));
        }
        let mut names = HashSet::new();
        for workload in &chosen {
            if workload.goal == Goal::Sweep {
                names.extend(SWEEP_RATES.map(|rate| format!("{}-{rate}", workload.name)));
            }
            if !names.insert(workload.name.clone()) {
                return Err(Error::Input(format!("two workloads are named {}", workload.name)));
            }
        }
        Ok(chosen)
    }

    fn settings(&self) -> Settings {
        Settings {
            generator: concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION")),
            is_debug_build: cfg!(debug_assertions),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            time_s: self.time.as_secs_f64(),
            warm_up_s: self.warm_up.unwrap_or(Duration::from_millis((self.time / 3).as_millis() as u64)).as_secs_f64(),
            repeats: self.repeats.get(),
            confidence_percent: self.confidence_percent,
            label: format!("compare-{:08x}", fastrand::u32(..)),
            threads: self.threads,
            notes: self.notes.clone(),
        }
    }

    fn write_files(&self, results: &Results) -> Result<(), Error> {
        let write = |name: &str, text: String| {
            let path = self.out.join(name);
            fs::write(&path, text).map_err(|source| Error::Write { path, source })
        };
        write("report.html", page::render(results).into_string())?;
        write("results.json", serde_json::to_string_pretty(results).map_err(io::Error::from)? + "\n")?;
        write("results.csv", csv_report::render(results).map_err(io::Error::from)?)?;
        for case in &results.workloads {
            // Without dots, it is clear where the workload's name ends and the broker's begins.
            let workload = utf8_percent_encode(&case.name, UNFIT_FOR_FILE_NAMES).to_string().replace('.', "%2E");
            for (_, series) in case.measured() {
                let broker = utf8_percent_encode(&series.broker, UNFIT_FOR_FILE_NAMES);
                write(&format!("{workload}.{broker}.hgrm"), hgrm::render(&series.latency))?;
            }
            if case.name == standard_workload::LATENCY {
                write("latency.svg", plots::percentiles(case).into_string() + "\n")?;
            }
        }
        Ok(())
    }
}

fn confidence(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|percent| (80.0..=99.9999).contains(percent)).ok_or("expected a number from 80 to 99.9999")
}
