//! Where settings come from, and which of them wins.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::file::{ConfigFiles, SettingLine};
use super::setting::Setting;
use super::table::SETTINGS;
use super::value::{SettingError, SettingValue};
use super::{Config, Environment, erlang_files, tcp, tls, web_socket};

pub const NO_SUCH_SETTING: &str = "springhare has no such setting";

/// The configuration files and flags on the command line of `serve`.
#[derive(Debug, Default)]
pub struct ConfigSources {
    pub(super) files: Vec<PathBuf>,
    /// Each value with its row in the table.
    pub(super) flags: Vec<(usize, String)>,
}

impl ConfigSources {
    /// Returns the configuration and the warnings about it, or why the broker cannot start.
    pub fn read(&self, environment: &Environment) -> Result<(Config, Vec<String>), String> {
        let mut reading = ConfigBuilder { warnings: environment.check()?, ..ConfigBuilder::default() };
        environment.set_defaults(&mut reading.config)?;
        for line in [environment.fallbacks()?, self.lines(environment, &mut reading)?, environment.overrides()?]
            .iter()
            .flatten()
        {
            let hint = line.warning.map(|warning| format!(" ({warning})")).unwrap_or_default();
            if reading.take_line(line).map_err(|refusal| refusal + &hint)? {
                reading.config.applied.record(&line.key, &line.value);
            }
        }
        reading.rows_seen.clear();
        for (row, text) in &self.flags {
            let source = String::from_iter(SETTINGS[*row].flag.iter().flat_map(|flag| ["--", flag.name]));
            if reading.take(*row, text, "", &source)? {
                reading.config.applied.record(&source, text);
            }
        }
        reading.config.place_older_http()?;
        reading.warnings.extend(environment.complete(&mut reading.config)?);
        reading.config.complete()?;
        if reading.config.logins.has_ldap_settings() {
            self.refuse_advanced_config(environment)?;
        }
        if let Some(name) = environment.blank_password().filter(|_| reading.config.admits_others_with_guests_password())
        {
            return Err(format!("{name} is empty, which would let other hosts log in with the password `guest`"));
        }
        if reading.config.would_expose_first_user() {
            let user = &reading.config.first.user;
            return Err(format!(
                "the first user '{user}' has no password, which would let other hosts log in with the password \
                 `guest`; give default_pass or RABBITMQ_DEFAULT_PASS"
            ));
        }
        Ok((reading.config, reading.warnings))
    }

    /// LDAP queries are often kept in `advanced.config`. Without them, every user of the directory may do everything.
    fn refuse_advanced_config(&self, environment: &Environment) -> Result<(), String> {
        let from_variables = environment.config_files()?.into_iter().map(|(_, path)| path);
        let mut paths = self.files.iter().cloned().chain(from_variables);
        paths.try_for_each(|path| erlang_files::refuse_settings(&path.with_file_name("advanced.config")))
    }

    /// As in RabbitMQ, the last line for a key counts, and `KEY = none` overrules each `KEY.NAME` wherever that is.
    fn lines(&self, environment: &Environment, reading: &mut ConfigBuilder) -> Result<Vec<SettingLine>, String> {
        let mut files = ConfigFiles::default();
        for path in &self.files {
            files.read(path)?;
        }
        for (variable, path) in environment.config_files()? {
            files.read(&path).map_err(|cause| format!("{variable}: {cause}"))?;
        }
        reading.warnings.append(&mut files.warnings);
        reading.config.files.append(&mut files.files_read);
        let mut lines = files.settings(environment)?;
        // The general level comes first, so that the particular ones can differ from it.
        lines.sort_by_key(|it| {
            (!it.key.eq_ignore_ascii_case("log.default.level"), it.value.eq_ignore_ascii_case("none"))
        });
        Ok(lines)
    }
}

/// Applies settings to a configuration one by one, and collects the warnings. Its methods return whether the setting
/// has had an effect.
#[derive(Default)]
struct ConfigBuilder {
    config: Config,
    warnings: Vec<String>,
    rows_seen: Vec<usize>,
}

impl ConfigBuilder {
    fn take_line(&mut self, line: &SettingLine) -> Result<bool, String> {
        let words = line.words();
        let source = format!("{}: {}", line.place, line.key);
        self.warnings.extend(line.warning.map(|warning| format!("{source}: {warning}")));
        let given = SettingValue { text: &line.value, word: "", source: &source, is_first: false };
        if let Some(outcome) = self.config.logins.apply(&words, &given) {
            return self.note(outcome, &source);
        }
        if let Some((row, word)) = SETTINGS.iter().enumerate().find_map(|(row, it)| Some((row, it.match_key(&words)?)))
        {
            return self.take(row, &line.value, word, &source);
        }
        let config = &mut self.config;
        let outcome = apply_in_section(tcp::section(config, &words), tcp::SETTINGS, &given)
            .or_else(|| apply_in_section(web_socket::section(config, &words), web_socket::SETTINGS, &given))
            .or_else(|| apply_in_section(tls::section(config, &words), tls::SETTINGS, &given));
        self.note(outcome.unwrap_or(Err(SettingError::Unused(NO_SUCH_SETTING))), &source)
    }

    fn take(&mut self, row: usize, text: &str, word: &str, source: &str) -> Result<bool, String> {
        let given = SettingValue { text, word, source, is_first: !self.rows_seen.contains(&row) };
        self.rows_seen.push(row);
        let outcome = (SETTINGS[row].apply)(&mut self.config, &given);
        self.note(outcome, source)
    }

    fn note(&mut self, outcome: Result<(), SettingError>, source: &str) -> Result<bool, String> {
        match outcome {
            Ok(()) => {}
            Err(SettingError::Unused(cause)) => {
                self.warnings.push(format!("{source} has no effect: {cause}"));
                return Ok(false);
            }
            Err(SettingError::Replaced(nearest)) => {
                self.warnings.push(format!("{source} is beyond springhare's range, and counts as {nearest}"));
            }
            Err(SettingError::Refused(cause)) => return Err(format!("{source}: {cause}")),
        }
        Ok(true)
    }
}

/// Applies a key of a family that has a table of its own. `section` is what the key is about, and the rest of its words.
fn apply_in_section<T>(
    section: Option<(&mut T, &[String])>,
    table: &[Setting<T>],
    given: &SettingValue<'_>,
) -> Option<Result<(), SettingError>> {
    let (target, words) = section?;
    let (setting, word) = table.iter().find_map(|it| Some((it, it.match_key(words)?)))?;
    Some((setting.apply)(target, &SettingValue { word, ..*given }))
}

impl clap::Args for ConfigSources {
    fn augment_args(command: Command) -> Command {
        let option = |name, value_name| Arg::new(name).long(name).value_name(value_name).action(ArgAction::Append);
        let help = "A file in rabbitmq.conf's format, or a directory of them; may be repeated; flags override it";
        let flags = SETTINGS.iter().flat_map(|setting| &setting.flag);
        command
            .arg(option("config", "FILE").value_parser(value_parser!(PathBuf)).help(help))
            .args(flags.map(|flag| option(flag.name, flag.value_name).help(flag.help)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ConfigSources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut sources = Self::default();
        sources.update_from_arg_matches(matches).map(|()| sources)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.files.extend(matches.get_many("config").into_iter().flatten().cloned());
        for (row, setting) in SETTINGS.iter().enumerate() {
            let values = setting.flag.iter().flat_map(|flag| matches.get_many::<String>(flag.name)).flatten();
            self.flags.extend(values.map(|value| (row, value.clone())));
        }
        Ok(())
    }
}
