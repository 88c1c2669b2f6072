//! `springhare serve`: runs the broker until a signal stops it.

use std::error::Error;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::startup_lines;
use crate::auth_backends::{BackendChain, BackendService, PendingRequests};
use crate::backup::LogSnapshot;
use crate::client::ClientSettings;
use crate::config::{Config, ConfigSources, Environment, LEVELS, LoginBackends};
use crate::id::ShardId;
use crate::logging::Logger;
use crate::management::{self, LogLevelSetter, ManagedNode, ManagementOptions};
use crate::network::{Acceptor, Endpoint, HttpServer, OpenPort, PeerListener, Service};
use crate::shard::{Server, ServerOptions, ShardHandles};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub fn serve(sources: &ConfigSources, environment: &Environment) -> Result<()> {
    let (mut config, warnings) = sources.read(environment)?;
    // These files are read first, so that a mistake in them is reported before the recovery, which may take a while.
    let endpoints = config.endpoints()?;
    let cluster = config.cluster()?;
    let definitions = config.definitions()?;
    let backends = config.logins.load()?;
    let mut log = Logger::start(&config.log)?;
    for warning in warnings.iter().chain(&backends.warnings) {
        tracing::warn!("{warning}");
    }
    raise_soft_limits()?;
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;

    let backend_requests = connect_backends(&mut config, &backends);
    let options = shard_options(&config)?;
    let peer_listener = cluster.map(|cluster| PeerListener::start(cluster, options.shards)).transpose()?;
    let started = match &peer_listener {
        Some(peer_listener) => peer_listener.start_server(&options, || is_told_to_stop(&mut signals))?,
        None => Some(Server::start(&options)?),
    };
    let Some((server, feed)) = started else { return Ok(()) };
    // The thread outlives the shards, since a session cannot close while it waits for a back end.
    let mut backend_thread = None;
    let serve = || -> Result<()> {
        LogSnapshot::remove_leftovers(&options.data_dir)?;
        for shard in 0..options.shards {
            close_to_others(&server.directory().log(shard));
        }
        let node = ManagedNode::new(server.handles(), feed, management_options(&config, &backends, &log)?);
        let service = BackendService {
            chain: backends.for_clients.clone().unwrap_or(BackendChain(Vec::new())),
            oauth2: backends.oauth2.clone(),
            users: node.clone(),
            shards: server.handles(),
        };
        backend_thread = backend_requests.map(|requests| service.start(requests)).transpose()?;
        let http = HttpServer::start(&node, config.http_settings.clone())?;
        let open = |wanted: fn(Service) -> bool| open(&endpoints, wanted, &config, &node, &http, &server.handles());
        let mut ports = Vec::new();
        if let Some(peer_listener) = &peer_listener {
            // An operator needs health checks, metrics and definitions most when the cluster has no majority.
            peer_listener.connect_management(&node, &http)?;
            (ports, _) = open(|service| !service.is_for_clients())?;
            if !peer_listener.await_readiness(|| is_told_to_stop(&mut signals))? {
                return Ok(());
            }
            if !definitions.files.is_empty() && !peer_listener.await_expected_nodes(|| is_told_to_stop(&mut signals))? {
                return Ok(());
            }
        }
        http.block_on(definitions.load(&node))?;
        log.publish_through(server.handles(), &options.settings.node_name)?;
        let (opened, acceptors) = match peer_listener {
            Some(_) => open(Service::is_for_clients)?,
            None => open(|_| true)?,
        };
        ports.extend(opened);
        // Scripts read the line from its end, where they expect the management port and then the AMQP port.
        ports.sort_by_key(|port| port.service == Service::Amqp || !port.service.is_for_clients());
        let urls = Vec::from_iter(ports.iter().map(|port| config.url_of(port)));
        ports.extend(peer_listener.as_ref().map(|peer_listener| peer_listener.port.clone()));
        node.set_listeners(ports.iter().map(OpenPort::describe).collect());
        node.note_start();
        announce(&urls, options.shards);
        if let Some(plugins) = &config.plugins {
            _ = startup_lines::print(&ports, plugins);
        }
        tell_systemd(&[NotifyState::Ready]);
        while signals.forever().next() == Some(SIGHUP) {
            tell_systemd(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?]);
            log.reopen_file();
            reload_certificates(&ports, &node);
            tell_systemd(&[NotifyState::Ready]);
        }
        tracing::info!("stopping");
        tell_systemd(&[NotifyState::Stopping]);
        drop(acceptors);
        http.stop();
        Ok(())
    };
    let outcome = serve().and(server.stop().map_err(Into::into));
    if let Some(runtime) = backend_thread {
        runtime.shutdown_background();
    }
    outcome
}

/// Gives the shards their way to ask the back ends for logging in. `None` if there are only the catalog's own users.
fn connect_backends(config: &mut Config, backends: &LoginBackends) -> Option<PendingRequests> {
    backends.for_clients.as_ref().or(backends.for_management.as_ref())?;
    let (sender, requests) = PendingRequests::new();
    config.clients.login.backend_sender = Some(sender);
    config.clients.login.uses_backends = backends.for_clients.is_some();
    Some(requests)
}

/// Removes other users' access to a log directory, which the first release or a copy may have left open. The group
/// keeps its access.
fn close_to_others(log: &Path) {
    let closed = fs::metadata(log).map(|it| it.permissions().mode()).and_then(|mode| match mode & 0o007 {
        0 => Ok(()),
        _ => fs::set_permissions(log, Permissions::from_mode(mode & 0o7770)),
    });
    if let Err(error) = closed {
        tracing::warn!(log = %log.display(), %error, "cannot keep other users of this host from the messages");
    }
}

fn is_told_to_stop(signals: &mut Signals) -> bool {
    signals.pending().any(|signal| signal != SIGHUP)
}

/// Each connection takes a descriptor and each shard some locked memory, and the usual soft limits are low.
fn raise_soft_limits() -> io::Result<()> {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let limit = getrlimit(resource);
        setrlimit(resource, Rlimit { current: limit.maximum, ..limit })?;
    }
    Ok(())
}

fn shard_options(config: &Config) -> Result<ServerOptions> {
    let memory_limit_bytes = config.memory.limit_bytes()?;
    Ok(ServerOptions {
        shards: config.shards.map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)?,
        io: config.io,
        settings: ClientSettings { retained_memory_bytes: memory_limit_bytes as usize / 4, ..config.clients.clone() },
        amqp_settings: config.amqp_settings,
        data_dir: config.data_dir.clone(),
        memory_limit_bytes,
        disk_free_limit_bytes: config.memory.disk_free_limit_bytes()?,
        store: config.store.clone(),
        seed: config.seed().map_err(|error| format!("cannot make a salt: {error}"))?,
    })
}

fn management_options(config: &Config, backends: &LoginBackends, log: &Logger) -> Result<ManagementOptions> {
    let set_level = log.level_setter();
    let set_by_name = move |name: &str| LEVELS.iter().find(|it| it.0 == name).map(|it| set_level(it.1)).is_some();
    Ok(ManagementOptions {
        settings: config.clients.clone(),
        mqtt: config.mqtt_settings().clone(),
        data_dir: config.data_dir.clone(),
        total_memory_bytes: config.memory.total_bytes()?,
        applied_settings: config.applied.0.clone(),
        config_files: config.files.iter().map(|path| path.display().to_string()).collect(),
        log_files: config.log.locations(),
        enabled_plugins: config.plugins.iter().flat_map(|plugins| plugins.running()).collect(),
        log_level: Some(LogLevelSetter(Arc::new(set_by_name))),
        default_queue_type: config.default_queue_type,
        hashing: config.hashing,
        vhost_defaults: config.vhost_defaults.clone(),
        restrictions: config.restrictions.clone(),
        backends: backends.for_management.clone(),
        sign_on: backends.sign_on.clone(),
        metrics_need_login: config.metrics_need_login,
        metrics_are_per_object: config.metrics_per_object,
    })
}

/// Opens the endpoints of the `wanted` services. None is served unless all their addresses can be bound.
fn open(
    endpoints: &[Endpoint],
    wanted: fn(Service) -> bool,
    config: &Config,
    node: &Arc<ManagedNode>,
    http: &HttpServer,
    shards: &ShardHandles,
) -> Result<(Vec<OpenPort>, Vec<Acceptor>)> {
    let listening = endpoints.iter().filter(|it| wanted(it.service)).map(|endpoint| Ok(endpoint.listen(endpoints)?));
    let (ports, listeners): (Vec<_>, Vec<_>) = listening.collect::<Result<_>>()?;
    node.add_listeners(ports.iter().map(OpenPort::describe));
    let router = management::router(node);
    let mut acceptors = Vec::new();
    let stream_settings = Arc::new(config.stream_settings(&ports));
    if wanted(Service::Stream) {
        let addresses = stream_settings.advertised.clone();
        shards.operate(ShardId::WRITER, |mut operator| operator.advertise_streams(addresses));
    }
    for (port, listener) in ports.iter().zip(listeners) {
        if let Some((preamble, protocol)) = config.client_service(port, &stream_settings) {
            acceptors.push(Acceptor::start(listener, preamble, protocol, shards.clone())?);
        } else if port.service == Service::Metrics {
            http.serve_metrics(listener, port.tls.clone(), management::metrics_router(node))?;
        } else {
            http.serve_management(listener, port.tls.clone(), router.clone())?;
        }
    }
    if !wanted(Service::Management) {
        return Ok((ports, acceptors));
    }
    let by_port =
        ports.iter().filter(|it| it.service == Service::Management).map(|it| format!("port/{}", it.address.port()));
    for name in by_port.chain([format!("node/{}", config.clients.node_name)]) {
        if let Err(error) = http.serve_owner(&format!("springhare/{name}"), router.clone()) {
            tracing::debug!("ctl cannot reach this broker by its {name}: {error}");
        }
    }
    Ok((ports, acceptors))
}

fn announce(urls: &[String], shards: usize) {
    let version = env!("CARGO_PKG_VERSION");
    let urls = urls.join(" and ");
    // The broker keeps serving even if this line cannot be printed.
    let _ = writeln!(io::stdout(), "springhare {version} is ready (shards: {shards}) on {urls}");
}

/// Does nothing unless `NOTIFY_SOCKET` is set.
fn tell_systemd(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot write to NOTIFY_SOCKET: {error}");
    }
}

fn reload_certificates(ports: &[OpenPort], node: &ManagedNode) {
    for (url, tls) in ports.iter().filter_map(|port| Some((port.url(), port.tls.as_ref()?))) {
        let reloaded = tls.reload();
        node.set_listeners(ports.iter().map(OpenPort::describe).collect());
        match reloaded {
            Ok(()) => tracing::info!(url, "certificates reloaded"),
            Err(reason) => tracing::error!(url, reason, "keeping the old certificates"),
        }
    }
}
