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

use super::ServerTls;
use super::port::{Gate, RETRY, patiently};
use crate::limits;
use crate::management::{ManagedNode, RequestPeer};

#[derive(Clone, Debug)]
pub struct HttpSettings {
    /// On each port.
    pub connections: usize,
    /// For the head of each request, from the end of the last.
    pub head_patience: Duration,
    pub handshake_patience: Duration,
    /// For every answer.
    pub headers: HeaderMap,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            connections: limits::HTTP_CONNECTIONS,
            head_patience: Duration::from_millis(limits::REQUEST_HEAD_MILLIS),
            handshake_patience: Duration::from_millis(limits::TLS_HANDSHAKE_MILLIS),
            headers: HeaderMap::new(),
        }
    }
}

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

    pub fn serve(&self, listener: net::TcpListener, tls: Option<Arc<ServerTls>>, router: Router) -> io::Result<()> {
        let _within = self.runtime.enter();
        let HttpSettings { connections, head_patience, handshake_patience, headers } = self.settings.clone();
        // Connections inherit this. It frees the place of a client that does not read its answer.
        SockRef::from(&listener).set_tcp_user_timeout(Some(Duration::from_millis(limits::TRANSFER_MILLIS)))?;
        let (mut gate, node) = (Gate::new(listener, connections)?, self.node.clone());
        let router = router.layer(middleware::map_response(move |mut response: Response| {
            response.headers_mut().extend(headers.clone());
            std::future::ready(response)
        }));
        self.runtime.spawn(async move {
            loop {
                let (stream, origin, place) = gate.next(|| node.descriptors().management).await;
                let (tls, router) = (tls.clone(), router.clone());
                tokio::spawn(async move {
                    let (address, peer, _place) = (origin.peer, RequestPeer::Network(origin), place);
                    let Some(tls) = tls else { return converse(stream, peer, router, head_patience).await };
                    let handshake =
                        patiently("the TLS handshake", address, handshake_patience, tls.shake_hands(stream));
                    if let Some(stream) = handshake.await {
                        converse(stream, peer, router, head_patience).await;
                    }
                });
            }
        });
        Ok(())
    }

    /// An abstract socket has no file and no mode, so the peer's user id decides.
    pub fn serve_owner(&self, name: &str, router: Router) -> io::Result<()> {
        let _within = self.runtime.enter();
        let listener = unix::UnixListener::bind_addr(&unix::SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        let (listener, owners) = (UnixListener::from_std(listener)?, [0, rustix::process::geteuid().as_raw()]);
        let (places, patience) = (Arc::new(Semaphore::new(self.settings.connections)), self.settings.head_patience);
        let node = self.node.clone();
        self.runtime.spawn(async move {
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(RETRY).await;
                    continue;
                };
                // Only strangers need a place, so that they cannot keep the owner out.
                let (peer, place) = if stream.peer_cred().is_ok_and(|peer| owners.contains(&peer.uid())) {
                    (RequestPeer::Owner, None)
                } else if !node.descriptors().management.admits(&stream) {
                    continue;
                } else {
                    let Ok(place) = places.clone().try_acquire_owned() else { continue };
                    (RequestPeer::Stranger, Some(place))
                };
                let conversation = converse(stream, peer, router.clone(), patience);
                tokio::spawn(async move { (conversation.await, drop(place)) });
            }
        });
        Ok(())
    }

    pub fn stop(self) {
        self.runtime.shutdown_timeout(Duration::from_secs(1));
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, peer: RequestPeer, router: Router, patience: Duration) {
    let service = TowerToHyperService::new(tower_layer::Layer::layer(&Extension(peer), router));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(patience);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("an HTTP connection has ended: {error}");
    }
}
