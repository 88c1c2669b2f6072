//! RabbitMQ's file `enabled_plugins`. springhare has no plugins, but has the features of some built in.

use std::collections::BTreeSet;
use std::path::Path;

use super::erlang_files;

pub const MANAGEMENT: &str = "rabbitmq_management";
pub const MQTT: &str = "rabbitmq_mqtt";
pub const PROMETHEUS: &str = "rabbitmq_prometheus";
pub const STOMP: &str = "rabbitmq_stomp";
pub const STREAM: &str = "rabbitmq_stream";
pub const WEB_MQTT: &str = "rabbitmq_web_mqtt";
pub const WEB_STOMP: &str = "rabbitmq_web_stomp";

/// The plugins whose features are built in, each with the plugins that RabbitMQ starts along with it.
pub const BUILT_IN_PLUGINS: [(&str, &[&str]); 20] = [
    ("rabbitmq_amqp1_0", &[]),
    ("rabbitmq_auth_backend_cache", &[]),
    ("rabbitmq_auth_backend_http", &[]),
    ("rabbitmq_auth_backend_ldap", &[]),
    ("rabbitmq_auth_backend_oauth2", &[]),
    ("rabbitmq_auth_mechanism_ssl", &[]),
    ("rabbitmq_consistent_hash_exchange", &[]),
    ("rabbitmq_delayed_message_exchange", &[]),
    (MANAGEMENT, &["rabbitmq_management_agent", "rabbitmq_web_dispatch"]),
    ("rabbitmq_management_agent", &["rabbitmq_web_dispatch"]),
    (MQTT, &[]),
    ("rabbitmq_peer_discovery_common", &[]),
    ("rabbitmq_peer_discovery_k8s", &["rabbitmq_peer_discovery_common"]),
    (PROMETHEUS, &["rabbitmq_management_agent", "rabbitmq_web_dispatch"]),
    (STOMP, &[]),
    (STREAM, &[]),
    ("rabbitmq_stream_management", &[MANAGEMENT, "rabbitmq_management_agent", STREAM, "rabbitmq_web_dispatch"]),
    ("rabbitmq_web_dispatch", &[]),
    (WEB_MQTT, &[MQTT]),
    (WEB_STOMP, &[STOMP]),
];

/// The plugins that the operator has enabled.
#[derive(Clone, Debug, Default)]
pub struct EnabledPlugins {
    pub names: BTreeSet<String>,
    /// The file or the variable that lists them.
    pub source: String,
}

impl EnabledPlugins {
    /// Reads a file such as `[rabbitmq_management,rabbitmq_prometheus].` As in RabbitMQ, a missing file enables none.
    pub fn read(path: &Path) -> Result<Self, String> {
        let source = path.display().to_string();
        let term = erlang_files::read_term(path)?.unwrap_or_default();
        match term.strip_prefix('[').and_then(|rest| rest.strip_suffix("].")) {
            Some(list) => Self::parse(list, source),
            None if term.is_empty() => Self::parse("", source),
            None => Err(format!("{source}: expected a list with a full stop after it, such as [{MANAGEMENT}].")),
        }
    }

    /// Reads names with commas between them.
    pub fn parse(list: &str, source: String) -> Result<Self, String> {
        let names = list.split(',').map(|name| name.trim().trim_matches('\'')).filter(|name| !name.is_empty());
        let names = BTreeSet::from_iter(names.map(String::from));
        let is_name =
            |name: &String| name.chars().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '_');
        if names.iter().all(is_name) {
            Ok(Self { names, source })
        } else {
            Err(format!("{source}: expected names such as {MANAGEMENT}, with commas between them"))
        }
    }

    /// Writes the file that [`EnabledPlugins::read`] reads. It may be a mount of its own, so it is not replaced.
    pub fn write(&self, path: &Path) -> std::io::Result<()> {
        std::fs::write(path, format!("[{}].\n", Vec::from_iter(self.names.iter().map(String::as_str)).join(",")))
    }

    /// The enabled plugins that are built in, and those that they depend on.
    pub fn running(&self) -> BTreeSet<&'static str> {
        let enabled = BUILT_IN_PLUGINS.iter().filter(|(name, _)| self.names.contains(*name));
        enabled.flat_map(|(name, others)| others.iter().chain([name])).copied().collect()
    }

    /// Fails for a missing plugin that decides who may connect. Returns a warning for each other one that is missing.
    pub(super) fn check(&self) -> Result<Vec<String>, String> {
        let Self { names, source } = self;
        let running = self.running();
        let missing = names.iter().filter(|name| !running.contains(name.as_str())).map(|name| {
            if name.contains("_auth_") || name == "rabbitmq_trust_store" {
                Err(format!("{source}: cannot be honoured: springhare has no {name}, which decides who may connect"))
            } else {
                Ok(format!("{source}: springhare has no {name}, and runs without its features"))
            }
        });
        missing.collect()
    }
}
