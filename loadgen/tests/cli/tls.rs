//! `amqps://`, against a broker with a certificate of the test's own authority.

use std::fs;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use springhare::network::{CertificateLogin, LoginFrom, Preamble, ServerTls, Sourced, TlsSettings};
use tempfile::TempDir;

use crate::broker::Springhare;
use crate::mock::{Fault, Mock};
use crate::program::{Outcome, run, spawn_with};

/// A directory with `ca.pem`, and with certificates and keys for `localhost` and `guest`.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let certificates = Self(TempDir::new().unwrap());
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        fs::write(certificates.path("ca.pem"), authority.self_signed(&key).unwrap().pem()).unwrap();
        let issuer = Issuer::new(authority, key);
        for name in ["localhost", "guest"] {
            let mut params = CertificateParams::new([name.into()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            let key = KeyPair::generate().unwrap();
            fs::write(certificates.path(&format!("{name}.pem")), params.signed_by(&key, &issuer).unwrap().pem())
                .unwrap();
            fs::write(certificates.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        certificates
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    fn start_broker(&self, settings: TlsSettings) -> Springhare {
        let file = |name| Some(Sourced { value: self.path(name).into(), source: String::new() });
        let value = TlsSettings {
            certificate: file("localhost.pem"),
            key: file("localhost.key"),
            authorities: file("ca.pem"),
            ..settings
        };
        let tls = Some(Arc::new(ServerTls::load(Sourced { value, source: String::new() }).unwrap()));
        let login = CertificateLogin { from: LoginFrom::CommonName, ..CertificateLogin::default() };
        Springhare::start_with(1, Preamble { tls, login, ..Preamble::default() })
    }
}

#[test]
fn the_other_protocols_pass() {
    let broker = Certificates::new().start_broker(TlsSettings::default());
    for uri in [&broker.stream_uri, &broker.mqtt_uri, &broker.stomp_uri] {
        assert_eq!(run(uri, "-C 5000 -s 1000 -c 1000 --insecure").passes().count("received"), 5000);
    }
}

#[test]
fn small_and_large_messages_pass() {
    let broker = Certificates::new().start_broker(TlsSettings::default());
    for (flags, count) in [("-C 20000 -c 500 -q 100", 20_000), ("-C 4 -s 8000000 -R 50", 4)] {
        assert_eq!(run(&broker.uri, &format!("{flags} --insecure")).passes().count("received"), count);
    }
}

#[test]
fn the_certificate_and_its_name_are_verified() {
    let (ours, other) = (Certificates::new(), Certificates::new());
    let broker = ours.start_broker(TlsSettings::default());
    let trusting = |certificates: &Certificates, flags| {
        run(&broker.uri, &format!("-C 1 --cacertfile {} {flags}", certificates.path("ca.pem")))
    };
    assert_eq!(trusting(&ours, "-sni localhost").passes().errors, "");
    trusting(&ours, "").fails_with("not valid for name");
    trusting(&other, "-sni localhost").fails_with("invalid peer certificate");
    run(&broker.uri, "-C 1 -sni localhost").fails_with("give --cacertfile");
    run(&broker.uri, "-C 1 -sni localhost -udsc").fails_with("invalid peer certificate");
}

#[test]
fn a_client_certificate_opens_the_port_and_can_stand_in_for_the_password() {
    let certificates = Certificates::new();
    let broker = certificates.start_broker(TlsSettings { verifies_peer: true, ..TlsSettings::default() });
    let identity = format!(
        "-C 1 --insecure --certfile {} --keyfile {}",
        certificates.path("guest.pem"),
        certificates.path("guest.key")
    );
    let wrong_password = broker.uri.replace("//", "//guest:wrong@");
    run(&broker.uri, "-C 1 --insecure").fails_with("error: ");
    run(&broker.uri, &identity).passes();
    run(&wrong_password, &identity).fails_with("403");
    run(&wrong_password, &format!("{identity} -se")).passes();
    let mixed = format!("{},{}", broker.uri, Mock::start(Fault::None).uri);
    Outcome::of(spawn_with(&["-H", &mixed], &format!("{identity} -se"))).refuses_with("every URI to have TLS");
}

#[test]
fn files_and_flags_that_cannot_be_used_are_named() {
    let certificates = Certificates::new();
    let plain = Mock::start(Fault::None).uri;
    let secure = plain.replace("amqp", "amqps");
    run(&plain, "-C 1 -udsc").refuses_with("need a URI with TLS, such as amqps://");
    run(&secure, &format!("--cacertfile {}", certificates.path("guest.key")))
        .refuses_with("guest.key: it holds no PEM certificate");
    run(&secure, &format!("--certfile {}", certificates.path("guest.pem")))
        .refuses_with("guest.pem: it holds no PEM key");
}

#[test]
fn pem_files_may_have_a_byte_order_mark_or_be_utf16() {
    let certificates = Certificates::new();
    let broker = certificates.start_broker(TlsSettings { verifies_peer: true, ..TlsSettings::default() });
    let [authority, certificate, key] = ["ca.pem", "guest.pem", "guest.key"].map(|name| certificates.path(name));
    let with_mark = |path: &str| format!("\u{feff}{}", fs::read_to_string(path).unwrap());
    fs::write(&authority, with_mark(&authority)).unwrap();
    for path in [&certificate, &key] {
        fs::write(path, with_mark(path).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    }
    let flags = format!("-C 1 -sni localhost --cacertfile {authority} --certfile {certificate} --keyfile {key}");
    run(&broker.uri, &flags).passes();
}

#[test]
fn amqp10_passes_and_logs_in_by_certificate() {
    let certificates = Certificates::new();
    let broker = certificates.start_broker(TlsSettings { verifies_peer: true, ..TlsSettings::default() });
    let [certificate, key] = ["guest.pem", "guest.key"].map(|name| certificates.path(name));
    let flags = format!("-C 200 -s 200000 -c 10 --insecure --certfile {certificate} --keyfile {key} -se");
    let wrong_password = broker.amqp10_uri().replace("//", "//guest:wrong@");
    assert_eq!(run(&wrong_password, &flags).passes().count("received"), 200);
}
