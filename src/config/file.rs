//! Reads files in the format of `rabbitmq.conf`, with the files that their `include` and `$(<PATH)` name.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::syntax::{ConfigParser, ConfigStatement};
use super::{Environment, substitution};

const FILE_BYTES: u64 = 4 << 20;
const DEEPEST_INCLUDE: usize = 16;
/// A file counts each time that it is included.
const MOST_FILES: usize = 1000;

/// One `key = value` setting, from a file or from an environment variable.
#[derive(Clone)]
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

    /// This line, with the file's text in place of a value of the form `$(<PATH)`. The path starts at `directory`.
    fn with_file_contents(&self, directory: &Path) -> Result<Self, String> {
        let Some(path) = self.value.strip_prefix("$(<").and_then(|rest| rest.strip_suffix(')')) else {
            return Ok(self.clone());
        };
        let path = directory.join(path.trim());
        let text = read_text(&path);
        let text = text.map_err(|error| format!("{}: {}: {}", self.place, self.key, unreadable(&path, &error)))?;
        Ok(Self { value: text.trim_end_matches(['\r', '\n']).into(), ..self.clone() })
    }
}

/// The file itself, or a directory's files with this extension, in the order of their names.
pub fn files_at(path: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = sorted_entries(path)?;
    files.retain(|file| file.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension)));
    Ok(files)
}

/// Collects the settings of configuration files, and of the files that those include.
#[derive(Default)]
pub struct ConfigFiles {
    /// The last line of each key, with the directory of its file.
    lines: IndexMap<String, (SettingLine, PathBuf), foldhash::fast::RandomState>,
    /// The file that is being read, after the files that have led to it.
    open_files: Vec<PathBuf>,
    pub files_read: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl ConfigFiles {
    /// Reads a file, or the `.conf` files of a directory.
    pub fn read(&mut self, path: &Path) -> Result<(), String> {
        let files = files_at(path, "conf").map_err(|error| unreadable(path, &error))?;
        files.iter().try_for_each(|file| self.read_file(file))
    }

    /// The last line of each key, with every `$(...)` in its value replaced.
    pub fn settings(&self, environment: &Environment) -> Result<Vec<SettingLine>, String> {
        let lines = self.lines.values().map(|(line, directory)| line.with_file_contents(directory));
        let mut lines = lines.collect::<Result<Vec<_>, _>>()?;
        substitution::expand(&mut lines, environment)?;
        if let Some(line) = lines.iter().find(|line| line.value.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(format!("{}: {}: expected UTF-8", line.place, line.key));
        }
        Ok(lines)
    }

    fn read_file(&mut self, file: &Path) -> Result<(), String> {
        // A pipe has no canonical path.
        let identity = file.canonicalize().unwrap_or_else(|_| file.into());
        if self.open_files.contains(&identity) {
            return Err(format!("{} includes itself", file.display()));
        }
        self.files_read.push(identity.clone());
        if self.open_files.len() == DEEPEST_INCLUDE || self.files_read.len() > MOST_FILES {
            return Err(format!("expected at most {MOST_FILES} files, and {DEEPEST_INCLUDE} levels of `include`"));
        }
        let text = read_text(file).map_err(|error| unreadable(file, &error))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let directory = file.parent().unwrap_or(Path::new(""));
        self.open_files.push(identity);
        let mut parser = ConfigParser::new(&text);
        while let Some((number, statement)) = parser.next_statement() {
            let place = format!("{}:{number}", file.display());
            match statement.map_err(|cause| format!("{place}: {cause}"))? {
                ConfigStatement::Setting { key, value, warning } => {
                    let line = SettingLine { warning, ..SettingLine::new(&place, key, value) };
                    self.lines.insert(key.into(), (line, directory.into()));
                }
                ConfigStatement::Include(path) => {
                    self.include(&directory.join(path), &place).map_err(|cause| format!("{place}: {cause}"))?;
                }
            }
        }
        self.open_files.pop();
        Ok(())
    }

    /// As in RabbitMQ, only the last part of the path may have a `*`, and a path that names no file is no error.
    fn include(&mut self, path: &Path, place: &str) -> Result<(), String> {
        let files = match path.file_name().and_then(OsStr::to_str).filter(|name| name.contains('*')) {
            Some(pattern) => files_matching(&path.with_file_name("."), pattern),
            None => fs::metadata(path).and_then(|_| files_at(path, "conf")),
        };
        match files {
            Ok(files) => files.iter().try_for_each(|file| self.read_file(file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.warnings.push(format!("{place}: include has no effect: {}", unreadable(path, &error)));
                Ok(())
            }
            Err(error) => Err(unreadable(path, &error)),
        }
    }
}

/// A directory's files whose names match the pattern, in the order of their names.
fn files_matching(directory: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
    let pattern = glob::Pattern::new(pattern).map_err(io::Error::other)?;
    let mut files = sorted_entries(directory.components().as_path())?;
    files.retain(|file| !file.is_dir() && file.file_name().is_some_and(|it| pattern.matches(&it.to_string_lossy())));
    Ok(files)
}

fn sorted_entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// Bytes that are not UTF-8 are replaced, because they do no harm in a comment.
fn read_text(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?.take(FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > FILE_BYTES {
        return Err(io::Error::other(format!("it is longer than {FILE_BYTES} bytes")));
    }
    if bytes.contains(&0) {
        return Err(io::Error::other("expected text in UTF-8"));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}
