//! The request that opens a WebSocket, and who may log in after it.

use std::io::{Read, Write};

use base64::prelude::*;
use tungstenite::WebSocket;
use tungstenite::protocol::Role;

use super::{CONNECT, call, connected, server_with};
use crate::harness::ConfiguredServer;

const REQUEST: &str = "GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

fn logs_in(server: &ConfiguredServer, headers: &[(&str, &str)], connect: &str) -> bool {
    let mut stream = server.dial("stomp+ws").upgraded("/ws", headers).unwrap();
    call(&mut stream, connect).into_data().starts_with(b"CONNECTED\n")
}

/// Reads the head of a response, and not a byte more.
fn response_head(stream: &mut impl Read) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        stream.take(1).read_to_end(&mut head).ok().filter(|count| *count == 1).expect("the head is whole");
    }
    String::from_utf8(head).unwrap()
}

#[test]
fn each_port_has_its_path_and_its_subprotocols() {
    let server = server_with("web_mqtt.ws_path = /mqtt");
    let agreed = |kind, path, offer: &str| {
        let headers = Vec::from_iter((!offer.is_empty()).then_some(("Sec-WebSocket-Protocol", offer)));
        server.dial(kind).upgraded(path, &headers).map(|stream| stream.subprotocol.unwrap_or_default())
    };
    assert_eq!(agreed("mqtt+ws", "/mqtt?token=1", "chat, mqtt").unwrap(), "mqtt");
    assert_eq!(agreed("mqtt+ws", "/mqtt/", "mqttv3.1").unwrap(), "mqttv3.1");
    assert_eq!([agreed("mqtt+ws", "/mqtt", "chat"), agreed("mqtt+ws", "/mqtt", "")], [Err(400), Err(400)]);
    assert_eq!(agreed("mqtt+ws", "/ws", "mqtt"), Err(404));
    assert_eq!(agreed("stomp+ws", "/ws", "v10.stomp,v12.stomp,v11.stomp").unwrap(), "v12.stomp");
    assert_eq!(agreed("stomp+ws", "/ws", "").unwrap(), "");
}

#[test]
fn a_request_that_is_no_upgrade_is_told_so_and_closed() {
    let server = server_with("ssl_handshake_timeout = 1000");
    let silent = server.dial("stomp+ws").after(b"GET /ws HT");
    let long = format!("GET /ws HTTP/1.1\r\nCookie: {}", "a".repeat(32 << 10));
    for (request, status) in [
        ("GET /ws HTTP/1.1\r\nHost: localhost\r\n\r\n", 426),
        (&REQUEST.replace("Version: 13", "Version: 8"), 426),
        (&REQUEST.replace("GET", "POST"), 400),
        (CONNECT, 400),
        ("\r\n\r\n\r\n", 400),
        (&long[..32 << 10], 431),
    ] {
        let mut stream = server.dial("stomp+ws").after(request.as_bytes());
        assert!(response_head(&mut stream).starts_with(&format!("HTTP/1.1 {status} ")), "{request:.80}");
        assert!(stream.ends());
    }
    assert!(silent.ends());
}

#[test]
fn a_request_may_come_in_pieces_and_its_first_message_may_come_with_it() {
    let server = server_with("");
    let first_message = [&[0x81, 0x80 | CONNECT.len() as u8, 0, 0, 0, 0], CONNECT.as_bytes()].concat();
    let input = [REQUEST.as_bytes(), &first_message].concat();
    for size in [1, input.len()] {
        let mut stream = server.dial("stomp+ws");
        for piece in input.chunks(size) {
            stream.write_all(piece).unwrap();
        }
        assert!(response_head(&mut stream).contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
        let answer = WebSocket::from_raw_socket(stream, Role::Client, None).read().unwrap();
        assert!(answer.into_data().starts_with(b"CONNECTED\n"));
    }
}

#[test]
fn only_a_page_from_this_host_logs_in_as_a_loopback_user() {
    let server = server_with("");
    server.ctl("add_user ada ada").and(server.ctl("set_permissions ada .* .* .*")).unwrap();
    let local = ["http://localhost:8000", "https://LOCALHOST", "http://127.0.0.9:1", "http://[::1]:8000"];
    let foreign = [
        "https://shop.test",
        "null",
        "file://",
        "",
        "localhost",
        "http://localhost.shop.test",
        "http://127.0.0.1.shop.test",
        "http://localhost@shop.test",
        "http://0.0.0.0:8000",
    ];
    for origin in local.into_iter().chain(foreign) {
        let outcomes = ["", "login:guest\npasscode:guest\n", "login:ada\npasscode:ada\n"]
            .map(|login| logs_in(&server, &[("Origin", origin)], &format!("CONNECT\n{login}\n\0")));
        assert_eq!(outcomes, [local.contains(&origin), local.contains(&origin), true], "{origin}");
    }
    server.await_log("only if its Origin is localhost or absent");
}

#[test]
fn with_use_http_auth_only_the_credentials_of_the_request_count() {
    let server = server_with("web_stomp.use_http_auth = true");
    server.ctl("add_user ada a:b").and(server.ctl("set_permissions ada .* .* .*")).unwrap();
    let basic = |login: &str| format!("Basic {}", BASE64_STANDARD.encode(login));
    let foreign = ("Origin", "https://shop.test");
    assert!(logs_in(&server, &[foreign, ("Authorization", &basic("ada:a:b"))], "CONNECT\nlogin:x\npasscode:y\n\n\0"));
    let as_ada = "CONNECT\nlogin:ada\npasscode:a:b\n\n\0";
    assert!(!logs_in(&server, &[("Authorization", &basic("ada:wrong"))], as_ada));
    // Without the header, the client is the default user.
    assert!(logs_in(&server, &[], CONNECT) && !logs_in(&server, &[foreign], as_ada));
    assert_eq!(server.dial("stomp+ws").upgraded("/ws", &[("Authorization", "Bearer x")]).err(), Some(400));
}

#[test]
fn beyond_max_connections_a_client_waits_for_another_to_leave() {
    let server = server_with("web_stomp.max_connections = 1");
    let mut first = connected(&server);
    let mut second = server.dial("stomp+ws").after(REQUEST.as_bytes());
    assert!(call(&mut first, "BEGIN\ntransaction:t\nreceipt:1\n\n\0").into_data().starts_with(b"RECEIPT\n"));
    second.tcp.set_nonblocking(true).unwrap();
    assert!(second.read(&mut [0]).is_err());
    second.tcp.set_nonblocking(false).unwrap();
    drop(first);
    assert!(response_head(&mut second).starts_with("HTTP/1.1 101 "));
}
