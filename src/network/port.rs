//! Turns the addresses of the configuration into listening sockets, and accepts connections on them.

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ServerTls;
use crate::auth::Origin;
use crate::management::ListenerFacts;
use crate::shard::DescriptorLimit;

/// How long an acceptor rests after a failure, such as having run out of descriptors.
pub(super) const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The least time between two warnings that a port is refusing clients.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A setting's value, with the flag or line that gave it. An error that shows up later, when the value is used, can
/// then name its source.
#[derive(Clone, Debug, Default)]
pub struct Sourced<T> {
    pub value: T,
    pub source: String,
}

impl<T> Sourced<T> {
    /// An error message that starts with the setting's source.
    pub fn error_at_source(&self, cause: impl Display) -> String {
        format!("{}: {cause}", self.source)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenAddress {
    /// `None` for all interfaces, by IPv4 and IPv6.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl From<SocketAddr> for ListenAddress {
    fn from(address: SocketAddr) -> Self {
        Self { ip: Some(address.ip()), port: address.port() }
    }
}

/// What a port serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Amqp,
    Stream,
    Mqtt,
    Stomp,
    WebMqtt,
    WebStomp,
    Management,
    Metrics,
    Cluster,
}

impl Service {
    /// Whether the shards serve its connections. Such a port opens only once the node is ready.
    pub fn is_for_clients(self) -> bool {
        !matches!(self, Self::Management | Self::Metrics | Self::Cluster)
    }
}

/// A port that the configuration asks for.
pub struct Endpoint {
    pub service: Service,
    pub address: Sourced<ListenAddress>,
    pub tls: Option<Arc<ServerTls>>,
}

impl Endpoint {
    /// Opens the port. An IPv6 address also accepts IPv4, unless another endpoint in `all` has an IPv4 address on the
    /// same port.
    pub fn listen(&self, all: &[Self]) -> Result<(OpenPort, TcpListener), String> {
        let ListenAddress { ip, port } = self.address.value;
        let takes_ipv4 =
            |other: ListenAddress| port != 0 && other.port == port && other.ip.is_some_and(|ip| ip.is_ipv4());
        let only_v6 = all.iter().any(|other| takes_ipv4(other.address.value));
        let has_ipv6 = || Socket::new(Domain::IPV6, Type::STREAM, None).is_ok();
        let ip =
            ip.unwrap_or_else(|| if has_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() });
        let wanted = SocketAddr::new(ip, port);
        let listen = || {
            let socket = Socket::new(Domain::for_address(wanted), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            if ip.is_ipv6() {
                socket.set_only_v6(only_v6)?;
            }
            socket.bind(&wanted.into())?;
            // Many clients that reconnect at once need a long backlog. The kernel caps this value.
            socket.listen(i32::MAX)?;
            let listener = TcpListener::from(socket);
            Ok((OpenPort { service: self.service, address: listener.local_addr()?, tls: self.tls.clone() }, listener))
        };
        listen().map_err(|error: io::Error| {
            let is_taken = error.kind() == io::ErrorKind::AddrInUse;
            let remedy = if is_taken { "; stop the program that uses it, or choose another address" } else { "" };
            self.address.error_at_source(format!("cannot listen on {wanted}: {error}{remedy}"))
        })
    }
}

/// An endpoint that listens.
#[derive(Clone)]
pub struct OpenPort {
    pub service: Service,
    pub address: SocketAddr,
    pub tls: Option<Arc<ServerTls>>,
}

impl OpenPort {
    pub fn url(&self) -> String {
        let [plain, secure] = match self.service {
            Service::Amqp => ["amqp", "amqps"],
            Service::Stream => ["rabbitmq-stream", "rabbitmq-stream+tls"],
            Service::Mqtt => ["mqtt", "mqtts"],
            Service::Stomp => ["stomp", "stomps"],
            Service::WebMqtt => ["mqtt+ws", "mqtt+wss"],
            Service::WebStomp => ["stomp+ws", "stomp+wss"],
            Service::Management | Service::Metrics => ["http", "https"],
            Service::Cluster => ["cluster", "clusters"],
        };
        format!("{}://{}", if self.tls.is_some() { secure } else { plain }, self.address)
    }

    pub fn describe(&self) -> ListenerFacts {
        let [plain, secure] = match self.service {
            Service::Amqp => ["amqp", "amqp/ssl"],
            Service::Stream => ["stream", "stream/ssl"],
            Service::Mqtt => ["mqtt", "mqtt/ssl"],
            Service::Stomp => ["stomp", "stomp/ssl"],
            Service::WebMqtt => ["http/web-mqtt", "https/web-mqtt"],
            Service::WebStomp => ["http/web-stomp", "https/web-stomp"],
            Service::Management => ["http", "https"],
            Service::Metrics => ["http/prometheus", "https/prometheus"],
            Service::Cluster => ["clustering"; 2],
        };
        ListenerFacts {
            protocol: if self.tls.is_some() { secure } else { plain },
            address: self.address,
            certificate: self.tls.as_deref().map(ServerTls::certificate),
        }
    }
}

/// A listener that limits how many accepted connections are in progress. Further clients wait in the kernel's backlog.
pub(super) struct LimitedListener {
    listener: tokio::net::TcpListener,
    permits: Arc<Semaphore>,
    warned_at: Option<Instant>,
}

impl LimitedListener {
    /// Must be called within a runtime.
    pub fn new(listener: TcpListener, permits: usize) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener: tokio::net::TcpListener::from_std(listener)?,
            permits: Semaphore::new(permits).into(),
            warned_at: None,
        })
    }

    /// Accepts the next connection, which counts toward the limit until its permit is dropped. A socket whose
    /// descriptor is above the ceiling is closed at once.
    pub async fn next(&mut self, ceiling: impl Fn() -> DescriptorLimit) -> (TcpStream, Origin, OwnedSemaphorePermit) {
        let permit = self.permits.clone().acquire_owned().await.expect("the semaphore is never closed");
        loop {
            match self.listener.accept().await {
                Ok((stream, peer)) if !ceiling().admits(&stream) => {
                    if self.warned_at.is_none_or(|then| then.elapsed() > WARNING_INTERVAL) {
                        self.warned_at = Some(Instant::now());
                        tracing::warn!(%peer, "turning clients away: descriptors have run out; raise `ulimit -n`");
                    }
                }
                Ok((stream, peer)) => {
                    // This fails only for a peer that has already gone.
                    if let Ok(local) = stream.set_nodelay(true).and(stream.local_addr()) {
                        return (stream, Origin::new(peer, local), permit);
                    }
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}

/// Runs a step that comes before the first request, such as the TLS handshake, with a timeout. Logs why it failed.
pub(super) async fn with_timeout<T>(
    step: &str,
    peer: SocketAddr,
    timeout: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> Option<T> {
    let result = tokio::time::timeout(timeout, work).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    match result.as_ref().map_err(|error| (error, error.kind())) {
        Ok(_) => {}
        // This is how probes of the port end.
        Err((_, io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)) => {
            tracing::debug!(%peer, "the client hung up during {step}");
        }
        Err((error, _)) => tracing::warn!(%peer, reason = error.to_string(), "closing connection: {step} failed"),
    }
    result.ok()
}
