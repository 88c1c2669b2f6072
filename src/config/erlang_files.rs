//! RabbitMQ's files that hold Erlang terms. They are read only as far as it takes to see whether they hold settings.

use std::io::ErrorKind;
use std::path::Path;

use fancy_regex::Regex;

/// The text of a file without its byte order mark, or `None` if there is no such file.
pub fn read_if_present(path: &Path) -> Result<Option<String>, String> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

/// The text of a file on one line, without its comments and without the white space around its punctuation.
pub fn read_term(path: &Path) -> Result<Option<String>, String> {
    let Some(text) = read_if_present(path)? else { return Ok(None) };
    let code = text.split(['\r', '\n']).map(|line| line.split_once('%').map_or(line, |(code, _)| code));
    let is_in_name = |it: char| it.is_alphanumeric() || it == '_';
    let mut term = String::new();
    for word in code.flat_map(str::split_whitespace) {
        if term.ends_with(is_in_name) && word.starts_with(is_in_name) {
            term.push(' ');
        }
        term.push_str(word);
    }
    Ok(Some(term))
}

/// Fails if `advanced.config` or `rabbitmq.config` holds a setting. Any of them may be one that protects the broker.
pub fn refuse_settings(path: &Path) -> Result<(), String> {
    let without_settings = Regex::new(r"^(\[(\{\w+,\[\]\},?)*\]\.)?$").expect("the pattern is valid");
    match read_term(path)? {
        Some(term) if !without_settings.is_match(&term).unwrap_or(false) => Err(format!(
            "{}: cannot be honoured: springhare does not read Erlang terms; give these settings in rabbitmq.conf's \
             format, and remove the file",
            path.display()
        )),
        _ => Ok(()),
    }
}
