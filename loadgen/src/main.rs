//! The command line: runs one workload or a comparison, and exits with 1 after a failure and 2 for a wrong flag.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use manual::Reference;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use springhare_loadgen::{
    Broker, Comparison, CsvFile, Error, PrometheusOptions, RecoveryInterval, TlsOptions, Workload, check,
    perftest_flags, redact_credentials, run,
};

/// The exit code for a wrong flag. clap uses the same.
const USAGE_EXIT_CODE: u8 = 2;

/// Puts a message broker under load, measures it, and checks that it loses, doubles and reorders nothing.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, after_help = perftest_flags::help())]
struct Arguments {
    #[command(subcommand)]
    subcommand: Option<CliCommand>,
    /// The broker as amqp:// or amqps://, for AMQP 1.0 as amqp10:// or amqp10s://, as mqtt://, mqtts://, stomp:// or
    /// stomps://, or for the stream protocol as rabbitmq-stream:// or rabbitmq-stream+tls://, with percent-encoded
    /// credentials and vhost; also -h URI
    #[arg(long, default_value = "amqp://guest:guest@127.0.0.1:5672")]
    uri: String,
    /// The nodes of a cluster, separated by commas; a client that loses its connection goes to the next
    #[arg(short = 'H', long, conflicts_with = "uri")]
    uris: Option<String>,
    /// Reconnect, with this pause before each attempt; a range such as 1-3 gives a random one [default with --uris: 5]
    #[arg(long, value_name = "SECONDS")]
    connection_recovery_interval: Option<RecoveryInterval>,
    /// Fail at a lost connection even with --uris
    #[arg(long, conflicts_with = "connection_recovery_interval")]
    disable_connection_recovery: bool,
    #[command(flatten)]
    workload: Workload,
    /// Write each second's figures to this file, as CSV with PerfTest's columns
    #[arg(short, long, value_name = "FILE")]
    output_file: Option<PathBuf>,
    /// The run's name in the summary and in the CSV file [default in the file: from the time]
    #[arg(short = 'd', long)]
    id: Option<String>,
    #[command(flatten, next_help_heading = "TLS")]
    tls: TlsOptions,
    #[command(flatten, next_help_heading = "Prometheus")]
    prometheus: PrometheusOptions,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run the standard workloads or your own against several brokers in turns, and write a report
    Compare(Box<Comparison>),
    #[command(flatten)]
    Reference(Reference),
}

fn main() -> ExitCode {
    let arguments = match parse_arguments() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() && error.to_string().contains("://") => {
            eprint!("{}", redact_credentials(&error.to_string()));
            return USAGE_EXIT_CODE.into();
        }
        Err(error) => error.exit(),
    };
    let (problems, exit_code) = match perform(&arguments) {
        Ok(problems) if problems.is_empty() => return ExitCode::SUCCESS,
        Ok(problems) => (problems, ExitCode::FAILURE),
        Err(error) if error.is_usage() => (vec![error.to_string()], USAGE_EXIT_CODE.into()),
        Err(error) => (vec![error.to_string()], ExitCode::FAILURE),
    };
    for problem in &problems {
        eprintln!("error: {problem}");
    }
    exit_code
}

fn parse_arguments() -> Result<Arguments, clap::Error> {
    match perftest_flags::expand(std::env::args_os()) {
        Ok(words) => Arguments::try_parse_from(words),
        Err(message) => Err(Arguments::command().error(ErrorKind::UnknownArgument, message)),
    }
}

fn perform(arguments: &Arguments) -> Result<Vec<String>, Error> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // In this order, the first signal only raises the flag and the second one exits.
        flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(&stop))?;
        flag::register(signal, Arc::clone(&stop))?;
    }
    match &arguments.subcommand {
        Some(CliCommand::Compare(comparison)) => comparison.run(&stop, &mut io::stderr(), &mut io::stdout()),
        Some(CliCommand::Reference(reference)) => Ok(reference.write(Arguments::command()).map(|()| Vec::new())?),
        None => run_workload(arguments, &stop),
    }
}

fn run_workload(arguments: &Arguments, stop: &AtomicBool) -> Result<Vec<String>, Error> {
    let Arguments { uri, uris, workload, tls, id, .. } = arguments;
    if arguments.disable_connection_recovery && uris.is_none() {
        return Err(Error::Usage("--disable-connection-recovery needs --uris"));
    }
    // The URIs are not parsed by clap, whose error would repeat the password.
    let mut broker = match uris {
        Some(uris) => Broker::new(uris.split(','), tls)?,
        None => Broker::new([uri.as_str()], tls)?,
    };
    let recovers_by_default = uris.is_some() && !arguments.disable_connection_recovery;
    broker.recovery =
        arguments.connection_recovery_interval.or(recovers_by_default.then_some(RecoveryInterval::DEFAULT));
    tls.check_use(broker.uses_tls())?;
    check(&broker, workload)?;
    let mut prometheus = arguments.prometheus.serve(&mut io::stderr())?;
    // The file is created last, so that a wrong flag does not overwrite an earlier run's figures.
    let default_id = format!("test-{}", humantime::format_rfc3339_seconds(SystemTime::now()));
    let csv =
        arguments.output_file.as_ref().map(|path| CsvFile::create(path, id.as_ref().unwrap_or(&default_id), workload));
    let mut csv = csv.transpose()?;

    let report = run(&broker, workload, stop, |interval| {
        if !interval.is_partial {
            // The exit status still gives the verdict when nobody reads the output any more.
            _ = writeln!(io::stdout(), "{interval}");
        }
        if let Some(csv) = &mut csv {
            csv.add(interval);
        }
        if let Some(prometheus) = &mut prometheus {
            prometheus.update(interval);
        }
    })?;
    let title = id.as_ref().map(|id| format!("{id}\n")).unwrap_or_default();
    _ = write!(io::stdout(), "\n{title}{report}");
    let mut problems = report.problems();
    if let Some(Err(error)) = csv.map(CsvFile::finish) {
        problems.push(error.to_string());
    }
    Ok(problems)
}
