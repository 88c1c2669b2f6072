//! Definitions, to and from a file or a pipe.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use serde_json::json;
use ureq::http::Method;

use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::cell::{plain, printable};
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "export_definitions <file> --format",
        about: "Write all definitions to a file, or with \"-\" to the standard output",
        banner: "",
        action: Run(export),
    },
    Verb {
        usage: "import_definitions [file] --format",
        about: "Add the definitions from a file or the standard input",
        banner: "",
        action: Run(import),
    },
];

fn export(call: &VerbCall<'_>) -> VerbResult {
    let path = call.word("file");
    if path == "-" {
        return Ok(Report::Document(call.get("definitions")?.to_string()));
    }
    call.announce("Exporting definitions in JSON to a file at \"{file}\" ...")?;
    let definitions = call.get("definitions")?.to_string();
    // Definitions contain password hashes, so only its owner may read a new file.
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(definitions.as_bytes()))
        .map_err(|error| CtlFailure::new(Exit::BadData, format!("Could not write to file {path}: {error}")))?;
    Ok(Report::Done)
}

fn import(call: &VerbCall<'_>) -> VerbResult {
    let path = call.optional("file").filter(|&path| path != "-");
    let source = if path.is_some() { "a file at \"{file}\"" } else { "standard input" };
    call.announce(&format!("Importing definitions in JSON from {source} ..."))?;
    let bad = |error: &dyn std::error::Error| {
        CtlFailure::new(Exit::BadData, format!("Could not read JSON from {}: {error}", path.unwrap_or(source)))
    };
    let text = path.map_or_else(|| io::read_to_string(io::stdin()), fs::read_to_string).map_err(|error| bad(&error))?;
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str::<serde_json::Value>(text).map_err(|error| bad(&error))?;

    let answer = call.ask(Method::POST, "definitions", None, text.as_bytes())?.accept()?;
    let left_out = answer["left_out"].as_array().cloned().unwrap_or_default();
    let lines = left_out.iter().map(|item| format!("Left out: {}", printable(&plain(item))));
    let success = (!call.is_quiet()).then(|| "Successfully imported the definitions.".to_owned());
    let text = Vec::from_iter(success.into_iter().chain(lines)).join("\n");
    Ok(Report::Either { text, json: json!({"node": call.node()?, "result": "ok", "left_out": left_out}) })
}
