//! Parses the command line and runs its verb. A failure is printed as one line, with a non-zero exit code.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::Resettable;
use clap::{Command, CommandFactory, Parser, Subcommand};
use manual::Reference;

use super::ctl;
use super::dump::Dump;
use super::recover::Recover;
use super::restore::Restore;
use super::serve::serve;
use super::verify::Verify;
use crate::config::{ConfigSources, Environment};

/// An AMQP message broker that takes RabbitMQ's place.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct CommandLine {
    #[command(subcommand)]
    verb: Option<TopLevelVerb>,
    #[command(flatten)]
    sources: ConfigSources,
}

#[derive(Subcommand)]
enum TopLevelVerb {
    /// Run the broker (the default)
    Serve(ConfigSources),
    /// Operate a running broker, with the verbs of rabbitmqctl
    #[command(disable_help_flag = true)]
    Ctl {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
    /// Check a data directory that no broker is using
    Verify(Verify),
    /// Write the definitions and messages of a data directory that no broker is using to a file
    Dump(Dump),
    /// Make a new data directory from what `dump` or `ctl backup` has written
    Restore(Restore),
    /// Let a stopped member go on alone, when most of its cluster is lost for good
    Recover(Recover),
    #[command(flatten)]
    Reference(Reference),
}

pub fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let program = PathBuf::from(words.next().unwrap_or_default());
    if let Some(name) = ctl::LINKED_NAMES.into_iter().find(|name| program.ends_with(name)) {
        return ctl::main(name, words);
    }
    let CommandLine { verb, sources } = CommandLine::parse();
    let result = match verb.unwrap_or(TopLevelVerb::Serve(sources)) {
        TopLevelVerb::Serve(sources) => {
            environment_of(&program).map_err(Into::into).and_then(|it| serve(&sources, &it))
        }
        TopLevelVerb::Ctl { words } => return ctl::main("springhare ctl", words),
        TopLevelVerb::Verify(verify) => verify.run(),
        TopLevelVerb::Dump(dump) => dump.run(),
        TopLevelVerb::Restore(restore) => restore.run(),
        TopLevelVerb::Recover(recover) => recover.run(),
        TopLevelVerb::Reference(reference) => reference.write(whole_grammar()).map_err(Into::into),
    };
    result.map_or_else(
        |error| {
            eprintln!("springhare: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// A link to the binary named `rabbitmq-server` runs the broker with RabbitMQ's files and defaults.
fn environment_of(program: &Path) -> Result<Environment, String> {
    let environment = Environment::from_iter(std::env::vars_os());
    if program.ends_with("rabbitmq-server") { environment.for_rabbitmq_server() } else { Ok(environment) }
}

/// The grammar for the manual page and completions. It includes the verbs of `ctl`, which parses its own arguments.
fn whole_grammar() -> Command {
    CommandLine::command().mut_subcommand("ctl", |_| ctl::grammar("ctl").bin_name(Resettable::Reset))
}
