//! TLS, certificates and the PROXY protocol on the ports of MQTT and STOMP, with and without WebSocket.

use rcgen::SanType;
use serde_json::json;

use super::server_with;
use crate::harness::ConfiguredServer;
use crate::harness::certificate_authority::{CertificateAuthority, named};
use crate::harness::topic_client::{TOPIC_PORTS, TOPIC_SCHEMES};

const SECURE_SCHEMES: [&str; 4] = ["mqtts", "stomps", "mqtt+wss", "stomp+wss"];
const BEHIND_PROXY: &str = "mqtt.proxy_protocol = true\nstomp.proxy_protocol = true
    web_mqtt.proxy_protocol = true\nweb_stomp.proxy_protocol = true\n";

/// A server with the user `ada`, whose ports with TLS ask for a certificate and do not need one.
fn secure_server(config: &str) -> (ConfiguredServer, CertificateAuthority) {
    let files = ["ssl_options", "web_mqtt.ssl", "web_stomp.ssl"].map(|it| {
        format!(
            "{it}.certfile = server.pem\n{it}.cacertfile = ca.pem\n{it}.verify = verify_peer
            {it}.fail_if_no_peer_cert = false\n"
        )
    });
    let mut server = ConfiguredServer::new(&(files.concat() + config));
    server.flags =
        ["--mqtt-tls", "--stomp-tls", "--web-mqtt-tls", "--web-stomp-tls"].map(|it| [it, "127.0.0.1:0"]).concat();
    let authority = CertificateAuthority::new("root", None);
    let identity = authority.issue(&named("server"));
    server.write("ca.pem", authority.certificate.pem());
    server.write("server.pem", identity.certificate.pem() + &identity.key.serialize_pem());
    server.start();
    server.ctl("add_user ada ada").and(server.ctl("set_permissions ada .* .* .*")).unwrap();
    (server, authority)
}

#[test]
fn each_port_is_listed_and_carries_messages() {
    let server = server_with("io = epoll");
    for scheme in TOPIC_SCHEMES {
        assert!(server.dial(scheme).log_in_by(scheme, "", None).unwrap().echoes("a.b", &[0xfe; 300_000]), "{scheme}");
    }
    server.api("guest:guest", "health/checks/protocol-listener/mqtt311,stomp,web-mqtt,web_stomp");
    assert!(server.ctl("check_protocol_listener mqtts").is_err());
    let port = server.addresses("stomp+ws")[0].port();
    let line = format!("port: {port}, protocol: http/web-stomp, purpose: STOMP over WebSocket");
    assert!(server.ctl("status").unwrap().contains(&line));
}

#[test]
fn behind_a_proxy_a_client_has_the_address_in_the_header() {
    let (server, authority) = secure_server(&[BEHIND_PROXY, TOPIC_PORTS].concat());
    let tls = authority.client(None);
    for (port, scheme) in (1000..).zip(TOPIC_SCHEMES.into_iter().chain(SECURE_SCHEMES)) {
        let is_secure = SECURE_SCHEMES.contains(&scheme);
        let log_in = |peer, login| {
            let stream = server.dial(scheme).after(format!("PROXY TCP4 {peer} 192.0.2.9 {port} 1883\r\n").as_bytes());
            if is_secure { stream.secured(&tls) } else { stream }.log_in_by(scheme, "", login)
        };
        assert!(log_in("192.0.2.1", None).is_none() && log_in("127.0.0.1", None).is_some(), "{scheme}");
        let mut client = log_in("192.0.2.1", Some(("ada", "ada"))).unwrap();
        assert!(client.echoes(&port.to_string(), &[0xfe; 300_000]), "{scheme}");
        let shown = server.api("guest:guest", &format!("connections/192.0.2.1:{port}%20-%3E%20192.0.2.9:1883"));
        assert_eq!([&shown["user"], &shown["ssl"]], [&json!("ada"), &json!(is_secure)], "{scheme}");
        assert_eq!(shown["protocol"].as_str().unwrap().starts_with("Web "), scheme.contains("+ws"));
        assert!(server.dial(scheme).after(b"GET /ws HTTP/1.1\r\n\r\n").ends());
    }
}

#[test]
fn a_certificate_is_a_login_only_where_a_setting_allows_it() {
    let others = "ssl_cert_login_from = common_name\nmqtt.allow_anonymous = false\nstomp.default_pass = wrong\n";
    for is_allowed in [false, true] {
        let (server, authority) =
            secure_server(&format!("{others}mqtt.ssl_cert_login = {is_allowed}\nstomp.ssl_cert_login = {is_allowed}"));
        let [ada, eve] = ["ada", "eve"].map(|name| authority.client(Some(&authority.issue(&named(name)))));
        for scheme in SECURE_SCHEMES {
            let gets_in = |tls, login| server.dial(scheme).secured(tls).log_in_by(scheme, "", login).is_some();
            let without = authority.client(None);
            assert_eq!([gets_in(&ada, None), gets_in(&eve, None), gets_in(&without, None)], [is_allowed, false, false]);
            // Credentials count before the certificate.
            assert!(gets_in(&eve, Some(("ada", "ada"))) && !gets_in(&ada, Some(("ada", "wrong"))), "{scheme}");
        }
    }
}

#[test]
fn a_certificate_fixes_the_client_id_and_with_it_the_topics_of_a_device() {
    let (server, authority) = secure_server(
        "mqtt.ssl_cert_client_id_from = subject_alternative_name\nmqtt.ssl_cert_login_san_type = uri
        mqtt.ssl_cert_login_san_index = 1",
    );
    server.ctl(r"set_topic_permissions ada amq.topic ^{client_id}\. ^{client_id}\.").unwrap();
    let mut params = named("device");
    params.subject_alt_names.extend(["urn:fan", "urn:pump"].map(|it| SanType::URI(it.try_into().unwrap())));
    let (pump, without) = (authority.client(Some(&authority.issue(&params))), authority.client(None));
    for scheme in ["mqtts", "mqtt+wss"] {
        let log_in = |tls, id| server.dial(scheme).secured(tls).log_in_by(scheme, id, Some(("ada", "ada")));
        assert!(log_in(&pump, "urn:fan").is_none() && log_in(&pump, "").is_none());
        assert!(log_in(&pump, "urn:pump").unwrap().echoes("urn:pump.speed", b"7"));
        assert!(!log_in(&pump, "urn:pump").unwrap().publish("urn:fan.speed", b"7"));
        assert!(!log_in(&pump, "urn:pump").unwrap().subscribe("urn:fan.#"));
        assert!(!log_in(&without, ".*").unwrap().publish("urn:fan.speed", b"7"));
        assert!(!log_in(&without, "*").unwrap().subscribe("+.speed"));
    }
}
