//! A certificate authority, and clients that trust it.

use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};

pub struct CertificateAuthority {
    pub certificate: Certificate,
    issuer: Issuer<'static, KeyPair>,
}

/// A certificate with its key and its chain.
pub struct Identity {
    pub certificate: Certificate,
    pub key: KeyPair,
    pub intermediates: Vec<CertificateDer<'static>>,
}

/// The parameters of a certificate for `localhost` with this common name.
pub fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Hares, Inc");
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

impl CertificateAuthority {
    pub fn new(name: &str, parent: Option<&Self>) -> Self {
        let mut params = named(name);
        let key = KeyPair::generate().unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = parent.map_or_else(|| params.self_signed(&key), |it| params.signed_by(&key, &it.issuer));
        Self { certificate: certificate.unwrap(), issuer: Issuer::new(params, key) }
    }

    pub fn issue(&self, params: &CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { certificate: params.signed_by(&key, &self.issuer).unwrap(), key, intermediates: Vec::new() }
    }

    pub fn client(&self, identity: Option<&Identity>) -> Arc<ClientConfig> {
        self.client_with(rustls::ALL_VERSIONS, identity)
    }

    pub fn client_with(
        &self,
        versions: &[&'static SupportedProtocolVersion],
        identity: Option<&Identity>,
    ) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.der().clone()).unwrap();
        #[allow(deprecated, reason = "this is the provider that the broker has")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots);
        let Some(Identity { certificate, key, intermediates }) = identity else {
            return builder.with_no_client_auth().into();
        };
        let chain = [std::slice::from_ref(certificate.der()), intermediates].concat();
        builder.with_client_auth_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap().into()
    }
}
