//! The HTTP and OAuth 2 back ends with clients of MQTT and STOMP.

use serde_json::json;

use super::http::paths;
use super::web_server::WebServer;
use crate::harness::ConfiguredServer;
use crate::harness::login_back_ends::{EVERYTHING, http_back_end, token, trusting_a_key};
use crate::harness::topic_client::{TOPIC_PORTS, TOPIC_SCHEMES};

#[test]
fn the_http_service_decides_logins_and_topics() {
    let server = ConfiguredServer::running(&[TOPIC_PORTS, &http_back_end()].concat());
    for (scheme, key) in TOPIC_SCHEMES.into_iter().zip(["a", "b", "c", "d"]) {
        let log_in = |password| server.dial(scheme).log_in_by(scheme, "", Some(("ada", password)));
        assert!(log_in("secret").is_none(), "{scheme}");
        assert!(log_in("right").unwrap().echoes(key, b"7"), "{scheme}");
        assert!(!log_in("right").unwrap().publish("secret", b"7"), "{scheme}");
        assert!(!log_in("right").unwrap().subscribe("secret"), "{scheme}");
    }
}

#[test]
fn the_http_service_is_told_the_client_id_and_the_cache_keeps_clients_apart() {
    let service = WebServer::start(None, |request| {
        let is_stolen = request.fields.get("client_id").is_some_and(|id| id == "stolen");
        (200, if is_stolen { "deny" } else { "allow" }.into())
    });
    let backends = "auth_backends.1 = cache\nauth_cache.cached_backend = http\n";
    let server = ConfiguredServer::running(&[TOPIC_PORTS, backends, &paths(&service)].concat());
    server.ctl("add_vhost mill").unwrap();
    let log_in = |id| server.dial("mqtt").log_in_by("mqtt", id, Some(("mill:ada", "right")));
    assert!(log_in("pump").unwrap().echoes("speed", b"7"));
    assert!(log_in("stolen").is_none() && log_in("fan").unwrap().publish("speed", b"7"));

    let login = json!({ "username": "ada", "password": "right", "vhost": "mill", "client_id": "pump" });
    assert_eq!(json!(service.requests_to("/user")[0].fields), login);
    for (path, field) in [("/vhost", "client_id"), ("/resource", "client_id"), ("/topic", "variable_map.client_id")] {
        let mut ids = Vec::from_iter(service.requests_to(path).into_iter().map(|it| it.fields[field].clone()));
        ids.dedup();
        assert_eq!(ids, ["pump", "fan"], "{path}");
    }
}

#[test]
fn a_token_is_a_password_whose_scopes_hold_until_it_expires() {
    let (key, mut server) = trusting_a_key();
    server.write("rabbitmq.conf", [TOPIC_PORTS, &server.read("rabbitmq.conf")].concat());
    server.start();
    let log_in = |scheme, token: &str| server.dial(scheme).log_in_by(scheme, "", Some(("anyone", token)));
    let expiring = TOPIC_SCHEMES.map(|scheme| {
        let mut client = log_in(scheme, &token(&key, 3, EVERYTHING)).unwrap();
        assert!(client.subscribe("quiet"));
        client
    });
    for (scheme, topic) in TOPIC_SCHEMES.into_iter().zip(["a", "b", "c", "d"]) {
        let narrow = token(&key, 3600, &format!("mq.configure:*/* mq.write:*/*/{topic} mq.read:*/*/{topic}"));
        assert!(log_in(scheme, "no token").is_none(), "{scheme}");
        assert!(log_in(scheme, &narrow).unwrap().echoes(topic, b"7"), "{scheme}");
        assert!(!log_in(scheme, &narrow).unwrap().publish("other", b"7"), "{scheme}");
    }
    for mut client in expiring {
        assert_eq!(client.receive(), None);
    }
}
