//! The TLS of the connections that the broker opens to LDAP servers, HTTP back ends and identity providers.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::TlsSettings;
use super::tls::{is_intermediate, provider, read_certificates, read_private_key};

/// By default the server's certificate is verified, against the authorities that the system trusts.
#[derive(Clone)]
pub struct ClientTlsSettings {
    pub tls: TlsSettings,
    /// The name that the server's certificate must have, if it is not the host that is connected to.
    pub server_name: Option<ServerName<'static>>,
}

impl Default for ClientTlsSettings {
    fn default() -> Self {
        Self { tls: TlsSettings { verifies_peer: true, ..TlsSettings::default() }, server_name: None }
    }
}

impl ClientTlsSettings {
    /// Reads the files. `keys` is the prefix of the settings, for error messages.
    pub fn load(&self, keys: &str) -> Result<ClientConfig, String> {
        let Self { tls, server_name } = self;
        let mut provider = provider();
        if let Some(ciphers) = &tls.ciphers {
            provider.cipher_suites.clone_from(&ciphers.value);
        }
        let provider = Arc::new(provider);
        let trust = if tls.verifies_peer { self.trust(&provider)? } else { ServerTrust::Anyone };
        let verifier =
            ServerVerifier { trust, server_name: server_name.clone(), depth: tls.depth, provider: provider.clone() };
        let versions = tls.versions.as_ref().map_or(rustls::ALL_VERSIONS, |versions| &versions.value);
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
        let builder =
            builder.map_err(|_| format!("{keys}: these versions and ciphers leave none that springhare has"))?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some(certificate) = &tls.certificate else { return Ok(builder.with_no_client_auth()) };
        let key_file = tls.key.as_ref().unwrap_or(certificate);
        let key = read_private_key(key_file, tls.password.as_deref())?;
        builder
            .with_client_auth_cert(read_certificates(certificate)?, key)
            .map_err(|error| key_file.error_at_source(error))
    }

    fn trust(&self, provider: &Arc<CryptoProvider>) -> Result<ServerTrust, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.tls.authorities {
            Some(file) => read_certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
        Ok(verifier.map_or(ServerTrust::Nobody, ServerTrust::Authorities))
    }
}

#[derive(Debug)]
enum ServerTrust {
    /// `verify = verify_none`.
    Anyone,
    Authorities(Arc<WebPkiServerVerifier>),
    /// There is no authority to trust. That does not stop the start, since the server may not use TLS at all.
    Nobody,
}

/// The library's verifier, with RabbitMQ's settings `verify`, `depth` and `sni`.
#[derive(Debug)]
struct ServerVerifier {
    trust: ServerTrust,
    server_name: Option<ServerName<'static>>,
    depth: usize,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match &self.trust {
            ServerTrust::Anyone => Ok(ServerCertVerified::assertion()),
            ServerTrust::Nobody => Err(Error::General("no authority is trusted; give a cacertfile".into())),
            _ if chain.iter().filter(|it| is_intermediate(it)).count() > self.depth => {
                Err(Error::General("the server's chain of certificates is longer than `depth` allows".into()))
            }
            ServerTrust::Authorities(verifier) => {
                verifier.verify_server_cert(leaf, chain, self.server_name.as_ref().unwrap_or(host), ocsp_response, now)
            }
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
