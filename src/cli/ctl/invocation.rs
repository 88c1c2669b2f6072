//! The entry point of `ctl`: parses the arguments, runs the verb, and returns the exit code.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::ArgMatches;
use serde_json::json;

use super::call::VerbCall;
use super::failure::{CtlFailure, Exit};
use super::grammar::grammar;
use super::verbs;

/// A link to the binary under one of these names is `springhare ctl`.
pub const LINKED_NAMES: [&str; 6] = [
    "rabbitmqctl",
    verbs::PLUGINS_PROGRAM,
    "rabbitmq-diagnostics",
    "rabbitmq-queues",
    verbs::STREAMS_PROGRAM,
    "rabbitmq-upgrade",
];

pub fn main(name: &'static str, words: impl IntoIterator<Item = OsString>) -> ExitCode {
    let matches = match grammar(name).no_binary_name(true).try_get_matches_from(words) {
        Ok(matches) => matches,
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() { ExitCode::from(Exit::Usage as u8) } else { ExitCode::SUCCESS };
        }
    };
    let Err(CtlFailure { exit, text }) = run(name, &matches) else {
        return ExitCode::SUCCESS;
    };
    _ = if matches.subcommand().is_some_and(|(_, arguments)| VerbCall::new(arguments).wants_json()) {
        writeln!(io::stderr(), "{}", json!({"result": "error", "message": text}))
    } else {
        writeln!(io::stderr(), "Error:\n{text}")
    };
    ExitCode::from(exit as u8)
}

fn run(program: &str, matches: &ArgMatches) -> Result<(), CtlFailure> {
    let (name, arguments) = matches.subcommand().expect("the grammar requires a verb");
    let verb = verbs::of_program(program).into_iter().find(|verb| verb.name() == name);
    let call = VerbCall::new(arguments);
    verb.expect("the grammar is made of the verbs").run(&call)?.print(&call)
}

/// Runs a verb without arguments against the broker of `call`, and prints its output.
pub fn run_another(call: &VerbCall<'_>, verb: &str, vhost: &str) -> Result<(), CtlFailure> {
    let inherited =
        ["url", "node", "timeout"].into_iter().filter_map(|name| Some(format!("--{name}={}", call.optional(name)?)));
    let words = [verb.into(), format!("--vhost={vhost}")].into_iter().chain(inherited);
    let matches = grammar("ctl").no_binary_name(true).try_get_matches_from(words);
    run("ctl", &matches.map_err(|error| CtlFailure::new(Exit::Usage, error.to_string()))?)
}
