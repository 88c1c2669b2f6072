//! The file of `--workload-file`: a line `NAME = FLAGS` for each workload.

use std::fs;
use std::path::Path;

use super::compared_workload::ComparedWorkload;
use super::results::Settings;
use crate::Error;

pub fn read(path: &Path, settings: &Settings) -> Result<Vec<ComparedWorkload>, Error> {
    let invalid = |problem: String| Error::Input(format!("{}: {problem}", path.display()));
    let bytes = fs::read(path).map_err(|error| invalid(error.to_string()))?;
    // This follows a byte order mark, also one of UTF-16.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(invalid("the file is not UTF-8; save it in that encoding".into()));
    }
    let parse = |(number, definition): (usize, String)| {
        ComparedWorkload::own(&definition, settings).map_err(|problem| invalid(format!("line {number}: {problem}")))
    };
    let workloads: Vec<_> = definitions(&text).into_iter().map(parse).collect::<Result<_, _>>()?;
    if workloads.is_empty() { Err(invalid("the file holds no workload".into())) } else { Ok(workloads) }
}

/// The definitions, each with the number of its first line. A backslash at the end of a line continues it.
fn definitions(text: &str) -> Vec<(usize, String)> {
    let mut definitions: Vec<(usize, String)> = Vec::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r']).map(str::trim)) {
        match definitions.last_mut() {
            _ if line.is_empty() || line.starts_with('#') => {}
            Some((_, open)) if open.ends_with('\\') => {
                open.pop();
                *open += &format!(" {line}");
            }
            _ => definitions.push((number, line.into())),
        }
    }
    definitions
}
