//! The entry point of `ctl`: parses the arguments, runs the verb, and returns the exit code.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::json;

use super::call::VerbCall;
use super::failure::{CtlFailure, Exit};
use super::grammar::grammar;
use super::verbs;

/// A link to the binary under one of these names is `springhare ctl`.
pub const LINKED_NAMES: [&str; 4] = ["rabbitmqctl", "rabbitmq-diagnostics", "rabbitmq-queues", "rabbitmq-upgrade"];

pub fn main(name: &'static str, words: impl IntoIterator<Item = OsString>) -> ExitCode {
    let matches = match grammar(name).no_binary_name(true).try_get_matches_from(words) {
        Ok(matches) => matches,
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() { ExitCode::from(Exit::Usage as u8) } else { ExitCode::SUCCESS };
        }
    };
    let (name, arguments) = matches.subcommand().expect("the grammar requires a verb");
    let verb = verbs::all().find(|verb| verb.name() == name).expect("the grammar is made of the verbs");
    let call = VerbCall::new(arguments);
    let Err(CtlFailure { exit, text }) = verb.run(&call).and_then(|report| report.print(&call)) else {
        return ExitCode::SUCCESS;
    };
    _ = if call.wants_json() {
        writeln!(io::stderr(), "{}", json!({"result": "error", "message": text}))
    } else {
        writeln!(io::stderr(), "Error:\n{text}")
    };
    ExitCode::from(exit as u8)
}
