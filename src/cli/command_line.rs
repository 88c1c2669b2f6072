//! The verbs, and how a failure reaches the user: as one line, with a non-zero exit.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use super::serve::Serve;
use super::verify::Verify;

/// An AMQP 0-9-1 message broker that takes RabbitMQ's place.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct CommandLine {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    serve: Serve,
}

#[derive(Subcommand)]
enum Verb {
    /// Run the broker (the default)
    Serve(Box<Serve>),
    /// Check a data directory that no broker is using
    Verify(Verify),
}

pub fn main() -> ExitCode {
    let CommandLine { verb, serve } = CommandLine::parse();
    let result = match verb.unwrap_or(Verb::Serve(serve.into())) {
        Verb::Serve(serve) => serve.run(),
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
