//! The command line: runs one workload or a comparison, and exits 1 unless all went well.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::{CommandFactory, Parser, Subcommand};
use manual::Reference;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use springhare_loadgen::{Broker, Comparison, Error, Workload, run};

/// Puts an AMQP 0-9-1 broker under load, measures it, and checks that it loses, doubles and reorders nothing.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    subcommand: Option<CliCommand>,
    /// The broker, with percent-encoded credentials and vhost
    #[arg(long, default_value = "amqp://guest:guest@127.0.0.1:5672")]
    uri: String,
    #[command(flatten)]
    workload: Workload,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run the standard workloads against several brokers in turns, and write a report
    Compare(Comparison),
    #[command(flatten)]
    Reference(Reference),
}

fn main() -> ExitCode {
    let problems = perform(&Arguments::parse()).unwrap_or_else(|error| vec![error.to_string()]);
    for problem in &problems {
        eprintln!("error: {problem}");
    }
    if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn perform(arguments: &Arguments) -> Result<Vec<String>, Error> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // In this order, the first signal only raises the flag and the second one exits.
        flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(&stop))?;
        flag::register(signal, Arc::clone(&stop))?;
    }
    match &arguments.subcommand {
        Some(CliCommand::Compare(comparison)) => return comparison.run(&stop, &mut io::stderr(), &mut io::stdout()),
        Some(CliCommand::Reference(reference)) => {
            return Ok(reference.write(Arguments::command()).map(|()| Vec::new())?);
        }
        None => {}
    }
    // The URI is not parsed by clap, whose error would repeat the password.
    let broker: Broker = arguments.uri.parse()?;
    // The exit status still gives the verdict when nobody reads the output any more.
    let report = run(&broker, &arguments.workload, &stop, |interval| _ = writeln!(io::stdout(), "{interval}"))?;
    _ = write!(io::stdout(), "\n{report}");
    Ok(report.problems())
}
