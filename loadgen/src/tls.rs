//! The flags for URIs with TLS, and the TLS configuration that they give.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::Error;

#[derive(Args, Clone, Default, PartialEq, Eq)]
pub struct TlsOptions {
    /// Verify the broker's certificate and name against these authorities, as PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub cacertfile: Option<PathBuf>,
    /// Verify against the authorities that the system trusts, which is the default
    #[arg(long, conflicts_with = "cacertfile")]
    pub use_default_ssl_context: bool,
    /// Accept any certificate, as PerfTest does
    #[arg(long, conflicts_with_all = ["cacertfile", "use_default_ssl_context"])]
    pub insecure: bool,
    /// The client's certificate with its chain, as PEM
    #[arg(long, value_name = "FILE")]
    pub certfile: Option<PathBuf>,
    /// The certificate's key, as PEM without a password [default: --certfile]
    #[arg(long, value_name = "FILE", requires = "certfile")]
    pub keyfile: Option<PathBuf>,
    /// The name to ask the broker for, and to verify [default: the URI's host]
    #[arg(long, value_name = "NAME")]
    pub server_name_indication: Option<String>,
    /// Log in by the client's certificate
    #[arg(long, requires = "certfile")]
    pub sasl_external: bool,
}

/// Starts TLS sessions with one node.
#[derive(Clone)]
pub struct TlsClient {
    config: Arc<ClientConfig>,
    server_name: ServerName<'static>,
    pub logs_in_by_certificate: bool,
}

impl TlsClient {
    pub fn new_session(&self) -> Result<ClientConnection, rustls::Error> {
        ClientConnection::new(Arc::clone(&self.config), self.server_name.clone())
    }
}

impl TlsOptions {
    /// Refuses flags that no URI uses.
    pub fn check_use(&self, is_used: bool) -> Result<(), Error> {
        if !is_used && *self != Self::default() {
            return Err(Error::Usage("the flags for TLS need a URI with TLS, such as amqps://"));
        }
        Ok(())
    }

    /// Reads the files. `host` is as in a URI, where an IPv6 address has brackets.
    pub(crate) fn client_for(&self, host: &str) -> Result<TlsClient, Error> {
        let name = self.server_name_indication.as_deref().unwrap_or(host.trim_matches(['[', ']']));
        let server_name =
            ServerName::try_from(name.to_owned()).map_err(|_| Error::Input(format!("{name:?} is no server's name")))?;
        #[allow(deprecated, reason = "this is the provider that the broker has")]
        let provider = ring::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("the default provider has ciphers for the default versions");
        let builder = match self.authorities()? {
            Some(authorities) => builder.with_root_certificates(authorities),
            None => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms))),
        };
        let config = match &self.certfile {
            None => builder.with_no_client_auth(),
            Some(certfile) => {
                let keyfile = self.keyfile.as_ref().unwrap_or(certfile);
                let chain = read_certificates(certfile)?;
                let key =
                    PrivateKeyDer::from_pem_slice(read_pem(keyfile)?.as_bytes()).map_err(|error| match error {
                        pem::Error::NoItemsFound => unusable(keyfile, "it holds no PEM key without a password"),
                        other => unusable(keyfile, other),
                    })?;
                builder.with_client_auth_cert(chain, key).map_err(|error| unusable(keyfile, error))?
            }
        };
        Ok(TlsClient { config: config.into(), server_name, logs_in_by_certificate: self.sasl_external })
    }

    fn authorities(&self) -> Result<Option<RootCertStore>, Error> {
        let certificates = match &self.cacertfile {
            Some(path) => read_certificates(path)?,
            None if self.insecure => return Ok(None),
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(certificates);
        Ok(Some(authorities))
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let text = read_pem(path)?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|error| unusable(path, error))?;
    if certificates.is_empty() { Err(unusable(path, "it holds no PEM certificate")) } else { Ok(certificates) }
}

/// Follows a byte order mark, also one of UTF-16. Malformed text is no error, since PEM ignores what is outside its
/// sections.
fn read_pem(path: &Path) -> Result<String, Error> {
    let bytes = fs::read(path).map_err(|error| unusable(path, error))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(unusable(path, "it is not PEM text in UTF-8, or in UTF-16 with a byte order mark"));
    }
    Ok(text.into_owned())
}

fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::Input(format!("cannot use {}: {cause}", path.display()))
}

/// Accepts any certificate whose key the broker has.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        signed: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(signed, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        signed: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(signed, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
