//! Accepts clients' connections, reads their PROXY header, completes their TLS handshake and their upgrade to a
//! WebSocket, and hands them to the shards.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{self, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::port::{LimitedListener, with_timeout};
use super::tcp_options::TcpOptions;
use super::{CertificateLogin, ServerTls, WebSocketSettings, proxy, tls};
use crate::auth::Origin;
use crate::limits;
use crate::shard::{AcceptedSocket, AcceptedWebSocket, PortProtocol, ShardHandles};

/// The steps that a client completes on one port before it speaks its protocol.
#[derive(Clone)]
pub struct Preamble {
    pub tcp: TcpOptions,
    pub has_proxy_header: bool,
    pub tls: Option<Arc<ServerTls>>,
    pub login: CertificateLogin,
    /// Which name in a certificate is the client's id, if any is.
    pub client_id: Option<CertificateLogin>,
    pub web_socket: Option<Arc<WebSocketSettings>>,
    /// The time limit for each of the PROXY header, the TLS handshake and the upgrade.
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
            client_id: None,
            web_socket: None,
            timeout,
        }
    }
}

impl Preamble {
    async fn complete(
        &self,
        mut stream: TcpStream,
        mut origin: Origin,
        mut protocol: PortProtocol,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Option<AcceptedSocket> {
        if let Err(error) = self.tcp.apply_to_connection(&SockRef::from(&stream)) {
            tracing::warn!(peer = %origin.peer, %error, "cannot apply tcp_listen_options");
        }
        if self.has_proxy_header {
            let peer = origin.peer;
            let header = proxy::read_header(&mut stream, origin);
            origin = with_timeout("the PROXY header", peer, self.timeout, header).await?;
        }
        let (mut session, mut web_socket) = (None, None);
        if let Some(tls) = &self.tls {
            let mut secured =
                with_timeout("the TLS handshake", origin.peer, self.timeout, tls.handshake_as_server(stream)).await?;
            if let Some(settings) = &self.web_socket {
                web_socket = Some(self.upgrade(settings, &mut secured, &mut origin, &mut protocol).await?);
            }
            let (socket, established) = secured.into_inner();
            origin.tls = Some(tls::facts(&established, &self.login, self.client_id).into());
            stream = socket;
            session = Some(established.into());
        } else if let Some(settings) = &self.web_socket {
            web_socket = Some(self.upgrade(settings, &mut stream, &mut origin, &mut protocol).await?);
        }
        let web_socket = web_socket.map(|accepted| AcceptedWebSocket { permit, ..accepted }.into());
        Some(AcceptedSocket { socket: stream.into_std().ok()?.into(), origin, tls: session, web_socket, protocol })
    }

    /// Notes what the request says of the client in `origin`, and its credentials in `protocol`.
    async fn upgrade(
        &self,
        settings: &WebSocketSettings,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        origin: &mut Origin,
        protocol: &mut PortProtocol,
    ) -> Option<AcceptedWebSocket> {
        let upgrade =
            with_timeout("the WebSocket upgrade", origin.peer, self.timeout, settings.upgrade(stream)).await?;
        origin.web_socket = Some(upgrade.opener);
        if let (PortProtocol::Stomp(settings), Some(login)) = (protocol, upgrade.login) {
            Arc::make_mut(settings).default_login = login;
        }
        Some(AcceptedWebSocket { framing: settings.framing, early_input: upgrade.early_input, permit: None })
    }

    /// Whether the client must send something before it is handed to a shard.
    fn awaits_client(&self) -> bool {
        self.has_proxy_header || self.tls.is_some() || self.web_socket.is_some()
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
        let max_connections = preamble.web_socket.as_ref().and_then(|settings| settings.max_connections);
        let connections = max_connections.map(|count| Arc::new(Semaphore::new(count)));
        runtime.spawn(async move {
            loop {
                let connection_permit = match &connections {
                    Some(connections) => connections.clone().acquire_owned().await.ok(),
                    None => None,
                };
                let (stream, origin, permit) = limited.next(|| shards.descriptors().amqp).await;
                let (preamble, protocol) = (preamble.clone(), protocol.clone());
                let shards = shards.clone();
                let awaits_client = preamble.awaits_client();
                let hand_over = async move {
                    if let Some(accepted) = preamble.complete(stream, origin, protocol, connection_permit).await {
                        shards.serve(accepted);
                    }
                    drop(permit);
                };
                if awaits_client { drop(tokio::spawn(hand_over)) } else { hand_over.await }
            }
        });
        Ok(Self { _runtime: runtime })
    }
}
