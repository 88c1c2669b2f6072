//! What changes when the program is started as `rabbitmq-server`: it takes RabbitMQ's files, directories, node name and
//! ports as its defaults. It keeps its data in a directory of its own, and never writes to RabbitMQ's.

use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
use tracing::level_filters::LevelFilter;

use super::cluster::ErlangCookie;
use super::model::{HttpPorts, WEB_MQTT_PORT, WEB_STOMP_PORT};
use super::plugins::{self, EnabledPlugins};
use super::{Config, Environment, env_file, erlang_files};
use crate::limits;
use crate::network::{ListenAddress, Sourced};

/// The variables that count only for `rabbitmq-server`.
pub const VARIABLES: [&str; 13] = [
    "RABBITMQ_DIST_PORT",
    "RABBITMQ_ENABLED_PLUGINS",
    "RABBITMQ_ENABLED_PLUGINS_FILE",
    "RABBITMQ_LOG",
    "RABBITMQ_LOGS",
    "RABBITMQ_LOG_BASE",
    "RABBITMQ_MNESIA_BASE",
    "RABBITMQ_MNESIA_DIR",
    "RABBITMQ_NODENAME",
    "RABBITMQ_NODE_PORT",
    "RABBITMQ_PRODUCT_NAME",
    "RABBITMQ_PRODUCT_VERSION",
    "RABBITMQ_USE_LONGNAME",
];

/// Variables that name files with settings. Only `rabbitmq-server` looks into those files.
pub const SETTINGS_FILES: [&str; 2] = [ADVANCED_CONFIG_FILE, CONF_ENV_FILE];
const ADVANCED_CONFIG_FILE: &str = "RABBITMQ_ADVANCED_CONFIG_FILE";
const CONF_ENV_FILE: &str = "RABBITMQ_CONF_ENV_FILE";

/// The image's `10-defaults.conf` takes `loopback_users.guest` from this variable.
const LOOPBACK_GUEST: &str = "SPRINGHARE_LOOPBACK_GUEST";
const COMMAND: &str = "rabbitmq-server";
/// Each data directory of RabbitMQ has at least one of these.
const RABBITMQ_DATA: [&str; 5] = ["msg_stores", "quorum", "coordination", "schema.DAT", "node-type.txt"];

/// RabbitMQ's directories. As in RabbitMQ, the variable `SYS_PREFIX` goes before each.
#[derive(Debug)]
pub struct RabbitMqServer {
    etc: PathBuf,
    home: PathBuf,
    logs: PathBuf,
    /// Where `springhare` has its settings and its data under its own name. Nothing there would be read.
    own_directories: [PathBuf; 2],
    /// Whether the operator has set [`LOOPBACK_GUEST`].
    has_choice_for_guest: bool,
}

impl RabbitMqServer {
    /// Finds the directories, and adds the variables of `rabbitmq-env.conf` to the environment.
    pub fn new(environment: &mut Environment) -> Result<Self, String> {
        let prefix = environment.text("SYS_PREFIX")?.unwrap_or_default();
        let [etc, home, logs] =
            ["etc", "var/lib", "var/log"].map(|it| PathBuf::from(format!("{prefix}/{it}/rabbitmq")));
        let own_directories = ["etc", "var/lib"].map(|it| PathBuf::from(format!("{prefix}/{it}/springhare")));
        let mut server = Self { etc, home, logs, own_directories, has_choice_for_guest: false };
        for (name, value) in env_file::read(&server.file(environment, CONF_ENV_FILE, "rabbitmq-env.conf")?)? {
            environment.set_default(&name, &value);
        }
        server.has_choice_for_guest = environment.text(LOOPBACK_GUEST)?.is_some();
        // A data directory that was made elsewhere may have a user `guest` whom other hosts were never meant to use.
        environment.set_default(LOOPBACK_GUEST, if server.home_is_data_dir() { "true" } else { "false" });
        Ok(server)
    }

    fn file(&self, environment: &Environment, variable: &str, name: &str) -> Result<PathBuf, String> {
        Ok(environment.text(variable)?.map_or_else(|| self.etc.join(name), PathBuf::from))
    }

    /// The enabled plugins, and the file that lists them unless a variable does.
    pub fn plugins(&self, environment: &Environment) -> Result<(EnabledPlugins, Option<PathBuf>), String> {
        if let Some(list) = environment.text("RABBITMQ_ENABLED_PLUGINS")? {
            return Ok((EnabledPlugins::parse(list, "RABBITMQ_ENABLED_PLUGINS".into())?, None));
        }
        let file = self.file(environment, "RABBITMQ_ENABLED_PLUGINS_FILE", "enabled_plugins")?;
        Ok((EnabledPlugins::read(&file)?, Some(file)))
    }

    /// A file or directory in `/etc/rabbitmq`, unless it is known not to exist.
    pub fn config_file(&self, name: &str) -> Option<(&'static str, PathBuf)> {
        let path = self.etc.join(name);
        path.try_exists().unwrap_or(true).then_some((COMMAND, path))
    }

    /// Whether the volume at `/var/lib/rabbitmq` is itself a springhare data directory.
    fn home_is_data_dir(&self) -> bool {
        self.home.join("format").exists()
    }

    pub fn set_defaults(&self, environment: &Environment, config: &mut Config) -> Result<(), String> {
        self.refuse_unused_directories()?;
        erlang_files::refuse_settings(&self.file(environment, ADVANCED_CONFIG_FILE, "advanced.config")?)?;
        if environment.text("RABBITMQ_CONFIG_FILE")?.is_none() && self.config_file("rabbitmq.conf").is_none() {
            erlang_files::refuse_settings(&self.etc.join("rabbitmq.config"))?;
        }
        config.plugins = Some(self.plugins(environment)?.0);

        let node_name = node_name(environment)?;
        config.data_dir = self.data_dir(environment, &node_name)?;
        config.clients.cluster_name = node_name.clone();
        config.clients.node_name = node_name;
        if let Some(product) = environment.text("RABBITMQ_PRODUCT_NAME")? {
            config.clients.product = product.into();
        }
        if let Some(version) = environment.text("RABBITMQ_PRODUCT_VERSION")? {
            config.clients.version = version.into();
        }

        let amqp_port = port(environment, "RABBITMQ_NODE_PORT")?.unwrap_or(5672);
        config.amqp = vec![default(ListenAddress { ip: None, port: amqp_port })];
        if let Some(port) = port(environment, "RABBITMQ_DIST_PORT")?.or(amqp_port.checked_add(20_000)) {
            config.cluster.formation.port = port;
        }
        let home = environment.text("HOME")?.map_or(self.home.clone(), PathBuf::from);
        let cookie_file = Sourced { value: home.join(".erlang.cookie"), source: "the cluster's secret".into() };
        config.cluster.cookie.get_or_insert(ErlangCookie::File(cookie_file));
        self.set_log_defaults(environment, config)
    }

    /// A broker that started beside such a directory would be empty, and would let `guest` in.
    fn refuse_unused_directories(&self) -> Result<(), String> {
        let [settings, data] = &self.own_directories;
        let (unused, remedy) = match (settings.exists(), data.exists()) {
            (_, true) => (data, "mount that volume at /var/lib/rabbitmq, and its data is kept"),
            (true, _) => (settings, "mount those settings in /etc/rabbitmq/conf.d"),
            _ => return Ok(()),
        };
        Err(format!("{COMMAND} does not use {}; {remedy}", unused.display()))
    }

    /// A new data directory is not made if the operator's data or volume is elsewhere, as after a change of the node's name.
    fn refuse_data_elsewhere(&self, environment: &Environment, data_dir: &Path) -> Result<(), String> {
        let is_named = environment.text("RABBITMQ_MNESIA_DIR")?.is_some();
        if is_named
            || data_dir.join("format").exists()
            || data_dir != self.data_dir(environment, &node_name(environment)?)?
        {
            return Ok(());
        }
        let base = self.mnesia_base(environment)?;
        let entries = std::fs::read_dir(&base).into_iter().flatten().flatten().map(|entry| entry.path());
        let of_nodes =
            entries.filter(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'@')));
        let has_data = |directory: &Path| directory.join("springhare/format").exists();
        let mut others =
            of_nodes.filter(|it| has_data(it) || is_mount_point(it)).chain(has_data(&base).then(|| base.clone()));
        match others.find(|other| Some(other.as_path()) != data_dir.parent()) {
            Some(other) => Err(format!(
                "{} has the data or the volume of a node, but this node would start empty in {}; give the node its old name, \
                 or set RABBITMQ_MNESIA_DIR to the directory to use",
                other.display(),
                data_dir.display()
            )),
            None => Ok(()),
        }
    }

    fn mnesia_base(&self, environment: &Environment) -> Result<PathBuf, String> {
        Ok(environment.text("RABBITMQ_MNESIA_BASE")?.map_or_else(|| self.home.join("mnesia"), PathBuf::from))
    }

    /// Volumes are mounted at RabbitMQ's home, at `mnesia` in it, or at the node's directory in that. The data must
    /// be inside the volume in each case. Its path has the node's name only in the last, since a container's host name
    /// usually changes when the container is replaced.
    fn data_dir(&self, environment: &Environment, node_name: &str) -> Result<PathBuf, String> {
        if self.home_is_data_dir() {
            return Ok(self.home.clone());
        }
        let base = self.mnesia_base(environment)?;
        let of_node = base.join(node_name);
        let parent = match environment.text("RABBITMQ_MNESIA_DIR")? {
            Some(directory) => directory.into(),
            None if is_mount_point(&of_node) || of_node.join("springhare").exists() => of_node,
            None => base,
        };
        Ok(parent.join("springhare"))
    }

    fn set_log_defaults(&self, environment: &Environment, config: &mut Config) -> Result<(), String> {
        config.log.directory = environment.text("RABBITMQ_LOG_BASE")?.map_or(self.logs.clone(), PathBuf::from);
        match environment.text("RABBITMQ_LOGS")? {
            None | Some("-" | "-stderr") => {}
            Some("exchange:") => config.log.exchange.is_on = true,
            Some("syslog:") => {
                return Err("RABBITMQ_LOGS: expected - or a file, since there is no syslog output".into());
            }
            Some(file) => {
                config.log.file.is_on = true;
                config.log.file_name = Sourced { value: file.into(), source: "RABBITMQ_LOGS".into() };
            }
        }
        if let Some(level) = log_words(environment)?.filter_map(log_level).next_back() {
            config.log.set_level(level);
        }
        Ok(())
    }

    /// Opens the ports of the enabled plugins to other hosts, unless settings have placed them. Returns warnings.
    pub fn complete(&self, environment: &Environment, config: &mut Config) -> Result<Vec<String>, String> {
        let enabled = config.plugins.clone().unwrap_or_default();
        let running = enabled.running();
        let open = |plugin: &str, plain: &mut HttpPorts, secure: &HttpPorts, port| {
            if running.contains(plugin) && !plain.is_set() && !secure.is_set() {
                plain.port = Some(default(port));
            }
        };
        open(plugins::MANAGEMENT, &mut config.http, &config.https, 15672);
        open(plugins::PROMETHEUS, &mut config.metrics, &config.secure_metrics, 15692);
        // These plugins keep their plain port beside one with TLS.
        open(plugins::WEB_MQTT, &mut config.web_mqtt.plain, &HttpPorts::default(), WEB_MQTT_PORT);
        open(plugins::WEB_STOMP, &mut config.web_stomp.plain, &HttpPorts::default(), WEB_STOMP_PORT);
        for (plugin, ports, port) in [
            (plugins::STREAM, &mut config.stream.ports, 5552),
            (plugins::MQTT, &mut config.mqtt.ports, 1883),
            (plugins::STOMP, &mut config.stomp.ports, 61613),
        ] {
            if running.contains(plugin) {
                ports.plain.get_or_insert_with(|| vec![default(ListenAddress { ip: None, port })]);
            }
        }

        self.check_guest(environment, config)?;
        self.refuse_data_elsewhere(environment, &config.data_dir)?;
        let mut warnings = enabled.check()?;
        for word in log_words(environment)?.filter(|word| log_level(word).is_none()) {
            warnings.push(format!("RABBITMQ_LOG: {word} has no effect: only a level for the whole log counts"));
        }
        for directory in self.directories_with_rabbitmq_data(environment)? {
            warnings.push(format!(
                "{} holds RabbitMQ's data, which springhare neither reads nor changes; its own data is in {}",
                directory.display(),
                config.data_dir.display()
            ));
        }
        if config.first.user.as_str() == "guest" && config.admits_others_with_guests_password() {
            warnings
                .push("other hosts may log in as guest; outside of tests, set default_user and default_pass".into());
        }
        Ok(warnings)
    }

    /// The image's default must not open the `guest` of a data directory that the operator has brought.
    fn check_guest(&self, environment: &Environment, config: &Config) -> Result<(), String> {
        let is_open = !config.clients.login.loopback_users.contains(&"guest".into());
        if is_open
            && !self.has_choice_for_guest
            && config.data_dir != self.data_dir(environment, &node_name(environment)?)?
        {
            return Err(format!(
                "data_dir is set, and its user guest could log in from other hosts; set the variable {LOOPBACK_GUEST} \
                 to true to prevent that, or to false to allow it"
            ));
        }
        Ok(())
    }

    fn directories_with_rabbitmq_data(&self, environment: &Environment) -> Result<Vec<PathBuf>, String> {
        let entries = std::fs::read_dir(self.mnesia_base(environment)?).into_iter().flatten().flatten();
        let mut directories = Vec::from_iter(entries.map(|entry| entry.path()));
        directories.extend(environment.text("RABBITMQ_MNESIA_DIR")?.map(PathBuf::from));
        directories.retain(|directory| RABBITMQ_DATA.iter().any(|name| directory.join(name).exists()));
        directories.sort();
        directories.dedup();
        Ok(directories)
    }
}

fn default<T>(value: T) -> Sourced<T> {
    Sourced { value, source: COMMAND.into() }
}

/// A name without a host gets this host's, which ends at its first dot unless long names are asked for.
fn node_name(environment: &Environment) -> Result<String, String> {
    let name = environment.text("RABBITMQ_NODENAME")?.unwrap_or("rabbit");
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let is_long = environment.text("RABBITMQ_USE_LONGNAME")?.is_some_and(|it| !matches!(it, "0" | "no" | "false"));
    let host = host.split_once('.').filter(|_| !is_long).map_or(host.as_str(), |(short, _)| short);
    let name = if name.contains('@') { name.into() } else { format!("{name}@{host}") };
    if name.len() > limits::NAME_BYTES {
        return Err(format!("RABBITMQ_NODENAME: expected at most {} bytes", limits::NAME_BYTES));
    }
    Ok(name)
}

fn port(environment: &Environment, variable: &str) -> Result<Option<u16>, String> {
    environment.text(variable)?.map(|port| port.parse().map_err(|_| format!("{variable}: expected a port"))).transpose()
}

/// The parts of a value such as `debug,+color`.
fn log_words(environment: &Environment) -> Result<impl DoubleEndedIterator<Item = &str>, String> {
    Ok(environment.text("RABBITMQ_LOG")?.into_iter().flat_map(|words| words.split(',')))
}

fn log_level(word: &str) -> Option<LevelFilter> {
    super::table::LEVELS.iter().find(|(name, _)| *name == word).map(|(_, level)| *level)
}

fn is_mount_point(path: &Path) -> bool {
    let status = statx(CWD, path, AtFlags::empty(), StatxFlags::empty());
    status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(test)]
mod tests;
