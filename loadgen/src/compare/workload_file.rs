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

/// The definitions, each with the number of its first line. As in a shell, a backslash at the end of a line joins the
/// next line to it, and adds no space.
fn definitions(text: &str) -> Vec<(usize, String)> {
    let mut definitions: Vec<(usize, String)> = Vec::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r']).map(str::trim_end)) {
        match definitions.last_mut() {
            Some((_, open)) if is_continued(open) => {
                open.pop();
                open.push_str(line);
            }
            _ if line.is_empty() || line.trim_start().starts_with('#') => {}
            _ => definitions.push((number, line.into())),
        }
    }
    definitions
}

/// Whether a definition ends in a backslash that is neither escaped nor in a comment.
fn is_continued(definition: &str) -> bool {
    let flags = definition.split_once('=').map_or(definition, |(_, flags)| flags);
    flags.ends_with('\\') && shlex::split(&flags.replace(char::is_whitespace, " ")).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backslash_joins_lines_as_in_a_shell() {
        assert_eq!(definitions("a = -s 10\\\n00 \\\n -a\n"), [(1, "a = -s 1000  -a".into())]);
        for first in [r"a = -a # C:\", r"a = -k \\"] {
            assert_eq!(definitions(&format!("{first}\nb = -a")), [(1, first.into()), (2, "b = -a".into())]);
        }
    }
}
