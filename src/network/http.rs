//! Serves management on a thread of its own: over TCP, and to the broker's own system user over Unix sockets.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net as unix;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net};

use axum::http::HeaderMap;
use axum::response::Response;
use axum::{Extension, Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use tokio::runtime::{self, Runtime};
use tokio::sync::Semaphore;

use super::cors::CorsSettings;
use super::path_prefix::PathPrefix;
use super::port::{ACCEPT_RETRY_DELAY, LimitedListener, with_timeout};
use super::{OpenPort, ServerTls, Service};
use crate::limits;
use crate::management::{ManagedNode, RequestPeer};

/// The limits, headers and paths of the HTTP ports.
#[derive(Clone, Debug)]
pub struct HttpSettings {
    /// The most connections on each port.
    pub connections: usize,
    /// The time limit for the head of each request, counted from the end of the previous request.
    pub head_timeout: Duration,
    pub handshake_timeout: Duration,
    /// Headers that are added to every response.
    pub headers: HeaderMap,
    pub cors: CorsSettings,
    /// Where the management ports have the API, the page and the metrics.
    pub path_prefix: PathPrefix,
    /// Where the ports for metrics have them.
    pub metrics_path: PathPrefix,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            connections: limits::HTTP_CONNECTIONS,
            head_timeout: Duration::from_millis(limits::REQUEST_HEAD_MILLIS),
            handshake_timeout: Duration::from_millis(limits::TLS_HANDSHAKE_MILLIS),
            headers: HeaderMap::new(),
            cors: CorsSettings::default(),
            path_prefix: PathPrefix::default(),
            metrics_path: PathPrefix::of_metrics(),
        }
    }
}

impl HttpSettings {
    /// The URL of a port, with the path at which its service is.
    pub fn url_of(&self, port: &OpenPort) -> String {
        match port.service {
            Service::Management => format!("{}{}", port.url(), self.path_prefix),
            Service::Metrics => format!("{}{}", port.url(), self.metrics_path),
            _ => port.url(),
        }
    }
}

/// The management thread, on which all HTTP ports are served.
pub struct HttpServer {
    runtime: Runtime,
    node: Arc<ManagedNode>,
    settings: HttpSettings,
}

impl HttpServer {
    pub fn start(node: &Arc<ManagedNode>, settings: HttpSettings) -> io::Result<Self> {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).thread_name("management").enable_all().build()?;
        runtime.spawn(node.clone().keep_current());
        Ok(Self { runtime, node: node.clone(), settings })
    }

    pub(super) fn handle(&self) -> runtime::Handle {
        self.runtime.handle().clone()
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub fn serve_management(
        &self,
        listener: net::TcpListener,
        tls: Option<Arc<ServerTls>>,
        router: Router,
    ) -> io::Result<()> {
        self.serve(listener, tls, self.settings.path_prefix.mount_management(self.settings.cors.apply(router)))
    }

    pub fn serve_metrics(
        &self,
        listener: net::TcpListener,
        tls: Option<Arc<ServerTls>>,
        router: Router,
    ) -> io::Result<()> {
        self.serve(listener, tls, self.settings.metrics_path.mount_metrics(router))
    }

    fn serve(&self, listener: net::TcpListener, tls: Option<Arc<ServerTls>>, router: Router) -> io::Result<()> {
        let _within = self.runtime.enter();
        let HttpSettings { connections, head_timeout, handshake_timeout, headers, .. } = self.settings.clone();
        // Connections inherit this timeout. It disconnects a client that does not read its response.
        SockRef::from(&listener).set_tcp_user_timeout(Some(Duration::from_millis(limits::TRANSFER_MILLIS)))?;
        let mut limited = LimitedListener::new(listener, connections)?;
        let node = self.node.clone();
        let router = router.layer(middleware::map_response(move |mut response: Response| {
            response.headers_mut().extend(headers.clone());
            std::future::ready(response)
        }));
        self.runtime.spawn(async move {
            loop {
                let (stream, origin, permit) = limited.next(|| node.descriptors().management).await;
                let tls = tls.clone();
                let router = router.clone();
                tokio::spawn(async move {
                    let address = origin.peer;
                    let peer = RequestPeer::Network(origin);
                    let _permit = permit;
                    let Some(tls) = tls else { return serve_connection(stream, peer, router, head_timeout).await };
                    let handshake =
                        with_timeout("the TLS handshake", address, handshake_timeout, tls.handshake_as_server(stream));
                    if let Some(stream) = handshake.await {
                        serve_connection(stream, peer, router, head_timeout).await;
                    }
                });
            }
        });
        Ok(())
    }

    /// Serves `springhare ctl` on an abstract Unix socket. Such a socket has no file mode, so the peer's user id
    /// decides what it may do.
    pub fn serve_owner(&self, name: &str, router: Router) -> io::Result<()> {
        let _within = self.runtime.enter();
        let listener = unix::UnixListener::bind_addr(&unix::SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        let owners = [0, rustix::process::geteuid().as_raw()];
        let permits = Arc::new(Semaphore::new(self.settings.connections));
        let timeout = self.settings.head_timeout;
        let node = self.node.clone();
        self.runtime.spawn(async move {
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                };
                // Only other system users count toward the limit on connections, so that they cannot lock the owner
                // out.
                let (peer, permit) = if stream.peer_cred().is_ok_and(|peer| owners.contains(&peer.uid())) {
                    (RequestPeer::Owner, None)
                } else if !node.descriptors().management.admits(&stream) {
                    continue;
                } else {
                    let Ok(permit) = permits.clone().try_acquire_owned() else { continue };
                    (RequestPeer::Stranger, Some(permit))
                };
                let connection = serve_connection(stream, peer, router.clone(), timeout);
                tokio::spawn(async move {
                    connection.await;
                    drop(permit);
                });
            }
        });
        Ok(())
    }

    pub fn stop(self) {
        self.runtime.shutdown_timeout(Duration::from_secs(1));
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: RequestPeer,
    router: Router,
    timeout: Duration,
) {
    let service = TowerToHyperService::new(tower_layer::Layer::layer(&Extension(peer), router));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(timeout);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("an HTTP connection has ended: {error}");
    }
}
