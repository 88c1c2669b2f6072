//! Who gets in, by which back end, and what they may do.

use springhare::limits;
use wire::stomp::Command;

use super::client::{LISTENER, StompClient, assert_contains, start_broker};
use crate::harness::ConfiguredServer;
use crate::harness::certificate_authority::named;
use crate::harness::login_back_ends::{EVERYTHING, http_back_end, token, trusting_a_key, trusting_certificates};

fn server_with(settings: &str) -> ConfiguredServer {
    ConfiguredServer::running(&format!("{LISTENER}\n{settings}"))
}

fn restart_with(server: &mut ConfiguredServer, settings: &str) {
    server.configure(&format!("\n{settings}"));
    server.start();
}

fn dial(server: &ConfiguredServer) -> StompClient {
    StompClient::over(server.dial("stomp"))
}

#[track_caller]
fn assert_round_trip(client: &mut StompClient) {
    client.subscribe("round trip", "/topic/t", &[]);
    client.send("/topic/t", &[], "hello");
    assert_eq!(client.bodies(1), ["hello"]);
}

#[test]
fn a_refused_client_may_try_again_but_only_a_few_times() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::dial(&broker);
    assert_eq!(client.log_in(&[("passcode", "no")]).unwrap_err(), "Access refused for user 'guest'");
    assert_eq!(client.log_in(&[("host", "none")]).unwrap_err(), "Virtual host 'none' access denied");
    assert_contains(&client.log_in(&[("heart-beat", "often")]).unwrap_err(), "heart-beat");
    assert_eq!(client.log_in(&[]).unwrap().header("server").unwrap(), "RabbitMQ/4.2.5");
    assert_eq!(client.refusal(Command::Connect, &[]), "Illegal command");
    client.assert_closed();

    let mut guesser = StompClient::dial(&broker);
    for _ in 0..limits::STOMP_LOGIN_ERRORS {
        guesser.log_in(&[("passcode", "no")]).unwrap_err();
    }
    guesser.assert_closed();
}

#[test]
fn a_client_that_does_not_log_in_in_time_is_closed() {
    let server = server_with("stomp.login_timeout = 300");
    assert!(server.dial("stomp").after(b"CONNECT\npasscode:no\n\n\0").ends());
    server.await_log("has not logged in in time");
}

#[test]
fn frames_in_the_body_of_an_http_request_are_not_carried_out() {
    let server = server_with("stomp.implicit_connect = true");
    let mut browser = dial(&server);
    browser.write("POST / HTTP/1.1\r\nHost: localhost\r\n\r\n\0CONNECT\n\n\0SEND\ndestination:q\n\nm\0");
    assert_contains(&browser.closing_error(), "Bad command");
    assert_eq!(server.api("guest:guest", "queues"), serde_json::json!([]));
}

#[test]
fn a_client_without_credentials_is_guest_and_so_only_from_loopback() {
    let server = server_with("stomp.proxy_protocol = true");
    let from = |host: &str| {
        StompClient::over(server.dial("stomp").after(format!("PROXY TCP4 {host} 127.0.0.1 7 8\r\n").as_bytes()))
    };
    assert_eq!(from("192.0.2.7").log_in(&[]).unwrap_err(), "non-loopback access denied");
    assert_round_trip(&mut from("127.0.0.1").logged_in(&[]));
}

#[test]
fn with_implicit_connect_the_first_frame_logs_in_the_default_user() {
    let defaults = "stomp.default_user = visitor\nstomp.default_pass = welcome\nstomp.default_vhost = shop";
    let server = server_with(&format!("{defaults}\nstomp.implicit_connect = true\nstomp.hide_server_info = true"));
    let mut refused = dial(&server);
    refused.post("/queue/q", &[], "lost");
    assert_contains(&refused.closing_error(), "Access refused for user 'visitor'");
    for line in ["add_vhost shop", "add_user visitor welcome", "set_permissions -p shop visitor .* .* .*"] {
        server.ctl(line).unwrap();
    }
    let mut client = dial(&server);
    client.post("/queue/q", &[("receipt", "r")], "kept");
    assert_eq!(client.answer(), "RECEIPT r");
    assert_eq!(server.ctl("-s list_queues -p shop name messages").unwrap().trim(), "q\t1");
    assert_eq!(dial(&server).log_in(&[]).unwrap().header("server"), None);
}

#[test]
fn a_certificate_logs_in_a_client_that_gives_no_login() {
    let (mut server, authority) = trusting_certificates("stomp.listeners.ssl.default");
    let dial_as = |server: &ConfiguredServer, name| {
        StompClient::over(server.dial("stomps").secured(&authority.client(Some(&authority.issue(&named(name))))))
    };
    assert_eq!(dial_as(&server, "alice").log_in(&[]).unwrap_err(), "Access refused for user 'guest'");
    restart_with(&mut server, "stomp.ssl_cert_login = true");
    assert_eq!(dial_as(&server, "bob").log_in(&[]).unwrap_err(), "Access refused for user 'bob'");
    assert!(dial_as(&server, "alice").log_in(&[("login", "alice"), ("passcode", "no")]).is_err());
    assert_round_trip(&mut dial_as(&server, "alice").logged_in(&[]));
}

#[test]
fn a_connection_closes_when_its_token_expires() {
    let (key, mut server) = trusting_a_key();
    restart_with(&mut server, LISTENER);
    let client = dial(&server).logged_in(&[("login", ""), ("passcode", &token(&key, 3, EVERYTHING))]);
    assert_eq!(client.closing_error(), "access_refused: ACCESS_REFUSED - the token has expired");
}

#[test]
fn an_http_back_end_decides_logins_vhosts_queues_and_topics() {
    let server = server_with(&format!("stomp.implicit_connect = true\nstomp.default_user = eve\n{}", http_back_end()));
    server.ctl("add_vhost secret").unwrap();
    assert!(dial(&server).log_in(&[("login", "ada"), ("passcode", "secret")]).is_err());
    assert_contains(&dial(&server).log_in(&[("login", "ada"), ("host", "secret")]).unwrap_err(), "Virtual host");
    assert_round_trip(&mut dial(&server));
    let ada = || dial(&server).logged_in(&[("login", "ada"), ("passcode", "right")]);
    for destination in ["/queue/secret", "/topic/secret"] {
        assert_eq!(ada().refusal(Command::Subscribe, &[("destination", destination)]), "access_refused");
    }

    let mut client = ada();
    client.subscribe("s", "/topic/public.*", &[]);
    for key in ["a", "b", "b", "c", "secret", "d"] {
        client.post(&format!("/topic/public.{key}"), &[], key);
    }
    assert_contains(&client.closing_error(), "access_refused");
}

#[test]
fn a_subscriber_is_closed_when_it_loses_its_permission() {
    let broker = start_broker(1, &[]);
    broker.api().add_user("ada", "");
    let mut client = StompClient::dial(&broker).logged_in(&[("login", "ada"), ("passcode", "ada")]);
    client.subscribe("s", "/queue/q", &[]);
    broker.api().grant("ada", ".*", ".*", "");
    assert_contains(&client.closing_error(), "access_refused");
}
