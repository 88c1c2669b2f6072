//! Accepts AMQP connections, sees them through what comes before AMQP, and deals them out to the shards.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::runtime::{self, Runtime};

use super::port::{Gate, patiently};
use super::{CertificateLogin, ServerTls, proxy, tls};
use crate::auth::Origin;
use crate::limits;
use crate::shard::{AcceptedSocket, ShardHandles};

/// What a client goes through before it speaks AMQP.
#[derive(Clone)]
pub struct Preamble {
    pub has_proxy_header: bool,
    pub tls: Option<Arc<ServerTls>>,
    pub login: CertificateLogin,
    /// For the header, and again for the handshake.
    pub patience: Duration,
}

impl Default for Preamble {
    fn default() -> Self {
        let patience = Duration::from_millis(limits::TLS_HANDSHAKE_MILLIS);
        Self { has_proxy_header: false, tls: None, login: CertificateLogin::default(), patience }
    }
}

impl Preamble {
    async fn go_through(&self, mut stream: TcpStream, mut origin: Origin) -> Option<AcceptedSocket> {
        if self.has_proxy_header {
            let (peer, header) = (origin.peer, proxy::read_header(&mut stream, origin));
            origin = patiently("the PROXY header", peer, self.patience, header).await?;
        }
        let mut session = None;
        if let Some(tls) = &self.tls {
            let secured = patiently("the TLS handshake", origin.peer, self.patience, tls.shake_hands(stream)).await?;
            let (socket, established) = secured.into_inner();
            origin.tls = Some(tls::facts(&established, &self.login).into());
            (stream, session) = (socket, Some(established.into()));
        }
        Some(AcceptedSocket { socket: stream.into_std().ok()?.into(), origin, tls: session })
    }
}

/// Each port has a thread of its own, so that a crowd of handshakes on one does not delay another. It ends on drop.
pub struct Acceptor {
    _runtime: Runtime,
}

impl Acceptor {
    pub fn start(listener: TcpListener, preamble: Preamble, shards: ShardHandles) -> io::Result<Self> {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).thread_name("acceptor").enable_all().build()?;
        let mut gate = runtime.block_on(async { Gate::new(listener, limits::HANDSHAKES) })?;
        runtime.spawn(async move {
            loop {
                let (stream, origin, place) = gate.next(|| shards.descriptors().amqp).await;
                let (preamble, shards) = (preamble.clone(), shards.clone());
                let is_plain = !preamble.has_proxy_header && preamble.tls.is_none();
                let hand_over = async move {
                    preamble.go_through(stream, origin).await.into_iter().for_each(|arrival| shards.serve(arrival));
                    drop(place);
                };
                if is_plain { hand_over.await } else { drop(tokio::spawn(hand_over)) }
            }
        });
        Ok(Self { _runtime: runtime })
    }
}
