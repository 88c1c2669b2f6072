//! How a connection between nodes begins: TLS if that is set up, the version, and each side's proof of the secret.
//!
//! A proof is an HMAC of both sides' nonces and the prover's part, so it tells nothing of the secret and fits no other
//! connection. All that follows, until the packets, is JSON with its length before it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hmac::{Hmac, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::catalog::Members;
use crate::id::{Name, NodeId};
use crate::management::Question;
use crate::network::Tls;

const MAGIC: [u8; 12] = *b"springhare\r\n";
/// Of all that nodes say to each other, and of what they put in each other's logs.
const VERSION: u32 = 1;
/// For everything up to the answer to a [`Purpose`] that needs no work.
pub const PATIENCE: Duration = Duration::from_secs(2);
const FRAME_BYTES: u32 = 1 << 20;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// A member, as it introduces itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub cluster: u64,
    pub node: NodeId,
    pub boot: u64,
    pub name: Name,
    pub address: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Purpose {
    Enrol {
        name: Name,
        address: String,
        disk: u64,
        has_data: bool,
    },
    /// Each with the member that the dialler means to reach.
    Link(Card, NodeId),
    Ask(Card, NodeId, Question),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Verdict {
    Welcome,
    /// The status of the answer, and the length of its body, which follows.
    Answered(u16, u64),
    /// This node is in no cluster either.
    Undecided {
        has_data: bool,
    },
    Admitted {
        cluster: u64,
        members: Members,
    },
    /// It may be otherwise later.
    NotNow(String),
    /// The dialler cannot go on as it is.
    Never(String),
}

pub struct Credentials {
    pub secret: Vec<u8>,
    pub tls: Option<Arc<Tls>>,
}

impl Credentials {
    /// A host name is resolved each time.
    pub async fn dial(&self, address: &str, purpose: &Purpose) -> io::Result<Stream> {
        let dial = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
            let mut stream: Stream = match &self.tls {
                Some(tls) => Box::new(tls.dial(host, socket).await?),
                None => Box::new(socket),
            };
            let (ours, theirs) = greet(&mut stream).await?;
            send_bytes(&mut stream, &self.proof(b"dialler", ours, theirs).finalize().into_bytes()).await?;
            check(self.proof(b"listener", ours, theirs), &mut stream).await?;
            send(&mut stream, purpose).await.map(|()| stream)
        };
        tokio::time::timeout(PATIENCE, dial).await?
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, Purpose)> {
        let mut stream: Stream = match &self.tls {
            Some(tls) => Box::new(tls.shake_hands(socket).await?),
            None => Box::new(socket),
        };
        let (ours, theirs) = greet(&mut stream).await?;
        let checked = check(self.proof(b"dialler", theirs, ours), &mut stream).await;
        // A stranger gets no proof to guess the secret by, but can tell why it is turned away.
        let proof = checked.as_ref().map(|()| self.proof(b"listener", theirs, ours).finalize().into_bytes());
        send_bytes(&mut stream, &proof.unwrap_or_default()).await.and(checked)?;
        receive(&mut stream).await.map(|purpose| (stream, purpose))
    }

    fn proof(&self, part: &[u8], dialler: Nonce, listener: Nonce) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.secret).expect("HMAC takes a key of any length");
        [part, &dialler, &listener].into_iter().fold(mac, Mac::chain_update)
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

fn mismatch(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, reason.into())
}

type Nonce = [u8; 32];

/// Returns this side's nonce, and the other's.
async fn greet(stream: &mut Stream) -> io::Result<(Nonce, Nonce)> {
    let (mut ours, mut theirs, mut magic) = (Nonce::default(), Nonce::default(), [0; MAGIC.len()]);
    getrandom::fill(&mut ours).map_err(|error| io::Error::other(error.to_string()))?;
    send_bytes(stream, &[&MAGIC[..], &VERSION.to_be_bytes(), &ours].concat()).await?;
    // A TLS record begins with 21 or 22, and may be shorter than the greeting.
    magic[0] = stream.read_u8().await?;
    if matches!(magic[0], 21 | 22) {
        return Err(mismatch("the other node uses TLS between nodes, and this one does not"));
    }
    if stream.read_exact(&mut magic[1..]).await.map(|_| magic)? != MAGIC {
        return Err(mismatch("the other side is no springhare node"));
    }
    match stream.read_u32().await? {
        VERSION => stream.read_exact(&mut theirs).await.map(|_| (ours, theirs)),
        version => Err(mismatch(format!(
            "the other node speaks version {version} of the cluster protocol, and this one {VERSION}"
        ))),
    }
}

async fn check(expected: Hmac<Sha256>, stream: &mut Stream) -> io::Result<()> {
    let mut proof = [0; 32];
    stream.read_exact(&mut proof).await?;
    expected.verify_slice(&proof).map_err(|_| mismatch("the other node has another cluster secret"))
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
