//! A listener's TLS: its settings, its certificate, which can be replaced, and the handshake.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use base64::prelude::*;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, cipher_suite as suite};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, ServerConnection, SupportedCipherSuite, SupportedProtocolVersion,
    version,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{CertificateLogin, Sourced};
use crate::auth::TlsFacts;
use crate::management::CertificateFacts;

static VERSIONS: [(&str, &SupportedProtocolVersion); 2] = [("tlsv1.3", &version::TLS13), ("tlsv1.2", &version::TLS12)];

/// By OpenSSL's names, which `rabbitmq.conf` uses.
static CIPHERS: [(&str, &SupportedCipherSuite); 9] = [
    ("TLS_AES_256_GCM_SHA384", &suite::TLS13_AES_256_GCM_SHA384),
    ("TLS_AES_128_GCM_SHA256", &suite::TLS13_AES_128_GCM_SHA256),
    ("TLS_CHACHA20_POLY1305_SHA256", &suite::TLS13_CHACHA20_POLY1305_SHA256),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", &suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", &suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", &suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-AES256-GCM-SHA384", &suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-AES128-GCM-SHA256", &suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-CHACHA20-POLY1305", &suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];

#[allow(deprecated, reason = "rustls warns that ring has no post-quantum key exchange, as the manual does")]
pub(super) fn provider() -> CryptoProvider {
    ring::default_provider()
}

pub fn version_named(name: &str) -> Option<&'static SupportedProtocolVersion> {
    VERSIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, version)| *version)
}

pub fn cipher_named(name: &str) -> Option<SupportedCipherSuite> {
    CIPHERS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, cipher)| **cipher)
}

/// The TLS settings of one group of ports, as `ssl_options` and its relatives give them.
#[derive(Clone)]
pub struct TlsSettings {
    pub certificate: Option<Sourced<PathBuf>>,
    /// The file with the private key. If none is given, the key is read from the certificate's file.
    pub key: Option<Sourced<PathBuf>>,
    /// The password of an encrypted key.
    pub password: Option<String>,
    pub authorities: Option<Sourced<PathBuf>>,
    pub verifies_peer: bool,
    /// `fail_if_no_peer_cert`. If it is not given, it follows `verifies_peer`.
    pub needs_peer_certificate: Option<Sourced<bool>>,
    /// How many intermediate certificates a client may present.
    pub depth: usize,
    pub versions: Option<Sourced<Vec<&'static SupportedProtocolVersion>>>,
    pub ciphers: Option<Sourced<Vec<SupportedCipherSuite>>>,
    pub prefers_own_ciphers: bool,
}

impl Default for TlsSettings {
    fn default() -> Self {
        Self {
            certificate: None,
            key: None,
            password: None,
            authorities: None,
            verifies_peer: false,
            needs_peer_certificate: None,
            depth: 10,
            versions: None,
            ciphers: None,
            prefers_own_ciphers: false,
        }
    }
}

/// What was built from the certificate files when they were last read.
struct LoadedCertificates {
    acceptor: TlsAcceptor,
    /// For connecting to other nodes with the same certificate. `None` unless peers are verified.
    connector: Option<TlsConnector>,
    facts: CertificateFacts,
}

impl TlsSettings {
    fn load(&self, listener: &str) -> Result<LoadedCertificates, String> {
        let certificate = self.certificate.as_ref().ok_or_else(|| format!("{listener}: TLS needs a certfile"))?;
        let key_file = self.key.as_ref().unwrap_or(certificate);
        let mut chain = read_certificates(certificate)?;
        let key = read_private_key(key_file, self.password.as_deref())?;
        let authorities = self.authorities.as_ref().map(read_certificates).transpose()?.unwrap_or_default();
        complete(&mut chain, &authorities);
        let (_, leaf) = X509Certificate::from_der(&chain[0]).map_err(|error| certificate.error_at_source(error))?;
        let facts = CertificateFacts {
            subject: leaf.subject().to_string(),
            issuer: leaf.issuer().to_string(),
            expiry: leaf.validity().not_after.to_datetime().into(),
        };
        let key = provider().key_provider.load_private_key(key).map_err(|_| unsupported_key(key_file, certificate))?;
        // rustls would compare the keys itself, but it cannot parse a certificate of X.509 version 1.
        if key.public_key().is_some_and(|public| *public != *leaf.public_key().raw) {
            return Err(key_file.error_at_source("the key is not that of the certificate"));
        }
        let identity = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));

        let mut provider = provider();
        if let Some(ciphers) = &self.ciphers {
            provider.cipher_suites.clone_from(&ciphers.value);
        }
        let provider = Arc::new(provider);
        let versions = self.versions.as_ref().map_or(rustls::ALL_VERSIONS, |versions| &versions.value);
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(versions);
        let builder = builder.map_err(|_| {
            let source = self.ciphers.as_ref().map(|it| &it.source).or(self.versions.as_ref().map(|it| &it.source));
            format!("{}: these versions and ciphers leave none that springhare has", source.map_or(listener, |it| it))
        })?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.clone());
        let as_client = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(versions);
        let as_client =
            as_client.map(|it| it.with_root_certificates(roots).with_client_cert_resolver(identity.clone()));
        let connector = as_client.ok().filter(|_| self.verifies_peer).map(|config| Arc::new(config).into());
        let builder = builder.with_client_cert_verifier(self.verifier(authorities, provider, listener)?);
        let mut config = builder.with_cert_resolver(identity);
        // Sessions are not resumed, so that each connection presents a certificate that is valid now.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config.ignore_client_order = self.prefers_own_ciphers;
        Ok(LoadedCertificates { acceptor: Arc::new(config).into(), connector, facts })
    }

    fn verifier(
        &self,
        authorities: Vec<CertificateDer<'static>>,
        provider: Arc<CryptoProvider>,
        listener: &str,
    ) -> Result<Arc<dyn ClientCertVerifier>, String> {
        if !self.verifies_peer {
            return match self.needs_peer_certificate.as_ref().filter(|it| it.value) {
                Some(demand) => Err(demand.error_at_source("it needs verify = verify_peer")),
                None => Ok(WebPkiClientVerifier::no_client_auth()),
            };
        }
        let file = self.authorities.as_ref().ok_or_else(|| format!("{listener}: verify_peer needs a cacertfile"))?;
        let mut roots = RootCertStore::empty();
        authorities
            .into_iter()
            .try_for_each(|authority| roots.add(authority))
            .map_err(|error| file.error_at_source(error))?;
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        let is_needed = self.needs_peer_certificate.as_ref().is_none_or(|it| it.value);
        if is_needed { builder } else { builder.allow_unauthenticated() }
            .build()
            .map_err(|error| file.error_at_source(error))
    }
}

pub(super) fn read_certificates(file: &Sourced<PathBuf>) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates = CertificateDer::pem_file_iter(&file.value).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.and_then(|it| if it.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(it) });
    certificates.map_err(|error| unreadable(file, error, "no certificate in PEM format"))
}

/// Reads the private key in a PEM file. A key that is encrypted as PKCS #8 needs its password.
pub(super) fn read_private_key(
    file: &Sourced<PathBuf>,
    password: Option<&str>,
) -> Result<PrivateKeyDer<'static>, String> {
    let path = file.value.display();
    let contents = std::fs::read(&file.value).map_err(|error| unreadable(file, pem::Error::Io(error), ""))?;
    let text = String::from_utf8_lossy(&contents);
    let old_encryption = || {
        file.error_at_source(format!(
            "{path} is encrypted in an old way; convert it with `openssl pkcs8 -topk8 -v2 aes256 -in {path} -out new.key`"
        ))
    };
    let Some((_, rest)) = text.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----") else {
        if text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(old_encryption());
        }
        return PrivateKeyDer::from_pem_slice(&contents).map_err(|error| unreadable(file, error, "no private key"));
    };
    let encoded = String::from_iter(rest.split("-----").take(1).flat_map(str::split_whitespace));
    let der = BASE64_STANDARD.decode(encoded);
    let der = der.map_err(|_| file.error_at_source(format!("{path} is not a well-formed PEM file")))?;
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der.as_slice()).ok();
    let encrypted = encrypted.filter(|it| it.encryption_algorithm.pbes2().is_some()).ok_or_else(old_encryption)?;
    let password =
        password.ok_or_else(|| file.error_at_source(format!("{path} is encrypted, and no `password` is given")))?;
    let key = encrypted.decrypt(password);
    let key = key.map_err(|_| file.error_at_source(format!("the `password` does not decrypt {path}")))?;
    Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
}

fn unsupported_key(key: &Sourced<PathBuf>, certificate: &Sourced<PathBuf>) -> String {
    key.error_at_source(format!(
        "the key must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519; make a new key and a request \
         with the same names for your authority to sign: `openssl genpkey -algorithm EC -pkeyopt \
         ec_paramgen_curve:P-384 -out new.key && openssl x509 -x509toreq -copy_extensions copy -ext subjectAltName \
         -in {} -key new.key -out new.csr`",
        certificate.value.display()
    ))
}

/// The library's own messages may quote the file, which may hold a key.
fn unreadable(file: &Sourced<PathBuf>, error: pem::Error, lack: &str) -> String {
    let path = file.value.display();
    file.error_at_source(match error {
        pem::Error::Io(error) => format!("cannot read {path}: {error}"),
        pem::Error::NoItemsFound => format!("{path} has {lack}"),
        _ => format!("{path} is not a well-formed PEM file"),
    })
}

/// The subject and the issuer.
fn names(certificate: &CertificateDer<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
    let (_, parsed) = X509Certificate::from_der(certificate).ok()?;
    Some((parsed.subject().as_raw().into(), parsed.issuer().as_raw().into()))
}

pub(super) fn is_intermediate(certificate: &CertificateDer<'_>) -> bool {
    names(certificate).is_none_or(|(subject, issuer)| subject != issuer)
}

/// Adds missing intermediate certificates to the chain. RabbitMQ takes them from the file of authorities, so people
/// keep them there.
fn complete(chain: &mut Vec<CertificateDer<'static>>, authorities: &[CertificateDer<'static>]) {
    while let Some((_, issuer)) = chain.last().and_then(names)
        && let Some(next) = authorities.iter().find(|it| names(it).is_some_and(|(subject, _)| subject == issuer))
        && is_intermediate(next)
        && !chain.contains(next)
    {
        chain.push(next.clone());
    }
}

/// The TLS of one port. Its certificates can be reloaded while it serves.
pub struct ServerTls {
    settings: Sourced<TlsSettings>,
    loaded: RwLock<LoadedCertificates>,
}

impl ServerTls {
    pub fn load(settings: Sourced<TlsSettings>) -> Result<Self, String> {
        Ok(Self { loaded: settings.value.load(&settings.source)?.into(), settings })
    }

    /// Reads the files again, and changes nothing if they are invalid. Open connections are not affected.
    pub fn reload(&self) -> Result<(), String> {
        let loaded = self.settings.value.load(&self.settings.source)?;
        *self.loaded.write().unwrap_or_else(PoisonError::into_inner) = loaded;
        Ok(())
    }

    pub fn certificate(&self) -> CertificateFacts {
        self.loaded.read().unwrap_or_else(PoisonError::into_inner).facts.clone()
    }

    pub async fn handshake_as_server<S: AsyncRead + AsyncWrite + Unpin>(&self, stream: S) -> io::Result<TlsStream<S>> {
        let acceptor = self.loaded.read().unwrap_or_else(PoisonError::into_inner).acceptor.clone();
        let stream = acceptor.accept(stream).await?;
        let presented = stream.get_ref().1.peer_certificates().unwrap_or_default();
        if presented.iter().skip(1).filter(|it| is_intermediate(it)).count() > self.settings.value.depth {
            return Err(io::Error::other("the client's chain of certificates is longer than `depth` allows"));
        }
        Ok(stream)
    }

    /// Does the handshake as the client. The server's certificate must name `host`.
    pub(super) async fn dial(&self, host: &str, stream: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        let connector = self.loaded.read().unwrap_or_else(PoisonError::into_inner).connector.clone();
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        connector.ok_or_else(|| io::Error::other("it needs verify = verify_peer"))?.connect(host, stream).await
    }
}

pub fn facts(session: &ServerConnection, login: &CertificateLogin, client_id: Option<CertificateLogin>) -> TlsFacts {
    let leaf = session.peer_certificates().and_then(<[_]>::first).and_then(|it| X509Certificate::from_der(it).ok());
    let version = VERSIONS.iter().filter(|(_, it)| Some(it.version) == session.protocol_version());
    let cipher = CIPHERS.iter().filter(|(_, it)| Some(**it) == session.negotiated_cipher_suite());
    TlsFacts {
        protocol: version.map(|(name, _)| *name).collect(),
        cipher: cipher.map(|(name, _)| *name).collect(),
        client_id: leaf.as_ref().zip(client_id).and_then(|((_, leaf), from)| from.name_in(leaf)),
        ..leaf.map(|(_, leaf)| login.describe(&leaf)).unwrap_or_default()
    }
}
