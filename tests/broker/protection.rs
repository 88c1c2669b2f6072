//! The settings that keep clients and administrators within bounds, on a running broker.

use serde_json::{Value, json};
use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Api, Client, ConfiguredServer, eventually, receives};

fn api(server: &ConfiguredServer) -> Api {
    Api::new(server.addresses("http")[0]).logged_in("guest", "guest")
}

/// The status of a request, and the reason if it fails.
fn attempt(server: &ConfiguredServer, method: &str, path: &str, body: Value) -> (u16, String) {
    let response = api(server).send(method, path, body.to_string());
    (response.status, response.text)
}

/// The reply code and text with which the broker closes the connection.
#[track_caller]
fn await_connection_close(client: &mut Client) -> (u16, String) {
    match client.receive().method() {
        ConnectionClose { reply_code, reply_text, .. } => (reply_code, String::from_utf8_lossy(reply_text).into()),
        other => panic!("expected the connection to close, got {other:?}"),
    }
}

#[track_caller]
fn assert_refused((status, reason): (u16, String), expected_status: u16, expected_reason: &str) {
    assert!(status == expected_status && reason.contains(expected_reason), "{status} {reason}");
}

/// The reason for which the broker does not let one more client into the vhost `/`.
fn refusal_of_another_connection(server: &ConfiguredServer) -> Option<String> {
    let mut client = Client::over(server.dial("amqp"));
    client.start();
    client.log_in();
    client.send(ConnectionTuneOk { channel_max: 10, frame_max: 8192, heartbeat: 0 });
    client.send(ConnectionOpen { vhost: "/" });
    match client.receive().method() {
        ConnectionClose { reply_code: 530, reply_text, .. } => Some(String::from_utf8_lossy(reply_text).into()),
        _ => None,
    }
}

#[test]
fn the_first_users_password_can_come_from_a_file() {
    let mut server = ConfiguredServer::new("");
    server.write("secret", "plum-tree\n");
    server.environment = vec![("RABBITMQ_DEFAULT_PASS_FILE", "secret")];
    server.start();
    assert_eq!(server.api("guest:plum-tree", "whoami")["name"], "guest");
    assert_eq!(api(&server).send("GET", "whoami", "").status, 401);
}

#[test]
fn queues_are_named_without_a_login_only_on_the_port_for_metrics() {
    for all_per_object in [false, true] {
        let server = ConfiguredServer::running(&format!(
            "prometheus.tcp.listener = 127.0.0.1:0\nprometheus.return_per_object_metrics = {all_per_object}"
        ));
        server.connect().store("payroll", &["m"]);
        let names_queue = |api: &Api, path| api.send("GET", path, "").text.contains("payroll");
        let [stranger, scraper] = ["http", "metrics"].map(|port| Api::new(server.addresses(port)[0]));
        for path in ["/metrics", "/metrics/per-object"] {
            let is_per_object = all_per_object || path != "/metrics";
            assert_eq!(stranger.send("GET", path, "").status, if is_per_object { 401 } else { 200 });
            assert!(!names_queue(&stranger, path) && !names_queue(&api(&server).add_user("ann", "management"), path));
            assert_eq!(names_queue(&api(&server).add_user("bob", "monitoring"), path), is_per_object);
            assert_eq!(names_queue(&scraper, path), is_per_object);
        }
    }
}

#[test]
fn once_the_password_has_changed_only_the_new_one_updates_the_secret() {
    let server = ConfiguredServer::running("");
    let [mut informed, mut locked_out] = [server.connect(), server.connect()];
    let update = |secret: &'static str| ConnectionUpdateSecret { secret: secret.as_bytes(), reason: "" };
    locked_out.on(0).call(update("anything"));
    api(&server).put("users/guest", json!({ "password": "new", "tags": "administrator" }));
    informed.on(0).send(update("new"));
    receives!(informed, ConnectionUpdateSecretOk {});
    locked_out.on(0).send(update("guest"));
    receives!(locked_out, ConnectionClose { reply_code: 530, .. });
}

#[test]
fn a_node_takes_only_so_many_connections() {
    let server = ConfiguredServer::running("connection_max = 2\nranch_connection_max = 5");
    let [first, _second] = [server.connect(), server.connect()];
    assert!(refusal_of_another_connection(&server).unwrap().contains("node connection limit (2)"));
    assert_eq!(api(&server).send("GET", "health/checks/below-node-connection-limit", "").status, 503);
    api(&server).put("queues/%2F/still-managed", json!({}));
    drop(first);
    eventually("there is room again", || refusal_of_another_connection(&server).is_none());
}

#[test]
fn a_node_takes_only_so_many_channels_and_a_channel_so_many_consumers() {
    let server = ConfiguredServer::running("channel_max_per_node = 2\nconsumer_max_per_channel = 1");
    let [mut first, mut second] = [server.connect(), server.connect()];
    first.on(2).send(ChannelOpen {});
    assert_refused(await_connection_close(&mut first), 530, "maximum allowed limit of (2)");
    second.call(declare("q"));
    second.call(consume("q"));
    second.send(BasicConsume {
        queue: "q",
        consumer_tag: "another",
        no_local: false,
        no_ack: false,
        exclusive: false,
        nowait: false,
        arguments: Default::default(),
    });
    assert_refused(await_connection_close(&mut second), 530, "maximum (1) of consumers");
}

#[test]
fn there_are_only_so_many_vhosts_queues_and_exchanges_whether_they_are_declared_or_imported() {
    // The two vhosts begin with 15 exchanges.
    let server = ConfiguredServer::running("vhost_max = 2\ncluster_queue_limit = 1\ncluster_exchange_limit = 16");
    for (kind, path, limit) in [
        ("vhosts", "vhosts", "vhost limit of 2"),
        ("queues", "queues/first", "queue limit in cluster (1)"),
        ("exchanges", "exchanges/first", "exchange limit of 16"),
    ] {
        let body = if kind == "exchanges" { json!({ "type": "direct" }) } else { json!({}) };
        for _ in ["new", "again"] {
            api(&server).put(&format!("{path}/first"), body.clone());
        }
        assert_refused(attempt(&server, "PUT", &format!("{path}/second"), body.clone()), 400, limit);
        let mut entry = json!({ "name": "second", "vhost": "/" });
        entry["type"] = body["type"].clone();
        assert_refused(attempt(&server, "POST", "definitions", json!({ kind: [entry] })), 400, limit);
    }
}

#[test]
fn each_new_vhost_gets_the_default_limits_and_operator_policies_that_match_it() {
    let server = ConfiguredServer::running(
        "default_limits.vhosts.1.pattern = ^team\ndefault_limits.vhosts.1.max_queues = 3
        default_limits.vhosts.2.max_connections = 1
        default_policies.operator.cap.vhost_pattern = ^team\ndefault_policies.operator.cap.queue_pattern = ^q
        default_policies.operator.cap.apply_to = queues\ndefault_policies.operator.cap.message_ttl = 1h30m
        default_policies.operator.cap.max_length_bytes = 2KB",
    );
    let _only = server.connect();
    assert!(refusal_of_another_connection(&server).unwrap().contains("connection limit (1)"));
    assert_eq!(api(&server).get("operator-policies"), json!([]));
    api(&server).put("vhosts/team-a", json!({}));
    api(&server).call("POST", "definitions", json!({ "vhosts": [{ "name": "team-b" }] }));
    for vhost in ["team-a", "team-b"] {
        assert_eq!(api(&server).get(&format!("vhost-limits/{vhost}"))[0]["value"], json!({ "max-queues": 3 }));
        let policy = json!({ "vhost": vhost, "name": "cap", "pattern": "^q", "apply-to": "queues", "priority": 0,
            "definition": { "message-ttl": 5_400_000, "max-length-bytes": 2048 } });
        assert_eq!(api(&server).get(&format!("operator-policies/{vhost}")), json!([policy]));
    }
}

#[test]
fn a_new_password_must_pass_the_credential_validator() {
    for (backend, good, bad) in
        [("min_password_length", "long enough", "short-1"), ("password_regexp", "a1", "letters")]
    {
        let server = ConfiguredServer::running(&format!(
            r"credential_validator.validation_backend = rabbit_credential_validator_{backend}
            credential_validator.min_length = 8
            credential_validator.regexp = \d"
        ));
        let user = |password| json!({ "name": "ann", "password": password, "tags": "" });
        assert_refused(attempt(&server, "PUT", "users/ann", user(bad)), 400, "credential_validation_failed");
        let file = json!({ "users": [user(bad)] });
        assert_refused(attempt(&server, "POST", "definitions", file), 400, "credential_validation_failed");
        api(&server).put("users/ann", user(good));
        assert!(
            server.ctl(&format!("change_password ann {bad}")).unwrap_err().contains("credential_validation_failed")
        );
    }
}

#[test]
fn restricted_routes_are_closed_to_administrators_and_open_to_ctl_on_the_host() {
    let server = ConfiguredServer::running(
        "management.restrictions.operator_policy_changes.disabled = true
        management.restrictions.quorum_queue_replica_operations.disabled = true
        management.http.max_body_size = 200\nmanagement.login_session_timeout = 30",
    );
    server.ctl(r#"set_operator_policy cap .* {"max-length":1}"#).unwrap();
    for (method, path) in [
        ("PUT", "operator-policies/%2F/cap"),
        ("DELETE", "operator-policies/%2F/cap"),
        ("DELETE", "queues/quorum/replicas/on/a/shrink"),
    ] {
        assert_refused(attempt(&server, method, path, json!({})), 405, "Broker settings disallow");
    }
    assert_eq!(api(&server).get("operator-policies")[0]["name"], "cap");
    assert_refused(attempt(&server, "PUT", "vhosts/v", json!({ "description": "x".repeat(200) })), 413, "200 bytes");
    assert_eq!(api(&server).get("whoami")["login_session_timeout"], 30);
}

#[test]
fn a_frame_over_the_initial_size_ends_the_handshake() {
    let server = ConfiguredServer::running("initial_frame_max = 4KB");
    let mut client = Client::over(server.dial("amqp"));
    client.start();
    client.send_start_ok("PLAIN", &[b"\0guest\0", &[b'x'; 4096][..]].concat());
    assert!(client.is_dropped() && !server.read("stderr").contains("login refused"));
}

#[test]
fn definitions_that_have_not_changed_can_be_kept_from_undoing_a_change_of_password() {
    let mut server = ConfiguredServer::new("load_definitions = definitions.json\ndefinitions.skip_if_unchanged = true");
    let file =
        |password| json!({ "users": [{ "name": "ada", "password": password, "tags": "management" }] }).to_string();
    server.write("definitions.json", file("first"));
    server.start();
    server.ctl("change_password ada changed").unwrap();
    server.start();
    assert_eq!(server.api("ada:changed", "whoami")["name"], "ada");
    server.write("definitions.json", file("second"));
    server.start();
    assert_eq!(server.api("ada:second", "whoami")["name"], "ada");
}
