//! The configuration, its defaults, and what follows from several settings together.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;

use super::applied::AppliedSettings;
use super::cluster::ClusterConfig;
use super::file::files_at;
use super::logins::LoginConfig;
use super::memory::MemorySettings;
use super::mqtt::MqttConfig;
use super::plugins::EnabledPlugins;
use super::stomp::StompConfig;
use super::stream::StreamConfig;
use super::validator::CredentialValidator;
use super::value::{SettingError, SettingValue};
use super::web_socket::WebSocketConfig;
use crate::catalog::{
    Definition, Password, PasswordHashing, Pattern, Permission, QueueKind, User, VhostDefaults, VhostDefinition,
};
use crate::client::ClientSettings;
use crate::frontend::AmqpSettings;
use crate::id::Name;
use crate::logging::LogSettings;
use crate::management::{DefinitionFiles, Restrictions};
use crate::network::{
    ClusterSettings, Endpoint, HttpSettings, ListenAddress, Preamble, ServerTls, Service, Sourced, TlsSettings,
};
use crate::shard::IoChoice;
use crate::store;

pub const DEFAULT_DATA_DIR: &str = "springhare-data";
pub(super) const WEB_MQTT_PORT: u16 = 15675;
pub(super) const WEB_STOMP_PORT: u16 = 15674;

/// All settings of a broker.
pub struct Config {
    pub(super) amqp: Vec<Sourced<ListenAddress>>,
    pub(super) amqps: Vec<Sourced<ListenAddress>>,
    /// The interface for the entries of `amqp` that give only a port.
    pub(super) amqp_ip: Option<IpAddr>,
    pub(super) http: HttpPorts,
    pub(super) https: HttpPorts,
    /// The keys under `management.listener`, which describe `http`, or `https` if they ask for TLS.
    pub(super) older_http: HttpPorts,
    pub(super) older_http_has_tls: Option<Sourced<()>>,
    pub(super) metrics: HttpPorts,
    pub(super) secure_metrics: HttpPorts,
    pub(super) amqp_tls: TlsSettings,
    pub(super) management_tls: TlsSettings,
    pub(super) prometheus_tls: TlsSettings,
    pub(super) cluster: ClusterConfig,
    pub(super) stream: StreamConfig,
    pub(super) mqtt: MqttConfig,
    pub(super) stomp: StompConfig,
    pub(super) web_mqtt: WebSocketConfig,
    pub(super) web_stomp: WebSocketConfig,
    /// The steps before AMQP on a port without TLS. A TLS port adds its certificates to a copy of this.
    pub preamble: Preamble,
    pub http_settings: HttpSettings,
    pub metrics_need_login: bool,
    pub metrics_per_object: bool,
    pub data_dir: PathBuf,
    pub shards: Option<usize>,
    pub io: IoChoice,
    pub memory: MemorySettings,
    pub store: store::StoreConfig,
    pub clients: ClientSettings,
    pub amqp_settings: AmqpSettings,
    pub logins: LoginConfig,
    pub applied: AppliedSettings,
    /// The configuration files that have been read.
    pub files: Vec<PathBuf>,
    pub hashing: PasswordHashing,
    pub default_queue_type: QueueKind,
    pub(super) first: FirstUser,
    pub(super) definitions: Option<Sourced<PathBuf>>,
    pub(super) skips_unchanged_definitions: bool,
    pub(super) validator: CredentialValidator,
    pub restrictions: Restrictions,
    pub vhost_defaults: VhostDefaults,
    /// The passwords of `default_users`, until they are hashed.
    pub(super) default_passwords: Vec<(Name, Sourced<String>)>,
    pub log: LogSettings,
    /// Set only for the command `rabbitmq-server`.
    pub plugins: Option<EnabledPlugins>,
}

impl Default for Config {
    fn default() -> Self {
        let node = format!("springhare@{}", rustix::system::uname().nodename().to_string_lossy());
        Self {
            amqp: vec![on_loopback(5672, "--amqp")],
            amqps: Vec::new(),
            amqp_ip: None,
            http: HttpPorts::default(),
            https: HttpPorts::default(),
            older_http: HttpPorts::default(),
            older_http_has_tls: None,
            metrics: HttpPorts::default(),
            secure_metrics: HttpPorts::default(),
            amqp_tls: TlsSettings::default(),
            management_tls: TlsSettings::default(),
            prometheus_tls: TlsSettings::default(),
            cluster: ClusterConfig::default(),
            stream: StreamConfig::default(),
            mqtt: MqttConfig::default(),
            stomp: StompConfig::default(),
            web_mqtt: WebSocketConfig::for_mqtt(),
            web_stomp: WebSocketConfig::for_stomp(),
            preamble: Preamble::default(),
            http_settings: HttpSettings::default(),
            metrics_need_login: false,
            metrics_per_object: false,
            data_dir: DEFAULT_DATA_DIR.into(),
            shards: None,
            io: IoChoice::default(),
            memory: MemorySettings { limit_share: 0.6, ..MemorySettings::default() },
            store: store::StoreConfig::default(),
            amqp_settings: AmqpSettings::default(),
            clients: ClientSettings { cluster_name: node.clone(), node_name: node, ..ClientSettings::default() },
            logins: LoginConfig::default(),
            applied: AppliedSettings::default(),
            files: Vec::new(),
            hashing: PasswordHashing::default(),
            default_queue_type: QueueKind::default(),
            first: FirstUser::default(),
            definitions: None,
            skips_unchanged_definitions: false,
            validator: CredentialValidator::default(),
            restrictions: Restrictions::default(),
            vhost_defaults: VhostDefaults::default(),
            default_passwords: Vec::new(),
            log: LogSettings::default(),
            plugins: None,
        }
    }
}

impl Config {
    /// Works out what follows from several settings, once all have been read.
    pub(super) fn complete(&mut self) -> Result<(), String> {
        for Sourced { value: address, .. } in &mut self.amqp {
            address.ip = address.ip.or(self.amqp_ip);
        }
        if let Some(Sourced { value: address, .. }) = &mut self.cluster.address {
            address.ip = address.ip.or(self.cluster.ip);
        }
        self.restrictions.passwords = self.validator.rules()?;
        super::vhost_defaults::complete(self)?;
        self.check()
    }

    /// Moves the `management.listener` keys to their port. This must be done before any default port is opened.
    pub(super) fn place_older_http(&mut self) -> Result<(), String> {
        let HttpPorts { ip, port, .. } = std::mem::take(&mut self.older_http);
        let Some(Sourced { source, .. }) = self.older_http_has_tls.take() else {
            self.http.ip = ip.or(self.http.ip.take());
            self.http.port = port.or(self.http.port.take());
            return Ok(());
        };
        if self.https.ip.is_some() || self.https.port.is_some() {
            return Err(format!("{source}: management.ssl gives a port with TLS too; keep only one of the two"));
        }
        self.https.ip = ip;
        self.https.port = port.or(Some(Sourced { value: 15672, source }));
        Ok(())
    }

    /// Whether a new broker would have a first user with the password `guest` who can log in from other hosts.
    pub(super) fn admits_others_with_guests_password(&self) -> bool {
        self.definitions.is_none()
            && self.first.password.is_none()
            && !self.clients.login.loopback_users.contains(&self.first.user)
    }

    /// Whether this start would create such a user, under a name other than `guest`, with a port open to other hosts. A
    /// misspelt or forgotten password setting would otherwise go unnoticed.
    pub(super) fn would_expose_first_user(&self) -> bool {
        let with_logins = self.addresses().filter(|(service, ..)| *service != Service::Metrics);
        let mut addresses = with_logins.flat_map(|(.., addresses)| addresses);
        self.admits_others_with_guests_password()
            && self.first.user.as_str() != "guest"
            && addresses.any(|address| address.value.ip.is_none_or(|ip| !ip.is_loopback()))
            && !self.data_dir.join("format").exists()
    }

    fn check(&self) -> Result<(), String> {
        if let Some(password) = &self.first.password
            && let Some(rule) = self.restrictions.passwords.broken_by(&password.value)
        {
            return Err(password.error_at_source(rule));
        }
        if self.clients.login.mechanisms.is_empty() {
            return Err("auth_mechanisms names no mechanism that springhare has".into());
        }
        if self.amqp.is_empty() && self.amqps.is_empty() {
            return Err("listeners.tcp and listeners.ssl leave no port for AMQP".into());
        }
        Ok(self.cluster.check(self.store.sync_interval_millis.is_some())?)
    }

    /// The settings of a member of a cluster, or `None` for a single node.
    pub fn cluster(&self) -> Result<Option<ClusterSettings>, String> {
        self.cluster.read()
    }

    /// The addresses of each service, without TLS and with it. Plain AMQP ports come last.
    fn addresses(&self) -> impl Iterator<Item = (Service, Option<&TlsSettings>, Vec<Sourced<ListenAddress>>)> {
        let https = self.https.addresses(15671);
        let mut http = self.http.addresses(15672);
        // As in RabbitMQ, a configuration that asks only for HTTPS gets no plain HTTP port.
        if http.is_empty() && self.http.listed.is_none() && https.is_empty() {
            http.push(on_loopback(15672, "--http"));
        }
        let Self { stream, mqtt, stomp, web_mqtt, web_stomp, amqp_tls, .. } = self;
        [
            (Service::Management, None, http),
            (Service::Management, Some(&self.management_tls), https),
            (Service::Metrics, None, self.metrics.addresses(15692)),
            (Service::Metrics, Some(&self.prometheus_tls), self.secure_metrics.addresses(15691)),
            (Service::Stream, None, stream.ports.plain.clone().unwrap_or_default()),
            (Service::Stream, Some(amqp_tls), stream.ports.secure.clone()),
            (Service::Mqtt, None, mqtt.ports.plain.clone().unwrap_or_default()),
            (Service::Mqtt, Some(amqp_tls), mqtt.ports.secure.clone()),
            (Service::Stomp, None, stomp.ports.plain.clone().unwrap_or_default()),
            (Service::Stomp, Some(amqp_tls), stomp.ports.secure.clone()),
            (Service::WebMqtt, None, web_mqtt.plain.addresses(WEB_MQTT_PORT)),
            (Service::WebMqtt, Some(&web_mqtt.tls), web_mqtt.secure.addresses(15676)),
            (Service::WebStomp, None, web_stomp.plain.addresses(WEB_STOMP_PORT)),
            (Service::WebStomp, Some(&web_stomp.tls), web_stomp.secure.addresses(15673)),
            (Service::Amqp, Some(amqp_tls), self.amqps.clone()),
            (Service::Amqp, None, self.amqp.clone()),
        ]
        .into_iter()
    }

    /// All ports to open, with their certificates loaded. Plain AMQP ports come last.
    pub fn endpoints(&self) -> Result<Vec<Endpoint>, String> {
        let endpoints = self.addresses().flat_map(|(service, tls, addresses)| {
            addresses.into_iter().map(move |address| {
                let tls =
                    tls.map(|tls| ServerTls::load(Sourced { value: tls.clone(), source: address.source.clone() }));
                Ok(Endpoint { service, tls: tls.transpose()?.map(Arc::new), address })
            })
        });
        endpoints.collect()
    }

    /// What a new data directory begins with: as in RabbitMQ, nothing if definitions are to be loaded.
    pub fn seed(&self) -> Result<Vec<Definition>, getrandom::Error> {
        if self.definitions.is_some() {
            return Ok(Vec::new());
        }
        let FirstUser { vhost, user, password, tags, configure, write, read } = self.first.clone();
        let password = password.map_or("guest".into(), |password| password.value);
        let password = Password::new(password.as_bytes(), getrandom::u32()?.to_ne_bytes(), self.hashing);
        let description = "Default virtual host".into();
        let default_queue_type = self.default_queue_type;
        let first_vhost =
            VhostDefinition { name: vhost.clone(), description, default_queue_type, ..Default::default() };
        let mut seed = self.vhost_defaults.applied_to(first_vhost, |_| false);
        seed.extend([
            Definition::User(User { name: user.clone(), password, tags, ..User::default() }.into()),
            Definition::Permission(Permission { vhost, user, configure, write, read }.into()),
        ]);
        Ok(seed)
    }

    /// The files of definitions to load, with their contents.
    pub fn definitions(&self) -> Result<DefinitionFiles, String> {
        let Some(Sourced { value: path, source }) = &self.definitions else { return Ok(DefinitionFiles::default()) };
        let unreadable =
            |path: &PathBuf, error: io::Error| format!("{source}: cannot read {}: {error}", path.display());
        let files = files_at(path, "json").map_err(|error| unreadable(path, error))?;
        if files.is_empty() {
            return Err(format!("{source}: {} has no .json file", path.display()));
        }
        let read = |file| std::fs::read(&file).map_err(|error| unreadable(&file, error)).map(|bytes| (file, bytes));
        let files = files.into_iter().map(read).collect::<Result<_, _>>()?;
        Ok(DefinitionFiles { files, skips_unchanged: self.skips_unchanged_definitions })
    }
}

fn on_loopback(port: u16, flag: &str) -> Sourced<ListenAddress> {
    Sourced { value: ListenAddress { ip: Some(Ipv4Addr::LOCALHOST.into()), port }, source: flag.into() }
}

/// The addresses of one HTTP service. RabbitMQ has one key for the interface and one for the port. A list of addresses,
/// as the flags give it, overrides both.
#[derive(Default)]
pub(super) struct HttpPorts {
    pub ip: Option<Sourced<IpAddr>>,
    pub port: Option<Sourced<u16>>,
    listed: Option<Vec<Sourced<ListenAddress>>>,
}

impl HttpPorts {
    pub fn add(&mut self, given: &SettingValue<'_>) -> Result<(), SettingError> {
        given.add_address(self.listed.get_or_insert_default())
    }

    /// Whether a setting gives an address for this service, or turns it off.
    pub fn is_set(&self) -> bool {
        self.ip.is_some() || self.port.is_some() || self.listed.is_some()
    }

    fn addresses(&self, default_port: u16) -> Vec<Sourced<ListenAddress>> {
        let ip = self.ip.as_ref();
        let port = self.port.as_ref();
        let value = ListenAddress { ip: ip.map(|it| it.value), port: port.map_or(default_port, |it| it.value) };
        let source = port.map(|it| &it.source).or(ip.map(|it| &it.source)).cloned();
        self.listed.clone().unwrap_or_else(|| Vec::from_iter(source.map(|source| Sourced { value, source })))
    }
}

/// The user, vhost and permissions with which a new broker starts.
#[derive(Clone)]
pub(super) struct FirstUser {
    pub vhost: Name,
    pub user: Name,
    /// `None` stands for `guest`.
    pub password: Option<Sourced<String>>,
    pub tags: Vec<Name>,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Default for FirstUser {
    fn default() -> Self {
        let [configure, write, read] = std::array::from_fn(|_| Pattern::everything());
        let tags = vec!["administrator".into()];
        Self { vhost: "/".into(), user: "guest".into(), password: None, tags, configure, write, read }
    }
}
