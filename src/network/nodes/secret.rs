//! How both ends of a TLS session prove that they know the cluster's secret.
//!
//! They derive a key from the secret with SPAKE2, a password-authenticated key exchange. Whichever end an impostor
//! plays, it can test one guess in each connection, and none offline. Each side's proof is an HMAC, under that key, of
//! the session's channel binding. So a proof is worthless in any other session, and nobody can sit between the two.

use std::io;

use hmac::{Hmac, Mac};
use rustls::ConnectionCommon;
use sha2::Sha256;
use spake2::{Ed25519Group, Identity, Password, Spake2};
use tokio::io::AsyncReadExt;

use super::handshake::{PeerStream, mismatch, send_bytes};

const DIALLER: &[u8] = b"springhare dialler";
const LISTENER: &[u8] = b"springhare listener";

/// A value that both ends of one TLS session have, and no other session.
pub type ChannelBinding = [u8; 32];

/// Returns the `tls-exporter` channel binding of RFC 9266.
pub fn channel_binding<Side>(session: &ConnectionCommon<Side>) -> io::Result<ChannelBinding> {
    session.export_keying_material([0; 32], b"EXPORTER-Channel-Binding", Some(&[])).map_err(io::Error::other)
}

/// The secret that all nodes of a cluster share.
pub struct ClusterSecret(Password);

impl ClusterSecret {
    pub fn new(secret: &[u8]) -> Self {
        Self(Password::new(secret))
    }

    pub async fn prove_as_dialler(&self, binding: &ChannelBinding, stream: &mut PeerStream) -> io::Result<()> {
        let key = agree(Spake2::start_a(&self.0, &Identity::new(DIALLER), &Identity::new(LISTENER)), stream).await?;
        send_bytes(stream, &proof(&key, DIALLER, binding).finalize().into_bytes()).await?;
        check(proof(&key, LISTENER, binding), stream).await
    }

    /// The listener proves nothing before the dialler has, so it can log every wrong guess. It answers a wrong proof
    /// with zeroes, so that the dialler can tell why it is turned away.
    pub async fn prove_as_listener(&self, binding: &ChannelBinding, stream: &mut PeerStream) -> io::Result<()> {
        let key = agree(Spake2::start_b(&self.0, &Identity::new(DIALLER), &Identity::new(LISTENER)), stream).await?;
        let checked = check(proof(&key, DIALLER, binding), stream).await;
        let answer = checked.as_ref().map(|()| proof(&key, LISTENER, binding).finalize().into_bytes());
        let sent = send_bytes(stream, &answer.unwrap_or_default()).await;
        checked.and(sent)
    }
}

/// Returns a key that the other side has too, if its secret is the same.
async fn agree((exchange, ours): (Spake2<Ed25519Group>, Vec<u8>), stream: &mut PeerStream) -> io::Result<Vec<u8>> {
    send_bytes(stream, &ours).await?;
    let mut theirs = vec![0; ours.len()];
    stream.read_exact(&mut theirs).await?;
    exchange.finish(&theirs).map_err(|error| mismatch(format!("the other side's key exchange is malformed: {error}")))
}

fn proof(key: &[u8], prover: &[u8], binding: &ChannelBinding) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(prover).chain_update(binding)
}

async fn check(expected: Hmac<Sha256>, stream: &mut PeerStream) -> io::Result<()> {
    let mut proof = [0; 32];
    stream.read_exact(&mut proof).await?;
    expected.verify_slice(&proof).map_err(|_| mismatch("the other node has another cluster secret"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether the dialler accepts the listener, and whether the listener accepts the dialler.
    async fn accepted(secrets: [&str; 2], bindings: [ChannelBinding; 2]) -> (bool, bool) {
        let [dialler, listener] = secrets.map(|secret| ClusterSecret::new(secret.as_bytes()));
        let (near, far) = tokio::io::duplex(1024);
        let (mut near, mut far): (PeerStream, PeerStream) = (Box::new(near), Box::new(far));
        let (dialled, listened) = tokio::join!(
            dialler.prove_as_dialler(&bindings[0], &mut near),
            listener.prove_as_listener(&bindings[1], &mut far)
        );
        (dialled.is_ok(), listened.is_ok())
    }

    #[tokio::test]
    async fn both_sides_need_the_same_secret() {
        assert_eq!(accepted(["one", "one"], [[1; 32]; 2]).await, (true, true));
        assert_eq!(accepted(["one", "two"], [[1; 32]; 2]).await, (false, false));
    }

    #[tokio::test]
    async fn proofs_that_are_passed_on_from_one_tls_session_to_another_are_refused() {
        assert_eq!(accepted(["one", "one"], [[1; 32], [2; 32]]).await, (false, false));
    }
}
