//! TLS 1.3 between nodes that have no certificates.
//!
//! The listener shows a raw public key (RFC 7250) that it has generated at its start, and the dialler takes any key. So
//! this only encrypts: [`super::secret`] then authenticates both ends of the session. A key that was computed from the
//! secret would let anyone who connects test guesses of the secret offline.

use std::io;
use std::sync::Arc;

use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, Error, PeerIncompatible, ServerConfig, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::network::tls::provider;

/// Both ends of TLS with a key that lasts as long as the process.
pub struct EphemeralTls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl EphemeralTls {
    pub fn generate() -> io::Result<Self> {
        Self::with_new_key().map_err(|error| io::Error::other(format!("cannot set up TLS between nodes: {error}")))
    }

    fn with_new_key() -> Result<Self, Error> {
        let provider = Arc::new(provider());
        let key = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).map_err(|_| Error::FailedToGetRandomBytes)?;
        let key = provider.key_provider.load_private_key(PrivatePkcs8KeyDer::from(key.as_ref().to_vec()).into())?;
        let public_key = key.public_key().ok_or(Error::General("the key has no public part".into()))?.to_vec();
        let key = Arc::new(CertifiedKey::new(vec![public_key.into()], key));

        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;

        let any_key = Arc::new(AnyKey(provider.signature_verification_algorithms));
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(any_key)
            .with_no_client_auth();
        client.resumption = Resumption::disabled();
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, socket: S) -> io::Result<server::TlsStream<S>> {
        self.acceptor.accept(socket).await
    }

    pub async fn dial(&self, socket: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        self.connector.connect(socket.peer_addr()?.ip().into(), socket).await
    }
}

/// Accepts any raw public key whose owner has signed the handshake.
#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
