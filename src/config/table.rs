//! Every setting but those of TLS. `docs/configuration.md` says what they mean.

use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::Config;
use super::given::{Given, Objection};
use super::setting::{Setting, settings};
use crate::catalog::{Hashing, QueueKind};
use crate::limits;
use crate::logging::Format;
use crate::network::{AlternativeName, LoginFrom};

/// Those variables of the environment that stand for a key.
pub const VARIABLES: [(&str, &str); 3] = [
    ("RABBITMQ_DEFAULT_USER", "default_user"),
    ("RABBITMQ_DEFAULT_PASS", "default_pass"),
    ("RABBITMQ_DEFAULT_VHOST", "default_vhost"),
];

const LEVELS: &[(&str, LevelFilter)] = &[
    ("debug", LevelFilter::DEBUG),
    ("info", LevelFilter::INFO),
    ("notice", LevelFilter::WARN),
    ("warning", LevelFilter::WARN),
    ("error", LevelFilter::ERROR),
    ("critical", LevelFilter::ERROR),
    ("none", LevelFilter::OFF),
];
const FORMATS: &[(&str, Format)] = &[("text", Format::Text), ("plaintext", Format::Text), ("json", Format::Json)];
const ANY_SIZE: std::ops::RangeInclusive<u64> = 0..=u64::MAX;
const DAY_MILLIS: u64 = 86_400_000;

pub const SETTINGS: &[Setting<Config>] = settings! { |config, it|
    // Listeners
    "listeners.tcp" | "listeners.tcp.*", --"amqp" "ADDR"
        "Where to listen for AMQP; may be repeated [default: 127.0.0.1:5672]"
        => it.add_address(&mut config.amqp)?;
    "listeners.ssl" | "listeners.ssl.*", --"amqps" "ADDR"
        "Where to listen for AMQP over TLS; may be repeated"
        => it.add_address(&mut config.amqps)?;
    "management.tcp.listener", --"http" "ADDR"
        "Where to serve the HTTP API and the web page; may be repeated [default: 127.0.0.1:15672]"
        => config.http.add(it)?;
    "management.tcp.ip" | "management.listener.ip" => config.http.ip = Some(it.sourced(it.ip()?));
    "management.tcp.port" | "management.listener.port" => config.http.port = Some(it.sourced(it.number(0..=65535)?));
    "management.ssl.listener", --"https" "ADDR" "The same over TLS" => config.https.add(it)?;
    "management.ssl.ip" => config.https.ip = Some(it.sourced(it.ip()?));
    "management.ssl.port" => config.https.port = Some(it.sourced(it.number(0..=65535)?));
    "prometheus.tcp.listener", --"metrics" "ADDR" "A further port that serves only the metrics"
        => config.metrics.add(it)?;
    "prometheus.tcp.ip" => config.metrics.ip = Some(it.sourced(it.ip()?));
    "prometheus.tcp.port" => config.metrics.port = Some(it.sourced(it.number(0..=65535)?));
    "prometheus.ssl.ip" => config.secure_metrics.ip = Some(it.sourced(it.ip()?));
    "prometheus.ssl.port" => config.secure_metrics.port = Some(it.sourced(it.number(0..=65535)?));
    "proxy_protocol" => config.preamble.has_proxy_header = it.switch()?;
    "ssl_handshake_timeout"
        => [config.preamble.patience, config.http_settings.handshake_patience] = [patience(it)?; 2];
    "ssl_options" => it.choice(&[("none", ())]).map(|()| config.amqp_tls = Default::default())?;

    // HTTP
    "management.tcp.max_connections" | "management.ssl.max_connections"
        => config.http_settings.connections = it.number(1..=1_000_000)?;
    "management.tcp.request_timeout" | "management.ssl.request_timeout"
        => config.http_settings.head_patience = patience(it)?;
    "prometheus.authentication.enabled" => config.metrics_need_login = it.switch()?;
    "prometheus.return_per_object_metrics" => config.metrics_per_object = it.switch()?;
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
    "vm_memory_high_watermark.absolute", --"memory-limit" "SIZE"
        "The memory to stay within, such as 256MiB [default: 60 % of the machine's or the cgroup's]"
        => config.memory.limit_bytes = Some(it.size(ANY_SIZE)?);
    "vm_memory_high_watermark.relative" => config.memory.limit_share = it.number(0.0..=1.0)?;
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
    "heartbeat" => config.connections.heartbeat_seconds = it.number(0..=u16::MAX)?;
    "frame_max" => config.connections.frame_max = it.number(limits::FRAME_MIN_BYTES..=limits::LARGEST_FRAME_BYTES)?;
    "channel_max" | "max_channels_per_connection" => config.connections.channel_max = it.number(0..=u16::MAX)?;
    "max_message_size" => config.connections.body_bytes = it.size(1..=limits::LARGEST_BODY_BYTES)?;
    "handshake_timeout" => config.connections.handshake_millis = it.number(1..=DAY_MILLIS)?;
    "consumer_timeout", --"consumer-timeout" "MILLIS"
        "Close a channel that leaves a delivery unacked for this long; 0 for never [default: 1800000]"
        => config.connections.consumer_timeout_millis = it.number(0..=limits::EXPIRY_MILLIS)?;
    "node_name", --"node-name" "NAME" "This node's name [default: springhare@HOST]"
        => config.connections.node_name = it.name()?.to_string();
    "cluster_name" => config.connections.cluster_name = it.name()?.to_string();
    "server_product", --"server-product" "NAME"
        "The product that clients are told; they choose their behaviour by it [default: RabbitMQ]"
        => config.connections.product = it.text.into();
    "server_version", --"server-version" "VERSION" "The version that clients are told [default: 4.2.5]"
        => config.connections.version = it.text.into();

    // The cluster
    "cluster.listener", --"cluster" "ADDR" "Where to listen for the other nodes of a cluster, by convention on port 25672"
        => config.cluster.address = Some(it.address()?);
    "cluster.peers", --"peers" "NAME=ADDR,..." "The nodes that found the cluster, this one too, or members to join"
        => config.cluster.add_peers(it)?;
    "cluster.secret_file", --"cluster-secret-file" "FILE" "A file with the secret that all nodes of the cluster share"
        => config.cluster.secret_file = Some(it.sourced(it.text.into()));

    // Logging in
    "auth_mechanisms.*", --"auth-mechanisms" "NAME,..."
        "The login mechanisms to offer, of PLAIN, AMQPLAIN, EXTERNAL and RABBIT-CR-DEMO [default: PLAIN,AMQPLAIN]"
        => add_mechanisms(config, it)?;
    "loopback_users" | "loopback_users.*" => it.enlist(&mut config.connections.loopback_users)?;
    "ssl_cert_login_from" => config.preamble.login.from = it.choice(&[
        ("distinguished_name", LoginFrom::DistinguishedName),
        ("common_name", LoginFrom::CommonName),
        ("subject_alternative_name", LoginFrom::AlternativeName),
        ("subject_alt_name", LoginFrom::AlternativeName),
    ])?;
    "ssl_cert_login_san_type" => config.preamble.login.kind = it.choice(&[
        ("dns", AlternativeName::Dns),
        ("email", AlternativeName::Email),
        ("uri", AlternativeName::Uri),
        ("ip", AlternativeName::Ip),
    ])?;
    "ssl_cert_login_san_index" => config.preamble.login.index = it.number(0..=1000)?;
    "password_hashing_module" => config.hashing = it.choice(
        &[Hashing::Sha256, Hashing::Sha512, Hashing::Md5].map(|hashing| (hashing.name(), hashing)),
    )?;

    // What a broker begins with
    "default_vhost" => config.first.vhost = it.name()?;
    "default_user" => config.first.user = it.name()?;
    "default_pass" => config.first.password = it.password()?;
    "default_user_tags.*" => it.enlist(&mut config.first.tags)?;
    "default_permissions.configure" => config.first.configure = it.pattern()?;
    "default_permissions.write" => config.first.write = it.pattern()?;
    "default_permissions.read" => config.first.read = it.pattern()?;
    "default_queue_type" => config.default_queue_type = it.choice(
        &[QueueKind::Classic, QueueKind::Quorum].map(|kind| (kind.name(), kind)),
    )?;
    "load_definitions" | "definitions.local.path" | "management.load_definitions", --"definitions" "PATH"
        "A file of definitions, or a directory of them, to import before clients can connect"
        => config.definitions = (!it.is("none")).then(|| it.sourced(it.text.into()));
    "definitions.import_backend" => it.choice(
        &[("local_filesystem", ()), ("local", ()), ("rabbit_definitions_import_local_filesystem", ())],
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
    "log.file.level" => config.log.file.level = it.choice(LEVELS)?;
    "log.file.formatter" => config.log.file.format = it.choice(FORMATS)?;
    "log.exchange" => config.log.exchange.is_on = it.switch()?;
    "log.exchange.level" => config.log.exchange.level = it.choice(LEVELS)?;
    "log.exchange.formatter" => config.log.exchange.format = it.choice(FORMATS)?;

    // Protection that an operator would wrongly count on, if these only gave a warning
    "auth_backends.**" => it.only(&["internal", "rabbit_auth_backend_internal"], ONLY_OWN_USERS)?;
    "auth_ldap.**" | "auth_http.**" | "auth_oauth2.**" | "auth_cache.**" | "rabbitmq_auth_backend_ldap.**"
        => it.only(&[], ONLY_OWN_USERS)?;
    "management.oauth_enabled" | "management.disable_basic_auth" => it.only(&["false"], ONLY_OWN_USERS)?;
    "trust_store.**" => it.only(&[], "springhare trusts the authorities in ssl_options.cacertfile")?;
    "credential_validator.**" => it.only(
        &["rabbit_credential_validator_accept_everything"], "springhare has no rules for passwords",
    )?;
    "management.restrictions.operator_policy_changes.disabled"
        => it.only(&["false"], "administrators can always change operator policies")?;
    "management.listener.ssl" | "management.listener.ssl_opts.**"
        => it.only(&["false"], "use management.ssl.port and the keys beside it")?;
    "definitions.https.**" => it.only(&[], "definitions are loaded only from files")?;
};

const ONLY_OWN_USERS: &str = "springhare logs in only its own users, by password or certificate";

fn patience(it: &Given<'_>) -> Result<Duration, Objection> {
    it.number(1..=DAY_MILLIS).map(Duration::from_millis)
}

fn add_header(config: &mut Config, name: &'static str, it: &Given<'_>) -> Result<(), Objection> {
    let value = it.text.parse().map_err(|_| "expected the value of an HTTP header")?;
    config.http_settings.headers.insert(name, value);
    Ok(())
}

fn add_mechanisms(config: &mut Config, it: &Given<'_>) -> Result<(), Objection> {
    let mechanisms = it.list(&mut config.connections.mechanisms);
    if it.is("ANONYMOUS") {
        return Err(Objection::Unused("springhare has no anonymous login"));
    }
    for name in it.text.split(',') {
        mechanisms.push(name.trim().parse()?);
    }
    Ok(())
}
