//! The verbs, and how a failure reaches the user: as one line, with a non-zero exit.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use super::serve::serve;
use super::verify::Verify;
use crate::config::Sources;

/// An AMQP 0-9-1 message broker that takes RabbitMQ's place.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct CommandLine {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Subcommand)]
enum Verb {
    /// Run the broker (the default)
    Serve(Sources),
    /// Check a data directory that no broker is using
    Verify(Verify),
}

pub fn main() -> ExitCode {
    let CommandLine { verb, sources } = CommandLine::parse();
    let result = match verb.unwrap_or(Verb::Serve(sources)) {
        Verb::Serve(sources) => serve(&sources),
        Verb::Verify(verify) => verify.run(),
    };
    result.map_or_else(
        |error| {
            eprintln!("springhare: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
