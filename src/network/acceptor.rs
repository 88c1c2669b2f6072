//! Accepts clients' connections, reads their PROXY header, completes their TLS handshake, and hands them to the shards.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::runtime::{self, Runtime};

use super::port::{LimitedListener, with_timeout};
use super::tcp_options::TcpOptions;
use super::{CertificateLogin, ServerTls, proxy, tls};
use crate::auth::Origin;
use crate::limits;
use crate::shard::{AcceptedSocket, PortProtocol, ShardHandles};

/// The steps that a client completes on one port before it speaks its protocol.
#[derive(Clone)]
pub struct Preamble {
    pub tcp: TcpOptions,
    pub has_proxy_header: bool,
    pub tls: Option<Arc<ServerTls>>,
    pub login: CertificateLogin,
    /// The time limit for the PROXY header, and separately for the TLS handshake.
    pub timeout: Duration,
}

impl Default for Preamble {
    fn default() -> Self {
        let timeout = Duration::from_millis(limits::TLS_HANDSHAKE_MILLIS);
        Self {
            tcp: TcpOptions::default(),
            has_proxy_header: false,
            tls: None,
            login: CertificateLogin::default(),
            timeout,
        }
    }
}

impl Preamble {
    async fn complete(
        &self,
        mut stream: TcpStream,
        mut origin: Origin,
        protocol: PortProtocol,
    ) -> Option<AcceptedSocket> {
        if let Err(error) = self.tcp.apply_to_connection(&SockRef::from(&stream)) {
            tracing::warn!(peer = %origin.peer, %error, "cannot apply tcp_listen_options");
        }
        if self.has_proxy_header {
            let peer = origin.peer;
            let header = proxy::read_header(&mut stream, origin);
            origin = with_timeout("the PROXY header", peer, self.timeout, header).await?;
        }
        let mut session = None;
        if let Some(tls) = &self.tls {
            let secured =
                with_timeout("the TLS handshake", origin.peer, self.timeout, tls.handshake_as_server(stream)).await?;
            let (socket, established) = secured.into_inner();
            origin.tls = Some(tls::facts(&established, &self.login).into());
            stream = socket;
            session = Some(established.into());
        }
        Some(AcceptedSocket { socket: stream.into_std().ok()?.into(), origin, tls: session, protocol })
    }
}

/// The thread that accepts connections on one port for clients. Each port has its own, so that many handshakes on one do not
/// delay another. The thread ends when this is dropped.
pub struct Acceptor {
    _runtime: Runtime,
}

impl Acceptor {
    pub fn start(
        listener: TcpListener,
        preamble: Preamble,
        protocol: PortProtocol,
        shards: ShardHandles,
    ) -> io::Result<Self> {
        let applied = preamble.tcp.apply_to_listener(&listener);
        applied.map_err(|error| io::Error::other(format!("cannot apply tcp_listen_options: {error}")))?;
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).thread_name("acceptor").enable_all().build()?;
        let mut limited = runtime.block_on(async { LimitedListener::new(listener, limits::HANDSHAKES) })?;
        runtime.spawn(async move {
            loop {
                let (stream, origin, permit) = limited.next(|| shards.descriptors().amqp).await;
                let (preamble, protocol) = (preamble.clone(), protocol.clone());
                let shards = shards.clone();
                let is_plain = !preamble.has_proxy_header && preamble.tls.is_none();
                let hand_over = async move {
                    if let Some(accepted) = preamble.complete(stream, origin, protocol).await {
                        shards.serve(accepted);
                    }
                    drop(permit);
                };
                if is_plain { hand_over.await } else { drop(tokio::spawn(hand_over)) }
            }
        });
        Ok(Self { _runtime: runtime })
    }
}
