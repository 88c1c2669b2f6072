//! The variables of the environment that RabbitMQ and its container images read.
//!
//! A variable that protects the broker is either turned into a setting or stops the start.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use super::Config;
use super::cluster::ErlangCookie;
use super::file::SettingLine;
use super::rabbitmq_server::{self, RabbitMqServer};
use crate::network::Sourced;

/// Variables that stand for a key and override the files. With `_FILE` appended, each names a file with the value.
const OVERRIDES: [(&str, &str); 6] = [
    ("RABBITMQ_DEFAULT_USER", "default_user"),
    ("RABBITMQ_DEFAULT_PASS", "default_pass"),
    ("RABBITMQ_DEFAULT_VHOST", "default_vhost"),
    ("RABBITMQ_NODE_IP_ADDRESS", "listeners.ip"),
    ("RABBITMQ_DISK_FREE_ABSOLUTE_LIMIT", "disk_free_limit.absolute"),
    ("RABBITMQ_DISK_FREE_RELATIVE_LIMIT", "disk_free_limit.relative"),
];

/// Bitnami's image names its first user with these variables. Clients use the same names, so any other setting
/// overrides them.
const FALLBACK_USER: &str = "RABBITMQ_USERNAME";
const FALLBACK_PASSWORD: &str = "RABBITMQ_PASSWORD";

const CONFIG_FILE: &str = "RABBITMQ_CONFIG_FILE";
const DEFINITIONS_FILE: &str = "RABBITMQ_DEFINITIONS_FILE";
const COOKIE: &str = "RABBITMQ_ERLANG_COOKIE";
const COOKIE_FILE: &str = "RABBITMQ_ERLANG_COOKIE_FILE";
const MEMORY_WATERMARK: &str = "RABBITMQ_VM_MEMORY_HIGH_WATERMARK";

/// Variables that name files which springhare does not need. They only give a warning.
const UNUSED_FILES: [&str; 5] = [
    "RABBITMQ_FEATURE_FLAGS_FILE",
    "RABBITMQ_MOTD_FILE",
    "RABBITMQ_PID_FILE",
    "RABBITMQ_QUORUM_DIR",
    "RABBITMQ_STREAM_DIR",
];

/// The arguments of the Erlang runtime, which may hold settings as `-rabbit KEY VALUE`.
const ERLANG_ARGUMENTS: [&str; 3] =
    ["RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "RABBITMQ_SERVER_ERL_ARGS", "RABBITMQ_SERVER_START_ARGS"];

/// What follows `RABBITMQ_SSL_` or `RABBITMQ_MANAGEMENT_SSL_` in the variables that once turned TLS on.
const TLS_OPTIONS: [&str; 6] = ["CACERTFILE", "CERTFILE", "KEYFILE", "DEPTH", "VERIFY", "FAIL_IF_NO_PEER_CERT"];

/// The environment variables of the process, by name.
#[derive(Debug, Default)]
pub struct Environment {
    variables: BTreeMap<String, OsString>,
    /// Set if the program was started as `rabbitmq-server`.
    rabbitmq_server: Option<RabbitMqServer>,
}

impl<Name: Into<OsString>, Value: Into<OsString>> FromIterator<(Name, Value)> for Environment {
    fn from_iter<I: IntoIterator<Item = (Name, Value)>>(variables: I) -> Self {
        let named = |(name, value): (Name, Value)| Some((name.into().into_string().ok()?, value.into()));
        Self { variables: variables.into_iter().filter_map(named).collect(), rabbitmq_server: None }
    }
}

impl Environment {
    /// Makes RabbitMQ's files, directories and defaults count, as they do for the command `rabbitmq-server`.
    pub fn for_rabbitmq_server(mut self) -> Result<Self, String> {
        self.rabbitmq_server = Some(RabbitMqServer::new(&mut self)?);
        Ok(self)
    }

    /// Gives a variable a value, unless it has one.
    pub(super) fn set_default(&mut self, name: &str, value: &str) {
        if self.variables.get(name).is_none_or(|value| value.is_empty()) {
            self.variables.insert(name.into(), value.into());
        }
    }

    /// The plugins that `rabbitmq-server` would enable, and the file that lists them unless a variable does.
    pub fn plugins(mut self) -> Result<(super::EnabledPlugins, Option<PathBuf>), String> {
        RabbitMqServer::new(&mut self)?.plugins(&self)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name)?.to_str()
    }

    /// As in RabbitMQ, an empty variable counts as not set.
    pub(super) fn text(&self, name: &str) -> Result<Option<&str>, String> {
        let value = self.variables.get(name).filter(|value| !value.is_empty());
        value.map(|value| value.to_str().ok_or_else(|| format!("{name}: expected UTF-8"))).transpose()
    }

    /// The configuration files and directories that the environment names, each with its variable.
    pub(super) fn config_files(&self) -> Result<Vec<(&'static str, PathBuf)>, String> {
        let server = self.rabbitmq_server.as_ref();
        let main_file = match self.text(CONFIG_FILE)? {
            Some(path) => {
                // RabbitMQ lets the extension be left out.
                let with_extension = PathBuf::from(format!("{path}.conf"));
                Some((CONFIG_FILE, if with_extension.exists() { with_extension } else { path.into() }))
            }
            None => server.and_then(|server| server.config_file("rabbitmq.conf")),
        };
        let variable = "RABBITMQ_CONFIG_FILES";
        let directory = match self.text(variable)? {
            Some(path) => Some((variable, path.strip_suffix("/*.conf").unwrap_or(path).into())),
            None => server.and_then(|server| server.config_file("conf.d")),
        };
        Ok(main_file.into_iter().chain(directory).collect())
    }

    /// Changes the defaults of `config`, before any setting is applied.
    pub(super) fn set_defaults(&self, config: &mut Config) -> Result<(), String> {
        config.cluster.cookie = self.erlang_cookie()?;
        self.rabbitmq_server.as_ref().map_or(Ok(()), |server| server.set_defaults(self, config))
    }

    /// Adds what depends on the settings as well, once all have been applied. Returns warnings.
    pub(super) fn complete(&self, config: &mut Config) -> Result<Vec<String>, String> {
        let mut warnings = Vec::from_iter(config.cluster.complete(&config.clients.node_name)?);
        if let Some(server) = &self.rabbitmq_server {
            warnings.extend(server.complete(self, config)?);
        }
        Ok(warnings)
    }

    fn erlang_cookie(&self) -> Result<Option<ErlangCookie>, String> {
        let words =
            Vec::from_iter(ERLANG_ARGUMENTS.iter().flat_map(|name| self.get(name)).flat_map(str::split_whitespace));
        let argument = words.array_windows().find(|[flag, _]| *flag == "-setcookie").map(|[_, cookie]| *cookie);
        let given = self.text(COOKIE)?.or(argument.map(|cookie| cookie.trim_matches(['"', '\''])));
        Ok(match (given.map(str::trim).filter(|cookie| !cookie.is_empty()), self.text(COOKIE_FILE)?) {
            (Some(cookie), _) => Some(ErlangCookie::Given(cookie.into())),
            (None, Some(path)) => Some(ErlangCookie::File(Sourced { value: path.into(), source: COOKIE_FILE.into() })),
            (None, None) => None,
        })
    }

    /// The settings that apply unless a configuration file sets the same keys.
    pub(super) fn fallbacks(&self) -> Result<Vec<SettingLine>, String> {
        // A name without a password would open the broker to that name with the password `guest`.
        let Some(password) = self.line(FALLBACK_PASSWORD, "default_pass")? else { return Ok(Vec::new()) };
        Ok(self.line(FALLBACK_USER, "default_user")?.into_iter().chain([password]).collect())
    }

    /// The settings that override the files.
    pub(super) fn overrides(&self) -> Result<Vec<SettingLine>, String> {
        let mut lines = Vec::new();
        for (name, key) in OVERRIDES {
            lines.extend(self.line(name, key)?);
        }
        if let Some(path) = self.text(DEFINITIONS_FILE)? {
            lines.push(SettingLine::new(DEFINITIONS_FILE, "load_definitions", path));
        }
        if let Some(value) = self.text(MEMORY_WATERMARK)? {
            lines.push(memory_watermark(value));
        }
        Ok(lines)
    }

    /// The value of the variable `name`, or the contents of the file that `name_FILE` names.
    fn line(&self, name: &str, key: &str) -> Result<Option<SettingLine>, String> {
        let file_variable = format!("{name}_FILE");
        let path = match (self.text(name)?, self.text(&file_variable)?) {
            (Some(_), Some(_)) => return Err(format!("{name} and {file_variable} are both set; keep one")),
            (value, None) => return Ok(value.map(|value| SettingLine::new(name, key, value))),
            (None, Some(path)) => path,
        };
        let text =
            std::fs::read_to_string(path).map_err(|error| format!("{file_variable}: cannot read {path}: {error}"))?;
        let lines =
            Vec::from_iter(text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|it| !it.trim().is_empty()));
        let value = match lines[..] {
            [value] if value != value.trim() => {
                return Err(format!("{file_variable}: the line in {path} begins or ends with a space; remove that"));
            }
            [value] if !value.contains('\0') => value,
            _ => return Err(format!("{file_variable}: expected one line of UTF-8 in {path}")),
        };
        Ok(Some(SettingLine::new(&file_variable, key, value)))
    }

    /// The variable that should give the first user's password, if it is set and empty.
    pub(super) fn blank_password(&self) -> Option<&'static str> {
        ["RABBITMQ_DEFAULT_PASS", "RABBITMQ_DEFAULT_PASS_FILE"].into_iter().find(|name| self.get(name) == Some(""))
    }

    /// Fails for a variable whose protection springhare cannot give. Returns the warnings about the others.
    pub(super) fn check(&self) -> Result<Vec<String>, String> {
        let mut warnings = Vec::new();
        for (name, value) in
            self.variables.iter().filter(|(name, value)| name.starts_with("RABBITMQ_") && !value.is_empty())
        {
            let is_for_rabbitmq_server = rabbitmq_server::VARIABLES.contains(&name.as_str());
            let names_settings = rabbitmq_server::SETTINGS_FILES.contains(&name.as_str());
            if self.rabbitmq_server.is_some() && (is_for_rabbitmq_server || names_settings) {
                continue;
            }
            if is_for_rabbitmq_server {
                warnings.push(format!("{name} has no effect: it counts only for the command rabbitmq-server"));
            } else if UNUSED_FILES.contains(&name.as_str()) {
                warnings.push(format!("{name} has no effect: springhare has no such file"));
            } else if let Some(remedy) = remedy_for(name, &value.to_string_lossy()) {
                return Err(format!("{name}: cannot be honoured: {remedy}"));
            }
        }
        Ok(warnings)
    }
}

/// The advice to give for a variable that asks for protection which springhare does not provide through it.
fn remedy_for(name: &str, value: &str) -> Option<&'static str> {
    let is_tls_option = |prefix| name.strip_prefix(prefix).is_some_and(|option| TLS_OPTIONS.contains(&option));
    if is_tls_option("RABBITMQ_SSL_") {
        Some("give listeners.ssl and ssl_options in a configuration file")
    } else if is_tls_option("RABBITMQ_MANAGEMENT_SSL_") {
        Some("give management.ssl.port and the keys beside it in a configuration file")
    } else if name == "RABBITMQ_ENABLE_LDAP" && ["yes", "true", "1"].iter().any(|it| value.eq_ignore_ascii_case(it)) {
        Some("give auth_backends and auth_ldap in a configuration file")
    } else if ERLANG_ARGUMENTS.contains(&name) && has_erlang_settings(value) {
        Some("give these settings in rabbitmq.conf's format")
    } else if name.ends_with("_FILE") && !is_honoured_file(name) {
        Some("springhare does not read this file; give its settings in rabbitmq.conf's format")
    } else {
        None
    }
}

fn is_honoured_file(name: &str) -> bool {
    let mut with_files = OVERRIDES.iter().map(|(name, _)| *name).chain([FALLBACK_USER, FALLBACK_PASSWORD]);
    [CONFIG_FILE, DEFINITIONS_FILE, COOKIE_FILE].contains(&name)
        || with_files.any(|it| name.strip_suffix("_FILE") == Some(it))
}

/// Whether the arguments set anything of RabbitMQ's other than its logging.
fn has_erlang_settings(arguments: &str) -> bool {
    let words = Vec::from_iter(arguments.split_whitespace());
    words
        .array_windows()
        .any(|[flag, key]| *flag == "-config" || flag.starts_with("-rabbit") && !key.starts_with("log"))
}

/// The variable holds a share, as in `0.4` or `40%`, or else a size.
fn memory_watermark(value: &str) -> SettingLine {
    let percent = value.strip_suffix('%').and_then(|percent| percent.trim().parse::<f64>().ok());
    match percent.map(|percent| percent / 100.0).or(value.parse().ok().filter(|share| *share <= 1.0)) {
        Some(share) => SettingLine::new(MEMORY_WATERMARK, "vm_memory_high_watermark.relative", &share.to_string()),
        None => SettingLine::new(MEMORY_WATERMARK, "vm_memory_high_watermark.absolute", value),
    }
}
