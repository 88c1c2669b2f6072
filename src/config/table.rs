//! Every setting but those of TLS and of sockets. `docs/configuration.md` says what they mean.

use std::sync::LazyLock;
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use wire::amqp091::FRAME_MIN_BYTES;

use super::Config;
use super::setting::{Setting, settings};
use super::sources::NO_SUCH_SETTING;
use super::validator::CredentialValidator;
use super::value::{SettingError, SettingValue};
use crate::catalog::{PasswordHashing, QueueKind};
use crate::client::IfFieldIsSet;
use crate::frontend::LARGEST_FRAME_BYTES;
use crate::limits;
use crate::logging::LogFormat;
use crate::network::{AlternativeName, LoginFrom};
use crate::shard::IoChoice;

pub const LEVELS: &[(&str, LevelFilter)] = &[
    ("debug", LevelFilter::DEBUG),
    ("info", LevelFilter::INFO),
    ("notice", LevelFilter::WARN),
    ("warning", LevelFilter::WARN),
    ("error", LevelFilter::ERROR),
    ("critical", LevelFilter::ERROR),
    ("alert", LevelFilter::ERROR),
    ("emergency", LevelFilter::ERROR),
    ("none", LevelFilter::OFF),
];
/// The filters that RabbitMQ still accepts for `log.file.level`. Each counts as the lowest level that it lets through.
const LEVEL_FILTERS: [&str; 4] = ["=debug", "!=info", "<=notice", "<warning"];
const FORMATS: &[(&str, LogFormat)] =
    &[("text", LogFormat::Text), ("plaintext", LogFormat::Text), ("json", LogFormat::Json)];
const OVERWRITE: &[(&str, IfFieldIsSet)] = &[("true", IfFieldIsSet::Overwrite), ("false", IfFieldIsSet::Keep)];
pub const CERTIFICATE_NAMES: &[(&str, LoginFrom)] = &[
    ("distinguished_name", LoginFrom::DistinguishedName),
    ("common_name", LoginFrom::CommonName),
    ("subject_alternative_name", LoginFrom::AlternativeName),
    ("subject_alt_name", LoginFrom::AlternativeName),
];
pub const ALTERNATIVE_NAMES: &[(&str, AlternativeName)] = &[
    ("dns", AlternativeName::Dns),
    ("email", AlternativeName::Email),
    ("uri", AlternativeName::Uri),
    ("ip", AlternativeName::Ip),
    ("other_name", AlternativeName::Other),
];
const ANY_SIZE: std::ops::RangeInclusive<u64> = 0..=u64::MAX;
pub const DAY_MILLIS: u64 = 86_400_000;

/// The rows of all tables. A key belongs to the first row that matches it.
pub static SETTINGS: LazyLock<Vec<&Setting<Config>>> = LazyLock::new(|| TABLES.iter().copied().flatten().collect());

/// [`GENERAL`] comes last, since its last rows match whatever is left of whole families of keys.
const TABLES: &[&[Setting<Config>]] = &[
    super::discovery::SETTINGS,
    super::stream::SETTINGS,
    super::mqtt::SETTINGS,
    super::stomp::SETTINGS,
    super::web_socket::OWN_SETTINGS,
    super::vhost_defaults::SETTINGS,
    GENERAL,
];

const GENERAL: &[Setting<Config>] = settings! { |config, it|
    // Listeners
    "listeners.tcp" | "listeners.tcp.*", --"amqp" "ADDR"
        "Where to listen for AMQP; may be repeated [default: 127.0.0.1:5672]"
        => it.add_address(&mut config.amqp)?;
    "listeners.ssl" | "listeners.ssl.*", --"amqps" "ADDR"
        "Where to listen for AMQP over TLS; may be repeated"
        => it.add_address(&mut config.amqps)?;
    "listeners.ip" => config.amqp_ip = Some(it.ip()?);
    "management.tcp.listener", --"http" "ADDR"
        "Where to serve the HTTP API and the web page; may be repeated [default: 127.0.0.1:15672]"
        => config.http.add(it)?;
    "management.tcp.ip" => config.http.ip = Some(it.sourced(it.ip()?));
    "management.tcp.port" => config.http.port = Some(it.sourced(it.number(0..=65535)?));
    "management.ssl.listener", --"https" "ADDR" "The same over TLS" => config.https.add(it)?;
    "management.ssl.ip" => config.https.ip = Some(it.sourced(it.ip()?));
    "management.ssl.port" => config.https.port = Some(it.sourced(it.number(0..=65535)?));
    "management.listener.ip" => config.older_http.ip = Some(it.sourced(it.ip()?));
    "management.listener.port" => config.older_http.port = Some(it.sourced(it.number(0..=65535)?));
    "management.listener.ssl" => config.older_http_has_tls = it.switch()?.then(|| it.sourced(()));
    "management.listener.ssl_opts" => it.choice(&[("none", ())])?;
    "prometheus.tcp.listener", --"metrics" "ADDR" "A further port that serves only the metrics"
        => config.metrics.add(it)?;
    "prometheus.tcp.ip" => config.metrics.ip = Some(it.sourced(it.ip()?));
    "prometheus.tcp.port" => config.metrics.port = Some(it.sourced(it.number(0..=65535)?));
    "prometheus.ssl.ip" => config.secure_metrics.ip = Some(it.sourced(it.ip()?));
    "prometheus.ssl.port" => config.secure_metrics.port = Some(it.sourced(it.number(0..=65535)?));
    "proxy_protocol" => config.preamble.has_proxy_header = it.switch()?;
    "tcp_listen_options" => it.choice(&[("none", ())]).map(|()| config.preamble.tcp = Default::default())?;
    "stream.tcp_listen_options" => it.choice(&[("none", ())]).map(|()| config.stream.ports.tcp = Default::default())?;
    "ssl_handshake_timeout"
        => set_timeout(it, |time| [config.preamble.timeout, config.http_settings.handshake_timeout] = [time; 2])?;
    "ssl_options" => it.choice(&[("none", ())]).map(|()| config.amqp_tls = Default::default())?;

    // HTTP
    "management.tcp.max_connections" | "management.ssl.max_connections"
        => config.http_settings.connections = it.number(1..=1_000_000)?;
    "management.tcp.request_timeout" | "management.ssl.request_timeout"
        => set_timeout(it, |time| config.http_settings.head_timeout = time)?;
    "management.http.max_body_size"
        => config.restrictions.max_body_bytes = Some(it.size(ANY_SIZE)? as usize);
    "management.login_session_timeout"
        => it.nearest(1..=u32::MAX.into(), |minutes| config.restrictions.login_minutes = Some(minutes))?;
    "management.restrictions.operator_policy_changes.disabled"
        => config.restrictions.forbids_operator_policy_changes = it.switch()?;
    "management.restrictions.quorum_queue_replica_operations.disabled"
        => config.restrictions.forbids_replica_changes = it.switch()?;
    "management.disable_basic_auth" => config.restrictions.forbids_passwords = it.switch()?;
    "prometheus.authentication.enabled" => config.metrics_need_login = it.switch()?;
    "prometheus.return_per_object_metrics" => config.metrics_per_object = it.switch()?;
    "management.path_prefix" => config.http_settings.path_prefix = it.text.parse()?;
    "prometheus.path" => config.http_settings.metrics_path = it.text.parse()?;
    "management.cors.allow_origins" => it.choice(&[("none", ())]).map(|()| config.http_settings.cors.origins.clear())?;
    "management.cors.allow_origins.*" => config.http_settings.cors.origins.push(it.text.into());
    "management.cors.max_age" => config.http_settings.cors.max_age = Duration::from_secs(it.number(0..=u64::MAX)?);
    "management.hsts.policy" => add_header(config, "strict-transport-security", it)?;
    "management.csp.policy" => add_header(config, "content-security-policy", it)?;
    "management.headers.content_type_options" => add_header(config, "x-content-type-options", it)?;
    "management.headers.xss_protection" => add_header(config, "x-xss-protection", it)?;
    "management.headers.frame_options" => add_header(config, "x-frame-options", it)?;
    "management.headers.referrer_policy" => add_header(config, "referrer-policy", it)?;

    // Storage and memory
    "data_dir", --"data-dir" "DIR" "Where definitions and messages are kept [default: springhare-data]"
        => config.data_dir = it.text.into();
    "shards", --"shards" "N" "How many shards to run [default: one per core within affinity and quota]"
        => config.shards = Some(it.number(1..=1024)?);
    "io", --"io" "BACKEND" "One of uring, epoll and auto, which takes io_uring where it is allowed [default: auto]"
        => config.io = it.choice(&IoChoice::NAMES)?;
    "vm_memory_high_watermark.absolute", --"memory-limit" "SIZE"
        "The memory to stay within, such as 256MiB [default: 60 % of the machine's or the cgroup's]"
        => config.memory.limit_bytes = Some(it.size(ANY_SIZE)?);
    "vm_memory_high_watermark.relative" => {
        let share: f64 = it.number(0.0..=1000.0)?;
        config.memory.limit_share = share.min(1.0);
        if share > 1.0 {
            Err(SettingError::Replaced("1".into()))?
        }
    };
    "total_memory_available_override_value" => config.memory.total_bytes = Some(it.size(ANY_SIZE)?);
    "disk_free_limit.absolute", --"disk-free-limit" "SIZE"
        "With less free disk space than this, publishers that add to a backlog are blocked [default: 50MiB]"
        => config.memory.disk_free_bytes = Some(it.size(ANY_SIZE)?);
    "disk_free_limit.relative" => config.memory.disk_free_share = Some(it.number(0.0..=1000.0)?);
    "sync_interval", --"sync-interval" "MILLIS"
        "Confirm once a message is written, and sync only this often; a power cut then loses what was not synced"
        => config.store.sync_interval_millis = Some(it.number(1..=60_000)?);
    "segment_size", --"segment-size" "SIZE" "The size of the log's files, from 64KiB to 1GiB [default: 32MiB]"
        => config.store.segment_bytes = it.size(64 << 10..=1 << 30)?;
    "compact_at", --"compact-at" "PERCENT" "How much of a file must be garbage for it to be compacted [default: 50]"
        => config.store.garbage_percent = it.number(1..=99)?;

    // Connections
    "heartbeat" => it.nearest(0..=u16::MAX, |seconds| config.amqp_settings.heartbeat_seconds = seconds)?;
    "frame_max" => set_frame_size(it, &mut config.amqp_settings.frame_max)?;
    "initial_frame_max" => set_frame_size(it, &mut config.amqp_settings.initial_frame_max)?;
    "channel_max" | "max_channels_per_connection" => it.nearest(0..=u16::MAX, |max| config.amqp_settings.channel_max = max)?;
    "session_max_per_connection" => it.nearest(1..=u16::MAX, |max| config.amqp_settings.session_max = max)?;
    "link_max_per_session" => it.nearest(1..=u16::MAX, |max| config.amqp_settings.link_max = max)?;
    "max_message_size" => config.clients.body_bytes = it.size(1..=limits::LARGEST_BODY_BYTES)?;
    "handshake_timeout" => it.nearest(1..=DAY_MILLIS, |millis| config.amqp_settings.handshake_millis = millis)?;
    "consumer_timeout", --"consumer-timeout" "MILLIS"
        "Close a channel that leaves a delivery unacked for this long; 0 for never [default: 1800000]"
        => it.nearest(0..=limits::EXPIRY_MILLIS, |millis| config.clients.consumer_timeout_millis = millis)?;
    "node_name", --"node-name" "NAME" "This node's name [default: springhare@HOST]"
        => config.clients.node_name = it.name()?.to_string();
    "cluster_name" => config.clients.cluster_name = it.name()?.to_string();
    "server_product", --"server-product" "NAME"
        "The product that clients are told; they choose their behaviour by it [default: RabbitMQ]"
        => config.clients.product = it.text.into();
    "server_version", --"server-version" "VERSION" "The version that clients are told [default: 4.2.5]"
        => config.clients.version = it.text.into();

    // Limits on how many there are
    "connection_max" | "max_connections" | "ranch_connection_max" => {
        let limit = &mut config.clients.node_limits.connections;
        *limit = limit.iter().copied().chain(it.limit()?).min()
    };
    "channel_max_per_node" => config.clients.node_limits.sessions = it.limit()?;
    "consumer_max_per_channel" => config.clients.node_limits.consumers_per_session = it.limit()?;
    "cluster_queue_limit" => config.clients.node_limits.queues = it.limit()?;
    "cluster_exchange_limit" => config.clients.node_limits.exchanges = it.limit()?;
    "vhost_max" => config.restrictions.max_vhosts = it.limit()?;

    // Queues and messages
    "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration"
        => config.clients.relaxes_redeclaration = it.switch()?;
    "message_interceptors.incoming.set_header_timestamp.overwrite"
        => config.clients.interceptors.timestamp = Some(it.choice(OVERWRITE)?);
    "message_interceptors.incoming.set_header_routing_node.overwrite"
        => config.clients.interceptors.routing_node = Some(it.choice(OVERWRITE)?);
    "message_interceptors.outgoing.timestamp.enabled" => config.clients.interceptors.sent_time = it.switch()?;

    // The cluster
    "distribution.listener.interface" => config.cluster.ip = Some(it.ip()?);
    "cluster.listener", --"cluster" "ADDR" "Where to listen for the other nodes of a cluster, by convention on port 25672"
        => config.cluster.address = Some(it.address()?);
    "cluster.peers", --"peers" "NAME=ADDR,..." "The nodes that found the cluster, this one too, or members to join"
        => config.cluster.add_peers(it)?;
    "cluster.secret_file", --"cluster-secret-file" "FILE" "A file with the secret that all nodes of the cluster share"
        => config.cluster.secret_file = Some(it.sourced(it.text.into()));

    // Logging in
    "auth_mechanisms.*", --"auth-mechanisms" "NAME,..."
        "The login mechanisms to offer, also EXTERNAL and RABBIT-CR-DEMO [default: PLAIN,AMQPLAIN,ANONYMOUS]"
        => add_mechanisms(config, it)?;
    "anonymous_login_user" => config.clients.login.anonymous.user = if it.is("none") { None } else { Some(it.name()?) };
    "anonymous_login_pass" => config.clients.login.anonymous.password = it.text.into();
    "loopback_users" | "loopback_users.*" => it.update_list_keeping_defaults(&mut config.clients.login.loopback_users)?;
    "ssl_cert_login_from" => config.preamble.login.from = it.choice(CERTIFICATE_NAMES)?;
    "ssl_cert_login_san_type" => config.preamble.login.kind = it.choice(ALTERNATIVE_NAMES)?;
    "ssl_cert_login_san_index" => config.preamble.login.index = it.number(0..=1000)?;
    "password_hashing_module" => config.hashing = it.choice(
        &[PasswordHashing::Sha256, PasswordHashing::Sha512, PasswordHashing::Md5].map(|hashing| (hashing.name(), hashing)),
    )?;
    "credential_validator.validation_backend" => config.validator.backend = Some(it.choice(CredentialValidator::BACKENDS)?);
    "credential_validator.min_length" => config.validator.min_bytes = Some(it.number(0..=65535)?);
    "credential_validator.regexp" => config.validator.pattern = Some(it.pattern()?);

    // What a new broker starts with
    "default_vhost" => (config.first.vhost, config.clients.default_vhost) = (it.name()?, it.name()?);
    "default_user" => config.first.user = it.name()?;
    "default_pass" => config.first.password = Some(it.sourced(it.password()?));
    "default_user_tags.*" => it.update_list(&mut config.first.tags)?;
    "default_permissions.configure" => config.first.configure = it.pattern()?;
    "default_permissions.write" => config.first.write = it.pattern()?;
    "default_permissions.read" => config.first.read = it.pattern()?;
    "default_queue_type" => set_default_queue_type(config, it)?;
    "load_definitions" | "definitions.local.path" | "management.load_definitions", --"definitions" "PATH"
        "A file of definitions, or a directory of them, to import before clients can connect"
        => config.definitions = (!it.is("none")).then(|| it.sourced(it.text.into()));
    "definitions.skip_if_unchanged" => config.skips_unchanged_definitions = it.switch()?;
    "definitions.import_backend" => it.only(
        &["local_filesystem", "local", "rabbit_definitions_import_local_filesystem",
            "rabbitmq_definitions_import_local_filesystem"],
        "definitions are loaded only from files",
    )?;

    // The log
    "log.default.level", --"log-level" "LEVEL" "One of debug, info, warning, error and none [default: info]"
        => config.log.set_level(it.choice(LEVELS)?);
    "log.console" => config.log.console.is_on = it.switch()?;
    "log.console.level" => config.log.console.level = it.choice(LEVELS)?;
    "log.console.formatter", --"log-format" "FORMAT" "How standard error is written: text or json [default: text]"
        => config.log.console.format = it.choice(FORMATS)?;
    "log.dir" => config.log.directory = it.text.into();
    "log.file", --"log-file" "FILE" "A file to which the log is also appended"
        => (config.log.file.is_on, config.log.file_name) = (!it.is("false"), it.sourced(it.text.into()));
    "log.file.level" => config.log.file.level =
        if LEVEL_FILTERS.contains(&it.text) { LevelFilter::DEBUG } else { it.choice(LEVELS)? };
    "log.file.formatter" => config.log.file.format = it.choice(FORMATS)?;
    "log.exchange" => config.log.exchange.is_on = it.switch()?;
    "log.exchange.level" => config.log.exchange.level = it.choice(LEVELS)?;
    "log.exchange.formatter" => config.log.exchange.format = it.choice(FORMATS)?;

    // Security settings that springhare cannot honour. They stop the start, because an operator would count on them.
    "trust_store.**" => it.only(&[], "springhare trusts the authorities in ssl_options.cacertfile")?;
    "queue_types.classic.enabled" | "queue_types.quorum.enabled" | "queue_types.stream.enabled"
        => it.only(&["true"], "springhare cannot turn a queue type off")?;
    "prevent_startup_if_node_was_reset" => it.only(&["false"], "a single node always starts on an empty directory")?;
    "definitions.https.**" => it.only(&[], "definitions are loaded only from files")?;
    // A misspelt key of these families must not pass with a warning either.
    "auth_mechanisms" | "rabbitmq_auth_backend_ldap.**" | "auth_mechanisms.**" | "credential_validator.**" | "default_limits.**"
        | "default_permissions.**" | "default_policies.**" | "loopback_users.**"
        | "management.restrictions.**" | "prometheus.authentication.**" => it.only(&[], NO_SUCH_SETTING)?;
};

fn set_timeout(it: &SettingValue<'_>, apply: impl FnOnce(Duration)) -> Result<(), SettingError> {
    it.nearest(1..=DAY_MILLIS, |millis| apply(Duration::from_millis(millis)))
}

/// In RabbitMQ, a frame size of 0 means that there is no limit.
pub(super) fn set_frame_size(it: &SettingValue<'_>, size: &mut u32) -> Result<(), SettingError> {
    let bytes = match it.binary_size(ANY_SIZE)? {
        0 => u64::MAX,
        bytes => bytes,
    };
    SettingValue { text: &bytes.to_string(), ..*it }.nearest(FRAME_MIN_BYTES..=LARGEST_FRAME_BYTES, |it| *size = it)
}

fn set_default_queue_type(config: &mut Config, it: &SettingValue<'_>) -> Result<(), SettingError> {
    config.default_queue_type = it.choice(&[
        ("classic", QueueKind::Classic),
        ("quorum", QueueKind::Quorum),
        ("stream", QueueKind::Stream),
        ("rabbit_classic_queue", QueueKind::Classic),
        ("rabbit_quorum_queue", QueueKind::Quorum),
        ("rabbit_stream_queue", QueueKind::Stream),
    ])?;
    Ok(())
}

fn add_header(config: &mut Config, name: &'static str, it: &SettingValue<'_>) -> Result<(), SettingError> {
    let value = it.text.replace('\n', " ").parse().map_err(|_| "expected the value of an HTTP header")?;
    config.http_settings.headers.insert(name, value);
    Ok(())
}

fn add_mechanisms(config: &mut Config, it: &SettingValue<'_>) -> Result<(), SettingError> {
    let mechanisms = it.list(&mut config.clients.login.mechanisms);
    for name in it.text.split(',') {
        mechanisms.push(name.trim().parse()?);
    }
    Ok(())
}
