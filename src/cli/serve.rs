//! `springhare serve`: runs the broker until a signal stops it.

use std::error::Error;
use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing_appender::non_blocking::NonBlockingBuilder;

use crate::catalog::Definition;
use crate::connection::{Mechanism, Settings};
use crate::management::{self, Listener, Node};
use crate::network::{self, Acceptor, HttpServer};
use crate::shard::{Options, Server};
use crate::store;

pub const DEFAULT_DATA_DIR: &str = "springhare-data";

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen for AMQP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5672", value_parser = resolve)]
    amqp: SocketAddr,
    /// Where to serve the management API, the metrics and the web page
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:15672", value_parser = resolve)]
    http: SocketAddr,
    /// This node's name [default: springhare@HOST]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
    /// Where definitions and messages are kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// The memory to stay within, such as 256MiB [default: 60 % of the machine's or the cgroup's]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// With less free disk space than this, publishers that add to a backlog are blocked
    #[arg(long, value_name = "SIZE", default_value = "50MiB")]
    disk_free_limit: ByteSize,
    /// Confirm once a message is written, and sync only this often; a power cut then loses what was not synced
    #[arg(long, value_name = "MILLIS", value_parser = clap::value_parser!(u64).range(1..=60_000))]
    sync_interval: Option<u64>,
    /// The size of the log's files, from 64KiB to 1GiB
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = segment_size)]
    segment_size: u64,
    /// How much of a file must be garbage for it to be compacted
    #[arg(long, value_name = "PERCENT", default_value_t = 50, value_parser = clap::value_parser!(u8).range(1..=99))]
    compact_at: u8,
    /// How many shards to run [default: one per core within affinity and quota]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    shards: Option<u16>,
    /// Close a channel that leaves a delivery unacked for this long; 0 for never
    #[arg(long, value_name = "MILLIS", default_value_t = Settings::default().consumer_timeout_millis)]
    consumer_timeout: u64,
    /// The login mechanisms to offer, of PLAIN, AMQPLAIN and RABBIT-CR-DEMO [default: PLAIN,AMQPLAIN]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    auth_mechanisms: Option<Vec<Mechanism>>,
    /// The product that clients are told; they choose their behaviour by it
    #[arg(long, value_name = "NAME", default_value_t = Settings::default().product)]
    server_product: String,
    /// The version that clients are told
    #[arg(long, value_name = "VERSION", default_value_t = Settings::default().version)]
    server_version: String,
}

impl Serve {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        // A thread of its own writes the log and drops lines if it must, so that a slow reader cannot stall a shard.
        let (log, _flush_at_exit) = NonBlockingBuilder::default().buffered_lines_limit(4096).finish(io::stderr());
        tracing_subscriber::fmt().with_writer(log).with_ansi(false).with_target(false).init();
        // Each connection takes a descriptor, and the usual soft limit is 1024.
        let descriptors = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors })?;
        let mut signals = Signals::new([SIGTERM, SIGINT])?;
        let shards = match self.shards {
            Some(shards) => shards.into(),
            None => std::thread::available_parallelism()?.get(),
        };
        let own_name = format!("springhare@{}", rustix::system::uname().nodename().to_string_lossy());
        let settings = Settings {
            mechanisms: self.auth_mechanisms.unwrap_or(Settings::default().mechanisms),
            product: self.server_product,
            version: self.server_version,
            node_name: self.node_name.unwrap_or(own_name.clone()),
            cluster_name: own_name,
            consumer_timeout_millis: self.consumer_timeout,
            ..Settings::default()
        };
        let options = Options {
            seed: Definition::defaults(),
            shards,
            settings,
            data_dir: self.data_dir,
            memory_limit_bytes: self.memory_limit.map_or_else(default_memory_limit, |limit| Ok(limit.as_u64()))?,
            disk_free_limit_bytes: self.disk_free_limit.as_u64(),
            store: store::Config {
                segment_bytes: self.segment_size,
                garbage_percent: self.compact_at,
                sync_interval_millis: self.sync_interval,
            },
        };
        let (server, feed) = Server::start(&options)?;
        let serve = || {
            let node = Node::new(server.remote(), feed, management_options(&options));
            let (amqp, http) = (network::listen(self.amqp, "--amqp")?, network::listen(self.http, "--http")?);
            let [amqp_address, http_address] = [amqp.local_addr()?, http.local_addr()?];
            let listeners = [("amqp", amqp_address), ("http", http_address)];
            node.set_listeners(
                listeners.map(|(protocol, address)| Listener { protocol, address, certificate_expiry: None }).into(),
            );
            let (management, router) = (HttpServer::start(&node)?, management::router(&node));
            management.serve(http, router.clone())?;
            for name in [format!("port/{}", http_address.port()), format!("node/{}", options.settings.node_name)] {
                if let Err(error) = management.serve_owner(&format!("springhare/{name}"), router.clone()) {
                    tracing::debug!("ctl cannot reach this broker by its {name}: {error}");
                }
            }
            let acceptor = Acceptor::start(amqp, server.remote())?;
            let version = env!("CARGO_PKG_VERSION");
            // The broker serves just as well if nobody reads this.
            let _ = writeln!(
                io::stdout(),
                "springhare {version} is ready (shards: {shards}) on http://{http_address} and amqp://{amqp_address}"
            );
            signals.forever().next();
            tracing::info!("stopping");
            acceptor.stop();
            management.stop();
            Ok(())
        };
        let served: Result<(), Box<dyn Error>> = serve();
        served.and(server.stop().map_err(Into::into))
    }
}

fn management_options(options: &Options) -> management::Options {
    management::Options {
        settings: options.settings.clone(),
        data_dir: options.data_dir.clone(),
        memory_limit_bytes: options.memory_limit_bytes,
        disk_free_limit_bytes: options.disk_free_limit_bytes,
        default_queue_type: Default::default(),
        hashing: Default::default(),
        metrics_need_login: false,
        metrics_are_per_object: false,
    }
}

fn resolve(address: &str) -> io::Result<SocketAddr> {
    address.to_socket_addrs()?.next().ok_or_else(|| io::Error::other("the host has no address"))
}

fn segment_size(size: &str) -> Result<u64, String> {
    let bytes = size.parse::<ByteSize>()?.as_u64();
    (64 << 10..=1 << 30).contains(&bytes).then_some(bytes).ok_or_else(|| "expected 64KiB to 1GiB".into())
}

fn default_memory_limit() -> Result<u64, sysinfo::Error> {
    let mut system = sysinfo::System::new()?;
    system.refresh_memory();
    let this = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(
        sysinfo::ProcessesToUpdate::Some(&[this]),
        false,
        sysinfo::ProcessRefreshKind::nothing(),
    );
    let cgroup = system.process(this).and_then(sysinfo::Process::cgroup_limits);
    Ok(cgroup.map_or(system.total_memory(), |limits| limits.total_memory) / 10 * 6)
}
