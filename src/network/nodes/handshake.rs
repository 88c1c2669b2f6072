//! How a connection between nodes begins: the greeting, TLS, and each side's proof of the secret.
//!
//! Only the greeting is in the clear, so that nodes which do not fit together can log why. Nothing else is sent to a
//! peer, or believed of it, before it has proved the secret. All that follows, until the packets, is JSON with its
//! length before it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::ephemeral_tls::EphemeralTls;
use super::messages::DialPurpose;
use super::secret::{self, ClusterSecret};
use crate::network::ServerTls;

const MAGIC: [u8; 12] = *b"springhare\r\n";
/// The version of the handshake and of the packets' framing.
const VERSION: u32 = 2;
/// The timeout for everything up to the answer to a [`DialPurpose`] that needs no work.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const FRAME_BYTES: u32 = 1 << 20;
/// The most that one system call reads or writes. By itself, rustls reads 4 to 18 KiB at a time, and writes 64 KiB.
const SOCKET_BYTES: usize = 256 << 10;

/// A stream that can be read and written, whichever end of TLS it is.
pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// An encrypted connection to another node.
pub type PeerStream = Box<dyn Duplex>;

/// Where the keys for TLS between nodes come from.
enum PeerEncryption {
    /// Both nodes show a certificate, as `cluster.ssl` configures it.
    Certificates(Arc<ServerTls>),
    Ephemeral(EphemeralTls),
}

/// The secret and the TLS settings with which this node dials and accepts other nodes.
pub struct PeerCredentials {
    secret: ClusterSecret,
    encryption: PeerEncryption,
}

impl PeerCredentials {
    pub fn new(secret: &[u8], certificates: Option<Arc<ServerTls>>) -> io::Result<Self> {
        let encryption = match certificates {
            Some(tls) => PeerEncryption::Certificates(tls),
            None => PeerEncryption::Ephemeral(EphemeralTls::generate()?),
        };
        Ok(Self { secret: ClusterSecret::new(secret), encryption })
    }

    /// Connects to a node, authenticates it and sends it `purpose`. A host name is resolved each time.
    pub async fn dial(&self, address: &str, purpose: &DialPurpose) -> io::Result<PeerStream> {
        let dial = async {
            let mut socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            self.greet(&mut socket).await?;
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
            let mut stream = match &self.encryption {
                PeerEncryption::Certificates(tls) => tls.dial(host, socket).await?,
                PeerEncryption::Ephemeral(tls) => tls.dial(socket).await?,
            };
            stream.get_mut().1.set_buffer_limit(Some(SOCKET_BYTES));
            let binding = secret::channel_binding(stream.get_ref().1)?;
            let mut stream: PeerStream = Box::new(stream);
            self.secret.prove_as_dialler(&binding, &mut stream).await?;
            send(&mut stream, purpose).await.map(|()| stream)
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, dial).await?
    }

    pub async fn accept(&self, mut socket: TcpStream) -> io::Result<(PeerStream, DialPurpose)> {
        self.greet(&mut socket).await?;
        let socket = BufReader::with_capacity(SOCKET_BYTES, socket);
        let stream = match &self.encryption {
            PeerEncryption::Certificates(tls) => tls.handshake_as_server(socket).await?,
            PeerEncryption::Ephemeral(tls) => tls.accept(socket).await?,
        };
        let binding = secret::channel_binding(stream.get_ref().1)?;
        let mut stream: PeerStream = Box::new(stream);
        self.secret.prove_as_listener(&binding, &mut stream).await?;
        receive(&mut stream).await.map(|purpose| (stream, purpose))
    }

    /// Each side sends the magic, its version, and whether it uses certificates.
    async fn greet(&self, socket: &mut TcpStream) -> io::Result<()> {
        let has_certificates = matches!(self.encryption, PeerEncryption::Certificates(_));
        socket.write_all(&[&MAGIC[..], &VERSION.to_be_bytes(), &[has_certificates.into()]].concat()).await?;
        // A TLS record begins with 21 or 22, and may be shorter than the greeting.
        let mut magic = [socket.read_u8().await?; MAGIC.len()];
        if matches!(magic[0], 21 | 22) {
            return Err(mismatch(format!(
                "the other side begins with TLS, as version 1 of the cluster protocol does with cluster.ssl, \
                 and this node speaks version {VERSION}"
            )));
        }
        socket.read_exact(&mut magic[1..]).await?;
        if magic != MAGIC {
            return Err(mismatch("the other side is no springhare node"));
        }
        let version = socket.read_u32().await?;
        if version != VERSION {
            return Err(mismatch(format!(
                "the other node speaks version {version} of the cluster protocol, and this one {VERSION}"
            )));
        }
        match (socket.read_u8().await? != 0, has_certificates) {
            (true, false) => Err(mismatch("the other node has certificates in cluster.ssl, and this one has none")),
            (false, true) => Err(mismatch("this node has certificates in cluster.ssl, and the other one has none")),
            _ => Ok(()),
        }
    }
}

/// How long to wait before dialling again. The other node logs each handshake that fails, so a handshake that it has
/// refused is not tried again at once.
pub fn pause_after(error: &io::Error) -> Duration {
    if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::PermissionDenied) {
        HANDSHAKE_TIMEOUT
    } else {
        Duration::ZERO
    }
}

pub fn mismatch(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, reason.into())
}

pub async fn send_bytes(stream: &mut PeerStream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

pub async fn send(stream: &mut PeerStream, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(value)?;
    send_bytes(stream, &[&(json.len() as u32).to_be_bytes()[..], &json].concat()).await
}

pub async fn receive<T: DeserializeOwned>(stream: &mut PeerStream) -> io::Result<T> {
    let mut json = vec![0; stream.read_u32().await?.min(FRAME_BYTES) as usize];
    stream.read_exact(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}
