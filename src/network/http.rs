//! Serves management on a thread of its own: over TCP, and to the broker's own system user over Unix sockets.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net as unix;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net};

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::{self, Runtime};

use crate::connection::Origin;
use crate::management::{Node, Peer};

const RETRY: Duration = Duration::from_millis(100);

pub struct HttpServer {
    runtime: Runtime,
}

impl HttpServer {
    pub fn start(node: &Arc<Node>) -> io::Result<Self> {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).thread_name("management").enable_all().build()?;
        runtime.spawn(node.clone().keep_current());
        Ok(Self { runtime })
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub fn serve(&self, listener: net::TcpListener, router: Router) -> io::Result<()> {
        let _within = self.runtime.enter();
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        self.runtime.spawn(async move {
            loop {
                match listener
                    .accept()
                    .await
                    .and_then(|(stream, peer)| Ok((Origin::new(peer, stream.local_addr()?), stream)))
                {
                    Ok((origin, stream)) => {
                        let _ = stream.set_nodelay(true);
                        converse(stream, Peer::Network(origin), &router);
                    }
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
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
        self.runtime.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        let is_owner = stream.peer_cred().is_ok_and(|peer| owners.contains(&peer.uid()));
                        converse(stream, if is_owner { Peer::Owner } else { Peer::Stranger }, &router);
                    }
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
            }
        });
        Ok(())
    }

    pub fn stop(self) {
        self.runtime.shutdown_timeout(Duration::from_secs(1));
    }
}

fn converse(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, peer: Peer, router: &Router) {
    let service = TowerToHyperService::new(tower_layer::Layer::layer(&Extension(peer), router.clone()));
    tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
}
