//! SASL mechanisms, logging in again, tokens, an HTTP back end, and permissions that are taken away.

use wire::client::stream::{BlockingClient, ClientError, Login};
use wire::stream::OffsetSpecification::First;
use wire::stream::{ClientCommand, List, Request, ResponseCode, ServerCommand};

use super::stream_client::{ID, STREAM_PORT, StreamClient, bodies_of};
use crate::harness::certificate_authority::named;
use crate::harness::login_back_ends::{EVERYTHING, http_back_end, token, trusting_a_key, trusting_certificates};
use crate::harness::{ConfiguredServer, Stream, TIMEOUT};

fn running(config: &str) -> ConfiguredServer {
    ConfiguredServer::running(&format!("stream.listeners.tcp.1 = 127.0.0.1:0\n{config}"))
}

fn log_in_over(stream: Stream, login: &Login<'_>) -> Result<StreamClient, ResponseCode> {
    let mut connection = BlockingClient::new(stream, TIMEOUT);
    match connection.log_in(login) {
        Err(ClientError::Refused { code, .. }) => Err(code),
        result => Ok(result.map(|_| StreamClient { connection, next_id: 1 }).unwrap()),
    }
}

fn plain(user: &str, password: &str) -> Vec<u8> {
    format!("\0{user}\0{password}").into()
}

fn log_in(server: &ConfiguredServer, user: &str, password: &str) -> Result<StreamClient, ResponseCode> {
    log_in_over(server.dial("rabbitmq-stream"), &Login { response: &plain(user, password), ..Login::GUEST })
}

fn log_in_again(client: &mut StreamClient, user: &str, password: &str) -> ResponseCode {
    client.attempt(Request::SaslAuthenticate { mechanism: "PLAIN", data: &plain(user, password) })
}

#[track_caller]
fn assert_round_trip(client: &mut StreamClient, stream: &str) {
    client.create(stream, &[]).put(&["hello"]);
    assert_eq!(bodies_of(&client.subscribe(stream, First).read(1)), ["hello"]);
}

#[test]
fn external_logs_in_the_user_whom_the_certificate_names() {
    let (server, authority) = trusting_certificates("stream.listeners.ssl.1");
    let log_in_as = |name: &str| {
        let stream =
            server.dial("rabbitmq-stream+tls").secured(&authority.client(Some(&authority.issue(&named(name)))));
        log_in_over(stream, &Login { mechanism: "EXTERNAL", response: b"", ..Login::GUEST })
    };
    assert_eq!(log_in_as("bob").err(), Some(ResponseCode::AuthenticationFailure));
    assert_round_trip(&mut log_in_as("alice").unwrap(), "s");
}

#[test]
fn a_mechanism_with_a_challenge_takes_two_steps() {
    let server = running("auth_mechanisms.1 = RABBIT-CR-DEMO");
    let mut client =
        StreamClient { connection: BlockingClient::new(server.dial("rabbitmq-stream"), TIMEOUT), next_id: 1 };
    let mut say = |data| client.attempt(Request::SaslAuthenticate { mechanism: "RABBIT-CR-DEMO", data });
    assert_eq!([say(b"guest"), say(b"My password is guest")], [ResponseCode::SaslChallenge, ResponseCode::Ok]);
    assert!(matches!(client.connection.receive().unwrap().command(), ServerCommand::Tune { .. }));
    client.call(Request::Open { vhost: "/" });
    assert_round_trip(&mut client, "s");
}

#[test]
fn guest_cannot_log_in_remotely_through_a_local_proxy() {
    let server = running("stream.proxy_protocol = true");
    let from = |host: &str| {
        let header = format!("PROXY TCP4 {host} 127.0.0.1 7 8\r\n");
        log_in_over(server.dial("rabbitmq-stream").after(header.as_bytes()), &Login::GUEST)
    };
    assert_eq!(from("192.0.2.7").err(), Some(ResponseCode::AuthenticationFailureLoopback));
    assert_round_trip(&mut from("127.0.0.1").unwrap(), "s");
}

#[test]
fn a_second_login_must_keep_the_user_and_the_mechanism() {
    let server = running("");
    server.ctl("add_user ada engine").unwrap();
    let mut client = server.stream_client();
    server.ctl("change_password guest newer").unwrap();
    assert_eq!(log_in_again(&mut client, "guest", "newer"), ResponseCode::Ok);
    assert_round_trip(&mut client, "s");

    for (mechanism, data, code) in [
        ("PLAIN", plain("guest", "guest"), ResponseCode::AuthenticationFailure),
        ("PLAIN", plain("ada", "engine"), ResponseCode::SaslCannotChangeUsername),
        ("ANONYMOUS", Vec::new(), ResponseCode::SaslCannotChangeMechanism),
    ] {
        let mut client = log_in(&server, "guest", "newer").unwrap();
        assert_eq!(client.attempt(Request::SaslAuthenticate { mechanism, data: &data }), code);
        assert!(client.is_dropped());
    }
}

#[test]
fn a_token_expires_unless_it_is_renewed_and_a_new_one_replaces_the_scopes() {
    let (key, mut server) = trusting_a_key();
    server.flags.extend(STREAM_PORT);
    server.start();
    let mut renewed = log_in(&server, "", &token(&key, 4, EVERYTHING)).unwrap();
    let mut expiring = log_in(&server, "", &token(&key, 5, EVERYTHING)).unwrap();
    assert_eq!(log_in_again(&mut renewed, "", &token(&key, 3600, EVERYTHING)), ResponseCode::Ok);
    assert!(expiring.is_dropped());
    assert_round_trip(&mut renewed, "s");

    assert_eq!(log_in_again(&mut renewed, "", &token(&key, 3600, "mq.read:*/*")), ResponseCode::Ok);
    assert_eq!(renewed.await_lost_stream(), "s");
    let for_another_vhost = token(&key, 3600, "mq.read:other/*");
    assert_eq!(log_in_again(&mut renewed, "", &for_another_vhost), ResponseCode::VirtualHostAccessFailure);
    assert!(renewed.is_dropped());
}

#[test]
fn an_http_back_end_decides_logins_vhosts_and_streams() {
    let server = running(&http_back_end());
    server.ctl("add_vhost secret").unwrap();
    server.stream_client().create("secret", &[]);
    assert_eq!(log_in(&server, "ada", "secret").err(), Some(ResponseCode::AuthenticationFailure));
    let to_secret = Login { response: &plain("ada", "right"), vhost: "secret", ..Login::GUEST };
    assert_eq!(
        log_in_over(server.dial("rabbitmq-stream"), &to_secret).err(),
        Some(ResponseCode::VirtualHostAccessFailure)
    );

    let mut ada = log_in(&server, "ada", "right").unwrap();
    let (stream, none) = ("secret", List::default());
    ada.connection.send(ClientCommand::StoreOffset { reference: "ada", stream, offset: 1 });
    for request in [
        Request::DeclarePublisher { publisher_id: ID, reference: "", stream },
        Request::Subscribe { subscription_id: ID, stream, offset: First, credit: 1, properties: none },
        Request::StreamStats { stream },
        Request::Delete { stream },
        Request::CreateSuperStream {
            name: "orders",
            partitions: List::new(&["orders-0", "orders-secret"]),
            binding_keys: List::new(&["0", "1"]),
            arguments: none,
        },
    ] {
        assert_eq!(ada.attempt(request), ResponseCode::AccessRefused, "{request:?}");
    }
    assert_eq!(server.stream_client().stored_offset("ada", stream), None);
    assert_round_trip(&mut ada, "orders-0");
    ada.store_offset("ada", "orders-0", 7);
}

#[test]
fn a_client_loses_the_streams_whose_permissions_are_taken_away_and_the_connection_with_its_user() {
    let server = running("");
    server.ctl("add_user ada engine").unwrap();
    server.ctl("set_permissions ada .* .* .*").unwrap();
    let [mut writer, mut reader] = [(); 2].map(|()| log_in(&server, "ada", "engine").unwrap());
    writer.create("s", &[]);
    reader.subscribe("s", First);

    server.ctl("set_permissions ada .* ^$ .*").unwrap();
    assert_eq!(writer.await_lost_stream(), "s");
    assert_eq!(writer.attempt(Request::DeletePublisher { publisher_id: ID }), ResponseCode::PublisherDoesNotExist);
    server.stream_client().publish_to("s", "").put(&["still readable"]);
    assert_eq!(bodies_of(&reader.read(1)), ["still readable"]);

    server.ctl("set_permissions ada .* ^$ ^$").unwrap();
    assert_eq!(reader.await_lost_stream(), "s");
    server.ctl("delete_user ada").unwrap();
    assert!(writer.is_dropped());
}
