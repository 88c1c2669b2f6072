//! TLS for AMQP and HTTP, client certificates, and new certificates without a restart.

use std::io::Write;
use std::net::Shutdown;

use rustix::process::Signal;
use rustls::version::{TLS12, TLS13};
use springhare::frontend::FRAME_MAX_BYTES;
use wire::amqp091::Method::*;
use wire::amqp091::PROTOCOL_HEADER;

use crate::harness::certificate_authority::{CertificateAuthority, Identity, named};
use crate::harness::methods::*;
use crate::harness::{Client, ConfiguredServer, Stream, assert_same, numbered, receives};

const CONFIG: &str = "
    listeners.ssl.default = 127.0.0.1:0
    ssl_options.certfile = server.pem
    ssl_options.keyfile = server.key
    ssl_options.cacertfile = ca.pem
    management.ssl.ip = 127.0.0.1
    management.ssl.port = 0
    management.ssl.certfile = server.pem
    management.ssl.keyfile = server.key
    auth_mechanisms.1 = PLAIN
    auth_mechanisms.2 = EXTERNAL
";
const VERIFY: &str = "ssl_options.verify = verify_peer\n";

fn prepared(more: &str) -> (ConfiguredServer, CertificateAuthority) {
    let server = ConfiguredServer::new(&format!("{CONFIG}{more}"));
    let authority = CertificateAuthority::new("root", None);
    server.write("ca.pem", authority.certificate.pem());
    install(&server, &authority.issue(&named("server")));
    (server, authority)
}

fn running(more: &str) -> (ConfiguredServer, CertificateAuthority) {
    let (mut server, authority) = prepared(more);
    server.start();
    (server, authority)
}

fn install(server: &ConfiguredServer, identity: &Identity) {
    server.write("server.pem", identity.certificate.pem());
    server.write("server.key", identity.key.serialize_pem());
}

fn is_served(stream: Stream) -> bool {
    let mut client = Client::over(stream);
    client.send_bytes(PROTOCOL_HEADER);
    client.try_receive().is_ok()
}

fn logs_in_by_certificate(stream: Stream) -> bool {
    let mut client = Client::over(stream);
    assert_eq!(client.start(), "PLAIN EXTERNAL");
    client.send_start_ok("EXTERNAL", b"guest");
    match client.receive().method() {
        ConnectionTune { .. } => true,
        ConnectionClose { reply_code: 403, .. } => false,
        other => panic!("{other:?}"),
    }
}

#[test]
fn messages_of_every_size_reach_a_consumer_that_reads_late() {
    let (server, authority) = running("");
    for version in [&TLS12, &TLS13] {
        let tls = authority.client_with(&[version], None);
        let [mut publisher, mut consumer] = [(); 2].map(|()| server.dial("amqps").secured(&tls).log_in_as_guest());
        consumer.call(exclusive(declare("q")));
        consumer.call(no_ack(consume("q")));
        let bodies = [numbered(2000, 10), numbered(100, 20_000), numbered(2, 9 << 20), numbered(3, 8)].concat();
        publisher.confirmed(bodies.len(), |client, number| client.publish("", "q", &bodies[number]));
        assert_same(&Vec::from_iter(bodies.iter().map(|_| consumer.receive().text())), &bodies);
        consumer.close();
    }
}

#[test]
fn records_may_arrive_a_byte_at_a_time() {
    let (server, authority) = running("");
    let mut client = server.dial("amqps").secured(&authority.client(None)).log_in_as_guest();
    client.send(declare("q"));
    let frame = client.take_unsent();
    let mut records = Vec::new();
    let Stream { tcp, tls: Some(tls) } = client.stream() else { unreachable!() };
    tls.writer().write_all(&frame).unwrap();
    tls.write_tls(&mut records).unwrap();
    for byte in records {
        tcp.write_all(&[byte]).unwrap();
        crate::harness::sleep_millis(1);
    }
    receives!(client, QueueDeclareOk { .. });
}

#[test]
fn however_a_client_ends_its_tls_what_it_sent_before_counts_and_its_deliveries_go_back() {
    let (server, authority) = running("");
    let endings: [fn(&mut Stream); 3] = [
        |stream| stream.tcp.shutdown(Shutdown::Write).unwrap(),
        |stream| stream.tcp.write_all(b"this is no record").unwrap(),
        |stream| {
            let tls = stream.tls.as_mut().unwrap();
            tls.send_close_notify();
            tls.write_tls(&mut stream.tcp).unwrap();
        },
    ];
    let mut observer = server.connect();
    observer.call(declare("q"));
    for end in endings {
        observer.fill("q", 1);
        let mut client = server.dial("amqps").secured(&authority.client(None)).log_in_as_guest();
        client.call(get("q"));
        client.publish("", "q", "last words");
        client.flush();
        end(client.stream());
        observer.await_depth("q", 2);
        observer.call(purge("q"));
    }
}

#[test]
fn a_stop_says_320_and_ends_tls_in_order() {
    let (server, authority) = running("");
    let mut client = server.dial("amqps").secured(&authority.client(None)).log_in_as_guest();
    server.signal(Signal::TERM);
    receives!(client, ConnectionClose { reply_code: 320, .. });
    client.on(0).send(ConnectionCloseOk {});
    assert!(client.is_dropped());
}

#[test]
fn a_client_that_does_not_shake_hands_is_dropped_and_delays_nobody() {
    let (server, authority) = running("ssl_handshake_timeout = 1500");
    let silent = [server.dial("amqps"), server.dial("https")];
    assert!(server.dial("amqps").after(PROTOCOL_HEADER).ends());
    server.dial("amqps").secured(&authority.client(None)).log_in_as_guest().close();
    assert!(silent.into_iter().all(Stream::ends));
    assert!(server.await_log("timed out").contains("the TLS handshake failed"));
}

#[test]
fn verify_peer_admits_only_valid_certificates_of_the_authority() {
    let (server, authority) = running(VERIFY);
    let mut expired = named("guest");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let admits = |identity| is_served(server.dial("amqps").secured(&authority.client(identity)));
    let [good, expired] = [named("guest"), expired].map(|params| authority.issue(&params));
    let foreign = CertificateAuthority::new("root", None).issue(&named("guest"));
    assert_eq!([Some(&good), Some(&expired), Some(&foreign), None].map(admits), [true, false, false, false]);
}

#[test]
fn depth_limits_the_intermediates_of_a_client() {
    for (depth, is_admitted) in [(0, false), (1, true)] {
        let (server, root) = running(&format!("{VERIFY}ssl_options.depth = {depth}"));
        let middle = CertificateAuthority::new("middle", Some(&root));
        let intermediates = vec![middle.certificate.der().clone(), root.certificate.der().clone()];
        let identity = Identity { intermediates, ..middle.issue(&named("guest")) };
        assert_eq!(is_served(server.dial("amqps").secured(&root.client(Some(&identity)))), is_admitted);
    }
}

#[test]
fn the_brokers_intermediate_may_be_among_the_authorities() {
    let (mut server, root) = prepared("");
    let middle = CertificateAuthority::new("middle", Some(&root));
    install(&server, &middle.issue(&named("server")));
    server.write("ca.pem", root.certificate.pem() + &middle.certificate.pem());
    server.start();
    assert!(is_served(server.dial("amqps").secured(&root.client(None))));
}

#[test]
fn external_logs_in_the_user_whom_the_certificate_names() {
    for (from, user) in [
        ("distinguished_name", r"CN=alice,O=Hares\, Inc"),
        ("common_name", "alice"),
        ("subject_alternative_name\nssl_cert_login_san_index = 1", "alice.example"),
    ] {
        let (server, authority) = running(&format!("{VERIFY}ssl_cert_login_from = {from}\ndefault_user = {user}"));
        let [alice, bob] = ["alice", "bob"].map(|name| {
            let mut params = named(name);
            params.subject_alt_names.push(rcgen::SanType::DnsName(format!("{name}.example").try_into().unwrap()));
            authority.client(Some(&authority.issue(&params)))
        });
        assert!(!logs_in_by_certificate(server.dial("amqps").secured(&bob)));
        let mut client = Client::over(server.dial("amqps").secured(&alice));
        client.start();
        client.send_start_ok("EXTERNAL", b"");
        receives!(client, ConnectionTune { .. });
        client.open(FRAME_MAX_BYTES);
        let shown = &server.api(&format!("{user}:guest"), "connections")[0];
        assert_eq!([&shown["user"], &shown["auth_mechanism"], &shown["ssl_protocol"]], [user, "EXTERNAL", "tlsv1.3"]);
        assert_eq!(shown["peer_cert_issuer"], r"CN=root,O=Hares\, Inc");
        assert_eq!(shown["peer_cert_validity"], "1975-01-01T00:00:00Z - 4096-01-01T00:00:00Z");
    }
}

#[test]
fn external_needs_a_verified_certificate() {
    let (server, authority) = running("ssl_cert_login_from = common_name");
    let unverified = authority.client(Some(&authority.issue(&named("guest"))));
    assert!(!logs_in_by_certificate(server.dial("amqps").secured(&unverified)));
    let mut plain = Client::over(server.dial("amqp"));
    assert_eq!(plain.start(), "PLAIN");
    plain.send_start_ok("EXTERNAL", b"guest");
    assert!(plain.is_dropped());

    let (server, authority) = running(&format!("{VERIFY}ssl_options.fail_if_no_peer_cert = false"));
    assert!(!logs_in_by_certificate(server.dial("amqps").secured(&authority.client(None))));
    server.dial("amqps").secured(&authority.client(None)).log_in_as_guest().close();
}

#[test]
fn only_the_listed_versions_and_ciphers_are_used() {
    let (server, authority) = running(
        "ssl_options.versions.1 = tlsv1.2\nssl_options.versions.2 = tlsv1.1
        ssl_options.ciphers.1 = ECDHE-ECDSA-CHACHA20-POLY1305\nssl_options.ciphers.2 = TLS_AES_128_GCM_SHA256",
    );
    server.await_log("ssl_options.versions.2 has no effect");
    assert!(!is_served(server.dial("amqps").secured(&authority.client_with(&[&TLS13], None))));
    let _client = server.dial("amqps").secured(&authority.client(None)).log_in_as_guest();
    let shown = &server.api("guest:guest", "connections")[0];
    assert_eq!([&shown["ssl_protocol"], &shown["ssl_cipher"]], ["tlsv1.2", "ECDHE-ECDSA-CHACHA20-POLY1305"]);
}

#[test]
fn the_proxy_header_comes_before_the_handshake() {
    let (server, authority) = running("proxy_protocol = true\nloopback_users = none");
    let stream = server.dial("amqps").after(b"PROXY TCP4 192.0.2.1 192.0.2.2 1000 5671\r\n");
    let _client = stream.secured(&authority.client(None)).log_in_as_guest();
    assert_eq!(server.api("guest:guest", "connections")[0]["name"], "192.0.2.1:1000 -> 192.0.2.2:5671");
}

#[test]
fn sighup_takes_new_certificates_and_keeps_the_old_if_they_are_bad() {
    let (server, old) = running("");
    let mut client = server.dial("amqps").secured(&old.client(None)).log_in_as_guest();
    let expiry_check = |authority: &CertificateAuthority| {
        let stream = server.dial("https").secured(&authority.client(None));
        stream.get("guest:guest", "/api/health/checks/certificate-expiration/900/years")
    };
    assert!(expiry_check(&old).starts_with("HTTP/1.0 200"));

    let new = CertificateAuthority::new("new", None);
    let mut params = named("server");
    params.not_after = rcgen::date_time_ymd(2900, 1, 1);
    let renewed = new.issue(&params);
    server.write("server.pem", renewed.certificate.pem());
    server.signal(Signal::HUP);
    let error_line = server.await_log("ssl_options.keyfile: the key is not that of the certificate");
    assert!(error_line.contains("keeping the old certificates"), "{error_line}");
    assert!(is_served(server.dial("amqps").secured(&old.client(None))));

    install(&server, &renewed);
    server.signal(Signal::HUP);
    server.await_log("certificates reloaded url=\"amqps");
    assert!(is_served(server.dial("amqps").secured(&new.client(None))));
    let check = expiry_check(&new);
    assert!(check.starts_with("HTTP/1.0 503") && check.contains("amqp/ssl") && check.contains("https"), "{check}");
    let metrics = server.dial("https").secured(&new.client(None)).get("guest:guest", "/metrics");
    let (address, seconds) = (server.addresses("amqps")[0], params.not_after.unix_timestamp());
    let expiry =
        format!(r#"certificate_expiry_timestamp_seconds{{protocol="amqp/ssl",address="{address}"}} {seconds}"#);
    assert!(metrics.contains(&expiry), "{metrics}");
    client.call(declare("still open"));
}

#[test]
fn tls_that_cannot_be_set_up_stops_the_start_with_the_line_and_the_cause() {
    for (line, cause) in [
        ("ssl_options.certfile = nowhere.pem", "cannot read nowhere.pem"),
        ("ssl_options.certfile = server.key", "no certificate"),
        ("ssl_options.keyfile = encrypted.key", "encrypted"),
        ("ssl_options.keyfile = torn.key", "not a well-formed"),
        ("ssl_options.fail_if_no_peer_cert = true", "verify_peer"),
        ("ssl_options.versions.1 = tlsv1.1", "leave none"),
        ("ssl_options.ciphers.1 = RC4-SHA", "leave none"),
    ] {
        let (mut server, _) = prepared(line);
        server.write("encrypted.key", server.read("server.key").replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY"));
        server.write("torn.key", server.read("server.key").replace('\n', " "));
        let error_line = server.refusal();
        let key = line.split(' ').next().unwrap();
        assert!(
            error_line.contains(&format!("rabbitmq.conf:12: {key}: ")) && error_line.contains(cause),
            "{error_line}"
        );
    }
}
