//! `springhare serve`: runs the broker until a signal stops it.

use std::error::Error;
use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing_appender::non_blocking::NonBlockingBuilder;

use crate::connection::{Mechanism, Settings};
use crate::shard::{Options, Server};

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen for AMQP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5672", value_parser = resolve)]
    amqp: SocketAddr,
    /// Reserved for the management API; nothing listens there yet
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:15672", value_parser = resolve)]
    http: SocketAddr,
    /// Reserved for the store; nothing is written there yet
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How many shards to run [default: one per core within affinity and quota]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    shards: Option<u16>,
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
        let settings = Settings {
            mechanisms: self.auth_mechanisms.unwrap_or(Settings::default().mechanisms),
            product: self.server_product,
            version: self.server_version,
            cluster_name: format!("springhare@{}", rustix::system::uname().nodename().to_string_lossy()),
        };
        let server = Server::start(Options { amqp: self.amqp, shards, settings })?;
        let (version, address) = (env!("CARGO_PKG_VERSION"), server.amqp_address());
        // The broker serves just as well if nobody reads this.
        let _ = writeln!(io::stdout(), "springhare {version} is ready (shards: {shards}) on amqp://{address}");
        signals.forever().next();
        tracing::info!("stopping");
        server.stop();
        Ok(())
    }
}

fn resolve(address: &str) -> io::Result<SocketAddr> {
    address.to_socket_addrs()?.next().ok_or_else(|| io::Error::other("the host has no address"))
}
