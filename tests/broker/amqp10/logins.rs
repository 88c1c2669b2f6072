//! SASL mechanisms, tokens and their renewal, and an HTTP back end.

use wire::amqp10::condition::UNAUTHORIZED_ACCESS;
use wire::amqp10::{MessageProperties, Value};

use super::frame_writer::{data, encoded, receiver, sender};
use super::raw_client::{RawClient, Shutdown};
use crate::harness::certificate_authority::named;
use crate::harness::login_back_ends::{EVERYTHING, http_back_end, token, trusting_a_key, trusting_certificates};
use crate::harness::methods::{bind, declare};
use crate::harness::{ConfiguredServer, Stream, eventually};

fn log_in(server: &ConfiguredServer, user: &str, password: &str) -> Option<RawClient> {
    RawClient::log_in(server.dial("amqp"), "PLAIN", format!("\0{user}\0{password}").as_bytes())
}

fn anonymous(stream: Stream) -> Option<RawClient> {
    RawClient::log_in(stream, "ANONYMOUS", b"")
}

#[track_caller]
fn assert_only_connection_is_of(server: &ConfiguredServer, user: &str) {
    eventually(&format!("{user} has the only connection"), || {
        server.ctl("-s list_connections user").unwrap().trim() == user
    });
}

/// Sends a message through the queue `name`, which the deprecated form of address declares.
#[track_caller]
fn assert_round_trip(client: &mut RawClient, name: &str) {
    client.attach_sender(2, &format!("/queue/{name}"));
    client.publish(2, &data("hello"));
    client.attach_receiver(3, &format!("/queues/{name}"), 1);
    assert_eq!(client.delivery().text(), "hello");
}

#[test]
fn external_logs_in_the_user_whom_the_certificate_names() {
    let (server, authority) = trusting_certificates("listeners.ssl.default");
    let log_in_as = |name: Option<&str>| {
        let tls = authority.client(name.map(|name| authority.issue(&named(name))).as_ref());
        RawClient::log_in(server.dial("amqps").secured(&tls), "EXTERNAL", b"")
    };
    assert!(log_in_as(Some("bob")).is_none());
    assert!(log_in_as(None).is_none());
    assert!(RawClient::log_in(server.dial("amqp"), "EXTERNAL", b"alice").is_none());
    let mut alice = log_in_as(Some("alice")).unwrap();
    assert_round_trip(&mut alice, "q");
    assert_only_connection_is_of(&server, "alice");
}

#[test]
fn anonymous_is_guest_and_so_only_for_loopback() {
    let server = ConfiguredServer::running("proxy_protocol = true");
    let from = |host: &str| server.dial("amqp").after(format!("PROXY TCP4 {host} 127.0.0.1 7 8\r\n").as_bytes());
    assert!(anonymous(from("192.0.2.7")).is_none());
    assert_round_trip(&mut anonymous(from("127.0.0.1")).unwrap(), "q");
}

#[test]
fn the_anonymous_user_can_be_another_or_nobody() {
    let server = ConfiguredServer::running("anonymous_login_user = none");
    assert!(anonymous(server.dial("amqp")).is_none());
    assert!(log_in(&server, "guest", "guest").is_some());

    let server = ConfiguredServer::running("anonymous_login_user = visitor\nanonymous_login_pass = welcome");
    server.ctl("add_user visitor other").unwrap();
    server.ctl("set_permissions visitor .* .* .*").unwrap();
    assert!(anonymous(server.dial("amqp")).is_none());
    server.ctl("change_password visitor welcome").unwrap();
    let _visitor = anonymous(server.dial("amqp")).unwrap();
    assert_only_connection_is_of(&server, "visitor");
}

#[test]
fn a_connection_closes_when_its_token_expires_unless_it_has_renewed_it() {
    let (key, server) = trusting_a_key();
    let mut renewed = log_in(&server, "", &token(&key, 4, EVERYTHING)).unwrap();
    let mut expiring = log_in(&server, "", &token(&key, 5, EVERYTHING)).unwrap();
    renewed.attach_management();
    let new_token = token(&key, 3600, EVERYTHING);
    assert_eq!(renewed.request("PUT", "/auth/tokens", Value::Binary(new_token.as_bytes())), "204");
    assert_eq!(expiring.await_shutdown(), Shutdown::Connection(UNAUTHORIZED_ACCESS.into()));
    assert_round_trip(&mut renewed, "q");
}

#[test]
fn a_new_token_replaces_the_scopes_and_must_be_valid() {
    let (key, server) = trusting_a_key();
    let ada = || log_in(&server, "", &token(&key, 3600, EVERYTHING)).unwrap();
    assert_round_trip(&mut ada(), "q");

    let mut client = ada();
    client.attach_management();
    let only_reading = token(&key, 3600, "mq.read:*/*");
    assert_eq!(client.request("PUT", "/auth/tokens", Value::Binary(only_reading.as_bytes())), "204");
    client.out.put(&sender(2, "/queues/q"));
    assert_eq!(client.await_shutdown(), Shutdown::Session(UNAUTHORIZED_ACCESS.into()));

    let mut client = ada();
    client.attach_management();
    client.out.request("PUT", "/auth/tokens", Value::Binary(b"no token"));
    assert_eq!(client.await_shutdown(), Shutdown::Connection(UNAUTHORIZED_ACCESS.into()));
}

#[test]
fn an_http_back_end_decides_logins_links_and_topics() {
    let server = ConfiguredServer::running(&http_back_end());
    server.connect().call(declare("secret"));
    let ada = || log_in(&server, "ada", "right").unwrap();
    assert!(log_in(&server, "ada", "secret").is_none());
    assert_round_trip(&mut ada(), "orders");

    let refusal = Shutdown::Session(UNAUTHORIZED_ACCESS.into());
    let mut client = ada();
    client.out.put(&receiver(0, "/queues/secret"));
    assert_eq!(client.await_shutdown(), refusal);

    let with_key = |key| [encoded(&MessageProperties { subject: Some(key), ..Default::default() }), data("")].concat();
    server.connect().call(bind("orders", "amq.topic", "#"));
    let mut client = ada();
    client.attach_sender(0, "/exchange/amq.topic");
    client.publish(0, &with_key("public.key"));
    client.out.send(0, &with_key("secret.key"));
    assert_eq!(client.await_shutdown(), refusal);
}

#[test]
fn a_client_that_names_no_vhost_enters_the_configured_default() {
    let mut server = ConfiguredServer::new("default_vhost = shop");
    server.start();
    let _client = log_in(&server, "guest", "guest").unwrap();
    eventually("the connection is in shop", || server.ctl("-s list_connections vhost").unwrap().trim() == "shop");
}
