//! The syntax of `rabbitmq.conf`: `key = value`, `# comments`, `'quoted values'` and `$(VARIABLES)`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Environment;

/// One `key = value` setting, from a file or from an environment variable.
#[derive(Debug)]
pub struct SettingLine {
    /// Where the setting was given, such as `rabbitmq.conf:12`.
    pub place: String,
    pub key: String,
    pub value: String,
    /// A warning that the value may not be what its writer meant, although RabbitMQ reads it in the same way.
    pub warning: Option<&'static str>,
}

impl SettingLine {
    pub fn new(place: &str, key: &str, value: &str) -> Self {
        Self { place: place.into(), key: key.into(), value: value.into(), warning: None }
    }

    /// The words of the key. A dot with a backslash before it is a part of its word.
    pub fn words(&self) -> Vec<String> {
        self.key.replace("\\.", "\0").split('.').map(|word| word.replace('\0', ".")).collect()
    }
}

/// The file itself, or a directory's files with this extension, in the order of their names.
pub fn files_at(path: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension)));
    files.sort();
    Ok(files)
}

pub fn read(path: &Path, environment: &Environment) -> Result<Vec<SettingLine>, String> {
    let unreadable = |path: &Path, error| format!("cannot read {}: {error}", path.display());
    let mut lines = Vec::new();
    for file in files_at(path, "conf").map_err(|error| unreadable(path, error))? {
        let text = fs::read_to_string(&file).map_err(|error| unreadable(&file, error))?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1..) {
            if !line.is_empty() && !line.starts_with('#') {
                let place = format!("{}:{number}", file.display());
                let (key, value) = parse(line, environment).map_err(|cause| format!("{place}: {cause}"))?;
                lines.push(SettingLine { place, key: key.into(), value, warning: warning(line) });
            }
        }
    }
    Ok(lines)
}

fn parse<'a>(line: &'a str, environment: &Environment) -> Result<(&'a str, String), String> {
    if line.split_whitespace().next() == Some("include") {
        return Err("there is no `include`; give --config once for each file or directory".into());
    }
    let is_key = |key: &str| {
        key.split('.').all(|word| !word.is_empty())
            && key.chars().all(|it| it.is_ascii_alphanumeric() || "_-.\\".contains(it))
    };
    let parts = line.split_once('=').map(|(key, rest)| (key.trim_end(), rest.trim_start()));
    let (key, rest) = parts.filter(|(key, _)| is_key(key)).ok_or("expected `key = value`, or a comment after #")?;
    let value = match rest.strip_prefix('\'') {
        None => rest.split_once('#').map_or(rest, |(value, _)| value).trim_end(),
        Some(quoted) => match quoted.split_once('\'').map(|(value, after)| (value, after.trim_start())) {
            Some((value, after)) if after.is_empty() || after.starts_with('#') => value,
            _ => return Err("a value that starts with ' must end with the next one".into()),
        },
    };
    if rest.is_empty() || rest.starts_with('#') {
        return Err("the value is missing".into());
    }
    Ok((key, expand(value, environment).ok_or("the value has a $(VARIABLE) that is not set in the environment")?))
}

fn warning(line: &str) -> Option<&'static str> {
    let rest = line.split_once('=')?.1.trim_start();
    match rest.chars().next()? {
        '\'' => None,
        '"' => Some("the double quotes are a part of the value; single ones are not"),
        _ if rest.split_once('#')?.0.ends_with(char::is_whitespace) => None,
        _ => Some("the value ends at its #, unless it is in single quotes"),
    }
}

fn expand(mut rest: &str, environment: &Environment) -> Option<String> {
    let mut value = String::new();
    while let Some((before, name, after)) =
        rest.split_once("$(").and_then(|(before, it)| it.split_once(')').map(|(name, after)| (before, name, after)))
    {
        value.extend([before, environment.get(name.trim())?]);
        rest = after;
    }
    Some(value + rest)
}
