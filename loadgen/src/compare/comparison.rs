//! The `compare` command: its flags, and its steps from connecting to the brokers to writing the reports.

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
use super::results::{Machine, Results, Settings};
use super::runner::Runner;
use super::standard_workload::{self, StandardWorkload};
use super::{chart, hgrm, page, plots, tables};
use crate::Error;
use crate::workload::{seconds, seconds_or_zero};

const UNFIT_FOR_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Comparison {
    /// The brokers; ratios show the first against each of the others
    #[arg(value_name = "NAME=URI", required = true)]
    brokers: Vec<String>,
    /// Where the reports go
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Only these, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(standard_workload::names()))]
    workloads: Vec<String>,
    /// How long each run is measured
    #[arg(short = 'z', long, value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    time: Duration,
    /// Load before each run's measured time [default: a third of --time]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_or_zero)]
    warm_up: Option<Duration>,
    /// Runs for each workload and broker
    #[arg(long, value_name = "N", default_value = "3")]
    repeats: NonZeroU16,
    /// The generator's threads [default: half of the cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// A line for the report, such as how the brokers were started; may be repeated
    #[arg(long = "note", value_name = "TEXT")]
    notes: Vec<String>,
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
        let brokers = ComparedBroker::connect_all(&self.brokers)?;
        // The directory is tested before the runs, so that no run is wasted if it cannot be written.
        fs::create_dir_all(&self.out).map_err(|source| Error::Write { path: self.out.clone(), source })?;
        let probe = self.out.join(".probe");
        fs::write(&probe, "")
            .and_then(|()| fs::remove_file(probe))
            .map_err(|source| Error::Write { path: self.out.clone(), source })?;

        let machine = Machine::this()?;
        let settings = self.settings();
        let is_chosen = |standard: &&StandardWorkload| {
            self.workloads.is_empty() || self.workloads.iter().any(|name| name == standard.name)
        };
        let chosen: Vec<_> = standard_workload::ALL.iter().filter(is_chosen).collect();
        let workloads = Runner { brokers: &brokers, settings: &settings, stop, progress }.run_all(&chosen);
        let results = Results { interrupted: stop.load(Relaxed), machine, settings, brokers, workloads };

        _ = writeln!(output, "\n{}", tables::as_text(&results));
        self.write_files(&results)?;
        _ = writeln!(output, "The report is {}", self.out.join("report.html").display());
        Ok(results.problems())
    }

    fn settings(&self) -> Settings {
        Settings {
            generator: concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION")),
            is_debug_build: cfg!(debug_assertions),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            time_s: self.time.as_secs_f64(),
            warm_up_s: self.warm_up.unwrap_or(Duration::from_millis((self.time / 3).as_millis() as u64)).as_secs_f64(),
            repeats: self.repeats.get(),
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
        for case in &results.workloads {
            for (_, series) in case.measured() {
                let broker = utf8_percent_encode(&series.broker, UNFIT_FOR_FILE_NAMES);
                write(&format!("{}.{broker}.hgrm", case.name), hgrm::render(&series.latency))?;
            }
            if case.name == standard_workload::LATENCY {
                write("latency.svg", plots::percentiles(case).into_string() + "\n")?;
            }
        }
        Ok(())
    }
}
