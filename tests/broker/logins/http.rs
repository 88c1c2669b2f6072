//! The HTTP back end, the cache and chains. These tests also cover how a channel waits for any remote authorizer.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};

use serde_json::json;
use socket2::{Domain, Socket, Type};
use wire::amqp091::Method::*;

use super::web_server::{HANG_UP, WebRequest, WebServer};
use super::{api_of, assert_login_refused, begin_login, log_in, log_in_to, refused_publish};
use crate::harness::methods::*;
use crate::harness::{ConfiguredServer, eventually, nodes, numbered, receives};

/// Lets `ada` in, with the vhost `/` and every name and key that does not start with `secret`.
fn verdict(request: &WebRequest) -> (u16, String) {
    let field = |name| request.fields.get(name).map_or("", String::as_str);
    let text = match request.path.as_str() {
        "/user" if (field("username"), field("password")) == ("ada", "a&b =c") => "allow management",
        "/user" if field("username") == "watcher" => "allow monitoring",
        "/user" if field("username") == "eve" => "allow",
        "/vhost" if field("vhost") == "/" => "allow",
        "/resource" if field("name") == "broken" => return (500, "allow".into()),
        "/resource" if field("name") == "garbled" => "allowed? no",
        "/resource" if !field("name").starts_with("secret") => "Allow\n",
        "/topic" if !field("routing_key").starts_with("secret") => "allow",
        _ => "deny",
    };
    (200, text.into())
}

pub fn paths(service: &WebServer) -> String {
    ["user", "vhost", "resource", "topic"].map(|it| format!("auth_http.{it}_path = {}/{it}\n", service.url)).concat()
}

fn with_service(config: &str) -> (WebServer, ConfiguredServer) {
    let service = WebServer::start(None, verdict);
    let server = ConfiguredServer::running(&(paths(&service) + config));
    (service, server)
}

#[test]
fn the_service_decides_logins_vhosts_resources_and_topics() {
    for method in ["get", "post"] {
        let (service, server) = with_service(&format!("auth_backends.1 = http\nauth_http.http_method = {method}"));
        server.ctl("add_vhost other").unwrap();
        assert_login_refused(&server, "ada", "wrong");
        assert_login_refused(&server, "guest", "guest");
        assert!(
            log_in_to(&server, "other", "ada", "a&b =c").err().unwrap().contains("access to vhost 'other' refused")
        );

        let ada = || log_in(&server, "ada", "a&b =c").unwrap();
        let mut client = ada();
        client.call(declare(""));
        client.call(declare("orders"));
        client.call(bind("orders", "amq.topic", "eu.#"));
        client.publish("amq.topic", "eu.new", "one");
        assert_eq!(client.await_message("orders").text(), "one");
        assert!(refused_publish(&mut client, "amq.topic", "secret.new").contains("topic 'secret.new'"));
        for name in ["secret", "broken", "garbled"] {
            assert_eq!(ada().refusal(declare(name)), 403, "{name}");
        }
        assert_eq!(ada().refusal(bind("orders", "amq.topic", "secret.#")), 403);

        let asked = &service.requests_to("/topic")[1];
        assert_eq!(asked.method, method.to_uppercase());
        let expected = json!({
            "username": "ada", "tags": "management", "vhost": "/", "resource": "topic", "name": "amq.topic",
            "permission": "write", "routing_key": "eu.new", "variable_map.username": "ada", "variable_map.vhost": "/",
        });
        assert_eq!(json!(asked.fields), expected);
        assert_eq!(service.requests_to("/vhost")[0].fields["ip"], "127.0.0.1");
        assert!(!server.read("stderr").contains("a&b"));
    }
}

#[test]
fn publishes_that_wait_for_the_service_keep_their_order_and_are_asked_about_once() {
    let (service, server) = with_service("auth_backends.1 = http");
    let mut client = log_in(&server, "ada", "a&b =c").unwrap();
    client.call(declare("all"));
    client.call(bind("all", "amq.topic", "#"));
    let bodies = numbered(500, 16);
    client.confirmed(500, |client, number| client.publish("amq.topic", &format!("k{}", number % 7), &bodies[number]));
    assert_eq!(client.drain("all"), bodies);
    assert_eq!(service.requests_to("/topic").len(), 1 + 7);
}

#[test]
fn a_service_that_hangs_holds_up_only_those_who_need_it() {
    let gate = Arc::new(RwLock::new(()));
    let service = WebServer::start(None, {
        let gate = gate.clone();
        move |request| {
            drop(gate.read());
            verdict(request)
        }
    });
    let config = "auth_backends.1 = internal\nauth_backends.2 = http\nauth_http.request_timeout = 60000\nshards = 1";
    let server = ConfiguredServer::running(&(paths(&service) + config));
    let mut ada = log_in(&server, "ada", "a&b =c").unwrap();
    ada.call(declare("known"));

    let closed = gate.write().unwrap();
    let mut waiting = Vec::from_iter((0..100).map(|_| begin_login(&server, "ada", "a&b =c")));
    ada.send(declare("new"));
    ada.on(2).call(ChannelOpen {});
    ada.call(declare("known"));
    server.connect().store("guests", &["served"]);
    waiting.truncate(1);

    drop(closed);
    receives!(ada, QueueDeclareOk { queue: "new", .. });
    waiting[0].open_vhost("/").unwrap();
}

#[test]
fn a_service_that_is_dead_or_too_slow_lets_nobody_in_and_the_next_back_end_is_tried() {
    let slow = WebServer::start(None, |_| {
        std::thread::sleep(crate::harness::TIMEOUT);
        (200, "allow".into())
    });
    // The port stays ours, and refuses connections, because nothing listens on it.
    let dead = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    dead.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let dead_url = format!("http://{}", dead.local_addr().unwrap().as_socket().unwrap());
    for (url, timeout, cause) in [(slow.url, 200, "not answered within 200 ms"), (dead_url, 9000, "Connection refused")]
    {
        let server = ConfiguredServer::running(&format!(
            "auth_backends.10 = internal\nauth_backends.9 = http
             auth_http.user_path = {url}\nauth_http.request_timeout = {timeout}"
        ));
        assert_login_refused(&server, "ada", "a&b =c");
        assert!(server.await_log("login refused").contains(cause));
        server.connect().close();
    }
}

#[test]
fn one_back_end_can_check_passwords_and_another_give_permissions() {
    let (_service, server) = with_service("auth_backends.1.authn = http\nauth_backends.1.authz = internal");
    assert_login_refused(&server, "ada", "a&b =c");
    server.ctl("add_user ada unused").unwrap();
    server.ctl("set_permissions ada ^secret ^$ ^$").unwrap();
    assert_login_refused(&server, "ada", "unused");
    let mut client = log_in(&server, "ada", "a&b =c").unwrap();
    client.call(declare("secret"));
    assert_eq!(client.refusal(declare("orders")), 403);
}

#[test]
fn a_deleted_user_is_disconnected_even_if_the_service_gives_the_permissions() {
    let (_service, server) = with_service("auth_backends.1.authn = internal\nauth_backends.1.authz = http");
    server.ctl("add_user eve secret").unwrap();
    let mut client = log_in(&server, "eve", "secret").unwrap();
    server.ctl("delete_user eve").unwrap();
    receives!(client, ConnectionClose { reply_code: 320, .. });
}

#[test]
fn a_tag_gives_no_right_to_the_messages_of_a_vhost_that_the_service_refuses() {
    let (_service, server) = with_service("auth_backends.1 = internal\nauth_backends.2 = http");
    server.ctl("add_vhost other").unwrap();
    server.ctl("set_permissions -p other guest .* .* .*").unwrap();
    api_of(&server).logged_in("guest", "guest").put("queues/other/orders", json!({}));
    let watcher = api_of(&server).logged_in("watcher", "any");
    watcher.get("queues/other/orders");
    for method in ["GET", "DELETE"] {
        assert_eq!(watcher.send(method, "queues/other/orders/messages", "").status, 401, "{method}");
    }
}

#[test]
fn a_request_is_repeated_if_the_service_hangs_up_and_a_huge_password_is_not_sent() {
    let has_hung_up = AtomicBool::new(false);
    let service = WebServer::start(None, move |request| match has_hung_up.fetch_not(Ordering::Relaxed) {
        true => verdict(request),
        false => (HANG_UP, String::new()),
    });
    let server = ConfiguredServer::running(&(paths(&service) + "auth_backends.1 = http"));
    log_in(&server, "ada", "a&b =c").unwrap().call(declare("orders"));
    let with_huge_password = api_of(&server).logged_in("watcher", &"x".repeat(17 << 10));
    assert_eq!(with_huge_password.send("GET", "whoami", "").status, 401);
    assert_eq!(service.requests_to("/user").len(), 2);
}

#[test]
fn the_wait_for_a_back_end_does_not_count_towards_the_handshake_timeout() {
    let slow = WebServer::start(None, |_| {
        std::thread::sleep(crate::harness::TIMEOUT);
        (200, "deny".into())
    });
    let config = "auth_backends.1 = http\nauth_backends.2 = internal\nauth_http.request_timeout = 3000\nhandshake_timeout = 1500";
    ConfiguredServer::running(&(paths(&slow) + config)).connect().close();
}

#[test]
fn the_cache_answers_for_the_service_but_not_for_another_password() {
    let config = "auth_backends.1 = cache\nauth_cache.cached_backend = http\nauth_cache.cache_ttl = 3600000\n";
    for (more, refusals_asked) in [("", 3), ("auth_cache.cache_refusals = true", 1)] {
        let (service, server) = with_service(&[config, more].concat());
        for _ in 0..3 {
            log_in(&server, "ada", "a&b =c").unwrap().call(declare("orders"));
            assert_login_refused(&server, "ada", "wrong");
        }
        let asked = ["/user", "/vhost", "/resource"].map(|path| service.requests_to(path).len());
        assert_eq!(asked, [1 + refusals_asked, 1, 1]);
    }
    let (service, server) = with_service(&[config, "auth_cache.cache_ttl = 50"].concat());
    eventually("the service is asked again", || {
        log_in(&server, "ada", "a&b =c").unwrap().close();
        service.requests_to("/user").len() > 1
    });
}

#[test]
fn the_api_can_have_its_own_back_end_and_checks_the_same_permissions() {
    let (_service, server) = with_service("http_dispatch.auth_backends.1 = http");
    assert_login_refused(&server, "ada", "a&b =c");
    assert_eq!(api_of(&server).logged_in("guest", "guest").send("GET", "whoami", "").status, 401);
    server.ctl("add_vhost other").unwrap();
    server.connect().store("secret", &["hidden"]);

    let api = api_of(&server).logged_in("ada", "a&b =c");
    assert_eq!(api.get("whoami"), json!({ "name": "ada", "tags": ["management"], "is_internal_user": false }));
    assert_eq!(api.get("vhosts?columns=name"), json!([{ "name": "/" }]));
    api.put("queues/%2F/orders", json!({}));
    for (key, is_routed) in [("orders", true), ("nowhere", false)] {
        let message = json!({ "routing_key": key, "payload": "one", "payload_encoding": "string", "properties": {} });
        assert_eq!(api.call("POST", "exchanges/%2F/amq.default/publish", message)["routed"], is_routed);
    }
    assert_eq!(api.get("queues/%2F/orders/messages")["total"], 1);
    for (method, path) in [("GET", "%2F/secret/messages"), ("DELETE", "%2F/secret/contents"), ("PUT", "other/orders")] {
        assert_eq!(api.send(method, &format!("queues/{path}"), "").status, 401, "{method} {path}");
    }
}

#[test]
fn in_a_cluster_such_a_user_sees_the_connections_on_other_nodes() {
    let service = WebServer::start(None, verdict);
    let mut servers = nodes::planned::<2>();
    servers
        .iter()
        .for_each(|server| server.configure(&(paths(&service) + "auth_backends.1 = http\nauth_backends.2 = internal")));
    nodes::start_all(&mut servers);
    let _client = log_in(&servers[1], "ada", "a&b =c").unwrap();
    let api = api_of(&servers[0]).logged_in("ada", "a&b =c");
    eventually("the other node's connection is listed", || {
        api.get("connections?columns=user") == json!([{ "user": "ada" }])
    });
}

#[test]
fn logins_are_counted_by_protocol() {
    let server = ConfiguredServer::running("node_name = hare");
    server.connect();
    assert_login_refused(&server, "guest", "wrong");
    let api = api_of(&server).logged_in("guest", "guest");
    let counts =
        json!({ "protocol": "amqp091", "auth_attempts": 2, "auth_attempts_failed": 1, "auth_attempts_succeeded": 1 });
    assert_eq!(api.get("auth/attempts/hare")[0], counts);
    assert_eq!(api.get("auth/attempts/hare/source"), json!([]));
    api.delete("auth/attempts/hare");
    assert_eq!(api.get("auth/attempts/hare")[0]["protocol"], "http");
    assert_eq!(api.send("GET", "auth/attempts/other", "").status, 404);
}
