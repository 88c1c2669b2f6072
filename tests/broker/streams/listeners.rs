//! The settings of the stream protocol's ports.

use wire::client::stream::{BlockingClient, Login};

use crate::harness::{ConfiguredServer, TIMEOUT};

#[test]
fn the_port_is_closed_unless_a_setting_opens_it() {
    let server = ConfiguredServer::running("");
    assert_eq!(server.addresses("rabbitmq-stream"), []);
}

#[test]
fn the_frame_size_and_the_heartbeat_are_offered_as_configured() {
    let server = ConfiguredServer::running(
        "stream.listeners.tcp.1 = 127.0.0.1:0\nstream.frame_max = 8192\nstream.heartbeat = 7
         stream.tcp_listen_options.keepalive = true",
    );
    let mut client = BlockingClient::new(server.dial("rabbitmq-stream"), TIMEOUT);
    let agreed = client.log_in(&Login { heartbeat_s: None, ..Login::GUEST }).unwrap();
    assert_eq!((agreed.frame_max, agreed.heartbeat_s), (8192, 7));
    assert!(!server.read("stderr").contains("has no effect"));
}

#[test]
fn a_client_that_does_not_finish_the_handshake_is_dropped() {
    let server = ConfiguredServer::running("stream.listeners.tcp.1 = 127.0.0.1:0\nhandshake_timeout = 300");
    assert!(server.dial("rabbitmq-stream").after(b"\0\0").ends());
    server.await_log("the handshake timed out");
}
