//! Several ports, IPv6, the PROXY protocol, and what bounds the HTTP server.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use ppp::v2::{Builder, Command, Protocol, Type, Version};
use wire::amqp091::Method::*;
use wire::amqp091::PROTOCOL_HEADER;

use crate::harness::methods::*;
use crate::harness::{Client, ConfiguredServer, Stream, TIMEOUT, receives};

fn binary_header(command: Command) -> Vec<u8> {
    let ends: (SocketAddr, SocketAddr) = ("192.0.2.7:7".parse().unwrap(), "192.0.2.8:8".parse().unwrap());
    let builder = Builder::with_addresses(Version::Two | command, Protocol::Stream, ends);
    builder.write_tlv(Type::NoOp, &[0; 300]).unwrap().build().unwrap()
}

#[test]
fn every_listener_leads_to_the_same_broker_and_flags_replace_those_of_the_file() {
    let mut server = ConfiguredServer::running("listeners.tcp.second = 127.0.0.2:0");
    let [first, second] = server.addresses("amqp").try_into().unwrap();
    Stream::to(first).log_in_as_guest().call(declare("q"));
    Stream::to(second).log_in_as_guest().call(passive(declare("q")));
    assert_eq!(server.api("guest:guest", "overview")["listeners"].as_array().unwrap().len(), 3);

    server.flags = vec!["--amqp", "127.0.0.3:0", "--amqp", "127.0.0.4:0"];
    server.start();
    assert_eq!(
        Vec::from_iter(server.addresses("amqp").iter().map(|it| it.ip().to_string())),
        ["127.0.0.3", "127.0.0.4"]
    );
}

#[test]
fn a_port_alone_takes_ipv4_and_ipv6_as_far_as_the_machine_has_them() {
    let server = ConfiguredServer::running("listeners.tcp.default = 0");
    let port = server.addresses("amqp")[0].port();
    let loopbacks: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    for ip in loopbacks.into_iter().filter(|ip| TcpListener::bind((*ip, 0)).is_ok()) {
        let _client = Stream::to((ip, port).into()).log_in_as_guest();
        let connections = server.api("guest:guest", "connections");
        assert!(connections.as_array().unwrap().iter().any(|it| it["peer_host"] == ip.to_string()), "{connections}");
    }
}

#[test]
fn a_proxy_says_where_its_client_is() {
    for (header, name) in [
        (b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n".to_vec(), "192.0.2.1:1 -> 192.0.2.2:2"),
        (b"PROXY TCP6 2001:db8::1 2001:db8::2 1 2\r\n".to_vec(), "[2001:db8::1]:1 -> [2001:db8::2]:2"),
        (binary_header(Command::Proxy), "192.0.2.7:7 -> 192.0.2.8:8"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1:"),
        (binary_header(Command::Local), "127.0.0.1:"),
    ] {
        let server = ConfiguredServer::running("proxy_protocol = true\nloopback_users.guest = false");
        // The header's start comes alone, and its end together with AMQP's.
        let mut client = Client::over(server.dial("amqp").after(&header[..3]));
        client.send_bytes(&header[3..]);
        client.start();
        client.log_in();
        client.open(4096);
        let shown = server.api("guest:guest", "connections")[0]["name"].to_string();
        assert!(shown.starts_with(&format!("\"{name}")), "{shown}");
    }
}

#[test]
fn guest_cannot_log_in_remotely_through_a_local_proxy() {
    let server = ConfiguredServer::running("proxy_protocol = true");
    let mut client = Client::over(server.dial("amqp").after(&binary_header(Command::Proxy)));
    client.start();
    client.send_start_ok("PLAIN", b"\0guest\0guest");
    receives!(client, ConnectionClose { reply_code: 403, .. });
}

#[test]
fn a_missing_bad_or_unfinished_proxy_header_closes_the_socket() {
    let server = ConfiguredServer::running("proxy_protocol = true\nssl_handshake_timeout = 300");
    let endless = format!("PROXY {}", "x".repeat(200));
    let binary = binary_header(Command::Proxy);
    for start in [PROTOCOL_HEADER, &b"PROXY TCP4 one two 1 2\r\n"[..], endless.as_bytes(), &binary[..20], b""] {
        assert!(server.dial("amqp").after(start).ends());
    }
    for reason in ["sent no PROXY header", "malformed PROXY header", "timed out"] {
        server.await_log(reason);
    }
}

#[test]
fn the_port_for_prometheus_serves_only_metrics_and_can_ask_for_a_login() {
    let port = "prometheus.tcp.ip = 127.0.0.1\nprometheus.tcp.port = 0\n";
    let metrics = |server: &ConfiguredServer, login| {
        server.connect().call(declare("orders"));
        server.dial("metrics").get(login, "/metrics")
    };
    let server = ConfiguredServer::running(port);
    let summed = metrics(&server, "nobody:");
    assert!(summed.contains("rabbitmq_queues") && !summed.contains("orders"), "{summed}");
    assert!(server.dial("metrics").get("guest:guest", "/api/overview").starts_with("HTTP/1.0 404"));

    let more = "prometheus.authentication.enabled = true\nprometheus.return_per_object_metrics = true";
    let server = ConfiguredServer::running(&format!("{port}{more}"));
    assert!(metrics(&server, "nobody:").starts_with("HTTP/1.0 401"));
    assert!(metrics(&server, "guest:guest").contains("queue=\"orders\""));
}

#[test]
fn an_http_client_that_does_not_finish_a_head_is_dropped() {
    let server = ConfiguredServer::running("management.tcp.request_timeout = 200");
    for start in ["", "GET /api/over", "GET /api/overview HTTP/1.1\r\nHost: localhost\r\n\r\n"] {
        assert!(server.dial("http").after(start.as_bytes()).ends(), "{start}");
    }
}

#[test]
fn http_clients_beyond_the_limit_wait_for_a_place() {
    let server = ConfiguredServer::running("management.tcp.max_connections = 2");
    let [first, _second, mut third] = [(); 3].map(|()| server.dial("http"));
    third.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    third.tcp.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    assert_eq!(third.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    drop(first);
    third.tcp.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(third.read(&mut [0]).unwrap(), 1);
}
