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
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::ephemeral_tls::EphemeralTls;
use super::messages::Purpose;
use super::secret::{self, Secret};
use crate::network::ServerTls;

const MAGIC: [u8; 12] = *b"springhare\r\n";
/// The version of the handshake and of the packets' framing.
const VERSION: u32 = 2;
/// For everything up to the answer to a [`Purpose`] that needs no work.
pub const PATIENCE: Duration = Duration::from_secs(2);
const FRAME_BYTES: u32 = 1 << 20;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

enum Encryption {
    /// Both nodes show a certificate, as `cluster.ssl` configures it.
    Certificates(Arc<ServerTls>),
    Ephemeral(EphemeralTls),
}

pub struct PeerCredentials {
    secret: Secret,
    encryption: Encryption,
}

impl PeerCredentials {
    pub fn new(secret: &[u8], certificates: Option<Arc<ServerTls>>) -> io::Result<Self> {
        let encryption = match certificates {
            Some(tls) => Encryption::Certificates(tls),
            None => Encryption::Ephemeral(EphemeralTls::generate()?),
        };
        Ok(Self { secret: Secret::new(secret), encryption })
    }

    /// A host name is resolved each time.
    pub async fn dial(&self, address: &str, purpose: &Purpose) -> io::Result<Stream> {
        let dial = async {
            let mut socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            self.greet(&mut socket).await?;
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
            let stream = match &self.encryption {
                Encryption::Certificates(tls) => tls.dial(host, socket).await?,
                Encryption::Ephemeral(tls) => tls.dial(socket).await?,
            };
            let binding = secret::channel_binding(stream.get_ref().1)?;
            let mut stream: Stream = Box::new(stream);
            self.secret.prove_as_dialler(&binding, &mut stream).await?;
            send(&mut stream, purpose).await.map(|()| stream)
        };
        tokio::time::timeout(PATIENCE, dial).await?
    }

    pub async fn accept(&self, mut socket: TcpStream) -> io::Result<(Stream, Purpose)> {
        self.greet(&mut socket).await?;
        let stream = match &self.encryption {
            Encryption::Certificates(tls) => tls.shake_hands(socket).await?,
            Encryption::Ephemeral(tls) => tls.accept(socket).await?,
        };
        let binding = secret::channel_binding(stream.get_ref().1)?;
        let mut stream: Stream = Box::new(stream);
        self.secret.prove_as_listener(&binding, &mut stream).await?;
        receive(&mut stream).await.map(|purpose| (stream, purpose))
    }

    /// Each side sends the magic, its version, and whether it uses certificates.
    async fn greet(&self, socket: &mut TcpStream) -> io::Result<()> {
        let has_certificates = matches!(self.encryption, Encryption::Certificates(_));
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

/// The other node logs each handshake that fails, so one that it has refused is not tried again at once.
pub fn pause_after(error: &io::Error) -> Duration {
    if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::PermissionDenied) {
        PATIENCE
    } else {
        Duration::ZERO
    }
}

pub fn mismatch(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, reason.into())
}

pub async fn send_bytes(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

pub async fn send(stream: &mut Stream, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(value)?;
    send_bytes(stream, &[&(json.len() as u32).to_be_bytes()[..], &json].concat()).await
}

pub async fn receive<T: DeserializeOwned>(stream: &mut Stream) -> io::Result<T> {
    let mut json = vec![0; stream.read_u32().await?.min(FRAME_BYTES) as usize];
    stream.read_exact(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}
