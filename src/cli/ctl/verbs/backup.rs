//! `springhare ctl backup`: downloads a backup of the running broker or cluster, and checks each record as it arrives.

use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use serde_json::json;

use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::backup::{self, BackupReader, BackupSummary};
use crate::cli::backup_file::BackupFile;
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

pub const VERBS: &[Verb] = &[Verb {
    usage: "backup <file>",
    about: "Write all definitions and messages to a new file, or with \"-\" to the standard output",
    banner: "",
    action: Run(write),
}];

fn write(call: &VerbCall<'_>) -> VerbResult {
    let path = call.word("file");
    let cannot_write = |error| CtlFailure::new(Exit::BadData, format!("Could not write to file {path}: {error}"));
    let mut file = BackupFile::create(Path::new(path)).map_err(cannot_write)?;
    let is_stdout = file.is_stdout();
    call.announce(if is_stdout { "" } else { "Backing up definitions and messages to \"{file}\" ..." })?;

    let mut copy = Tee { input: call.download("backup")?, output: &mut file, write_error: None };
    let summary = summarise(&mut copy).map_err(|error| match copy.write_error {
        Some(error) => cannot_write(error),
        None => CtlFailure::new(Exit::Unavailable, format!("Could not receive the backup: {error}")),
    })?;
    file.finish().map_err(cannot_write)?;

    if !summary.missing.is_empty() {
        let text = format!("The backup has been written and can be restored, but it is not complete.\n{summary}");
        return Err(CtlFailure::new(Exit::Unavailable, text));
    }
    if is_stdout {
        // The backup is complete even if the summary cannot be printed.
        let _ = writeln!(io::stderr(), "{summary}");
        return Ok(Report::Nothing);
    }
    Ok(Report::Either { text: summary.to_string(), json: json!({"result": "ok", "backup": summary}) })
}

fn summarise(input: impl Read) -> Result<BackupSummary, backup::BackupError> {
    let mut reader = BackupReader::open(BufReader::new(input))?;
    let mut summary = BackupSummary::default();
    while let Some(record) = reader.next_record()? {
        summary.add(&record)?;
    }
    Ok(summary)
}

/// A reader that also writes everything that it reads to `output`.
struct Tee<R, W> {
    input: R,
    output: W,
    /// Kept so that the caller can tell a failure of `output` from a failure of `input`.
    write_error: Option<io::Error>,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.write_error = self.output.write_all(&buffer[..length]).err();
        self.write_error.as_ref().map_or(Ok(length), |error| Err(error.kind().into()))
    }
}
