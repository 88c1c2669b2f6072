//! What a `rabbitmq.conf` does to a running broker.

use serde_json::json;
use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Client, ConfiguredServer, receives};

const DEFINITIONS: &str = r#"{
    "vhosts": [{"name": "/"}],
    "users": [{"name": "ada", "password": "engine", "tags": ["administrator"]}],
    "permissions": [{"user": "ada", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
    "queues": [
        {"name": "orders", "vhost": "/", "durable": true},
        {"name": "amq.events", "vhost": "/", "durable": true}
    ]
}"#;

fn names(list: &serde_json::Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

fn at_tuning(server: &ConfiguredServer) -> (Client, (u16, u32, u16)) {
    let mut client = Client::over(server.dial("amqp"));
    client.start();
    client.send_start_ok("PLAIN", b"\0guest\0guest");
    let ConnectionTune { channel_max, frame_max, heartbeat } = client.receive().method() else { panic!("no tune") };
    (client, (channel_max, frame_max, heartbeat))
}

#[test]
fn clients_are_offered_the_configured_tuning_and_held_to_it() {
    let server = ConfiguredServer::running("channel_max = 5\nframe_max = 8192\nheartbeat = 7");
    for (channel_max, frame_max) in [(6, 8192), (0, 8192), (5, 8193)] {
        let (mut client, offer) = at_tuning(&server);
        assert_eq!(offer, (5, 8192, 7));
        client.send(ConnectionTuneOk { channel_max, frame_max, heartbeat: 0 });
        assert!(client.is_dropped());
    }
}

#[test]
fn a_channel_max_of_zero_is_no_limit() {
    let server = ConfiguredServer::running("channel_max = 0");
    let (mut client, (channel_max, frame_max, _)) = at_tuning(&server);
    client.send(ConnectionTuneOk { channel_max, frame_max, heartbeat: 0 });
    client.call(ConnectionOpen { vhost: "/" });
    client.on(u16::MAX).call(ChannelOpen {});
}

#[test]
fn max_message_size_holds_below_one_frame_and_above_the_default() {
    for limit in [100, 17 << 20] {
        let server = ConfiguredServer::running(&format!("max_message_size = {limit}"));
        let mut client = server.connect();
        client.call(durable(declare("q")));
        client.store("q", &[vec![b'.'; limit]]);
        assert_eq!(client.get("q").unwrap().body.len(), limit);
        client.publish("", "q", vec![b'.'; limit + 1]);
        let (code, text) = client.await_channel_close();
        assert!(code == 406 && text.ends_with(&format!("max size {limit}")), "{text}");
    }
}

#[test]
fn the_timeouts_of_the_handshake_and_of_acks_are_the_configured_ones() {
    let server = ConfiguredServer::running("handshake_timeout = 1000\nconsumer_timeout = 100");
    let silent = server.dial("amqp");
    let mut client = server.connect();
    client.call(declare("q"));
    client.fill("q", 1);
    client.call(get("q"));
    receives!(client, ChannelClose { reply_code: 406, .. });
    silent.tcp.set_read_timeout(Some(std::time::Duration::from_secs(8))).unwrap();
    assert!(silent.ends());
}

#[test]
fn a_new_broker_begins_with_the_default_user_and_an_old_one_keeps_its_own() {
    let mut server = ConfiguredServer::running(
        "default_user = ada\ndefault_pass = 'en#gine' # quoted\ndefault_vhost = mill\ndefault_queue_type = quorum
        default_user_tags.administrator = true\ndefault_user_tags.x = false\ndefault_user_tags.impersonator = true
        default_permissions.write = ^ada\npassword_hashing_module = rabbit_password_hashing_sha512",
    );
    let users = server.api("ada:en#gine", "users");
    let vhosts = server.api("ada:en#gine", "vhosts");
    assert_eq!((names(&users), names(&vhosts)), (vec!["ada"], vec!["mill"]));
    assert_eq!(users[0]["tags"], json!(["administrator", "impersonator"]));
    assert_eq!(users[0]["hashing_algorithm"], "rabbit_password_hashing_sha512");
    assert_eq!(vhosts[0]["default_queue_type"], "quorum");
    let permission = json!([{"user": "ada", "vhost": "mill", "configure": ".*", "write": "^ada", "read": ".*"}]);
    assert_eq!(server.api("ada:en#gine", "permissions"), permission);

    server.write("rabbitmq.conf", "default_user = bob");
    server.start();
    assert_eq!(names(&server.api("ada:en#gine", "users")), ["ada"]);
}

#[test]
fn the_environment_overrides_the_file_and_fills_in_its_variables() {
    let mut server = ConfiguredServer::new("default_user = bob\ncluster_name = $(REGION)-1");
    server.environment = vec![
        ("RABBITMQ_DEFAULT_USER", "ada"),
        ("RABBITMQ_DEFAULT_PASS", "engine"),
        ("RABBITMQ_DEFAULT_VHOST", "mill"),
        ("REGION", "north"),
    ];
    server.start();
    assert_eq!(names(&server.api("ada:engine", "vhosts")), ["mill"]);
    assert_eq!(server.api("ada:engine", "cluster-name")["name"], "north-1");
}

#[test]
fn limits_may_be_shares_of_the_memory_and_flags_override_them() {
    let mut server = ConfiguredServer::new(
        "total_memory_available_override_value = 1GB
        vm_memory_high_watermark.relative = 0.5\ndisk_free_limit.relative = 0.01",
    );
    for (flags, memory) in [(vec![], 500_000_000), (vec!["--memory-limit", "256MiB"], 256 << 20)] {
        server.flags = flags;
        server.start();
        let node = &server.api("guest:guest", "nodes")[0];
        assert_eq!([&node["mem_limit"], &node["disk_free_limit"]], [memory, 10_000_000]);
    }
}

#[test]
fn configured_headers_are_in_every_answer() {
    let server = ConfiguredServer::running("management.hsts.policy = max-age=60; includeSubDomains");
    let answer = server.dial("http").get("nobody:", "/api/overview");
    assert!(answer.contains("strict-transport-security: max-age=60; includeSubDomains\r\n"), "{answer}");
}

#[test]
fn a_key_without_meaning_is_named_in_a_warning_and_its_value_is_not() {
    let server = ConfiguredServer::running("# clustering\nmqtt.default_pass = hunter2");
    let warning = server.await_log("rabbitmq.conf:2: mqtt.default_pass has no effect");
    assert!(warning.contains("WARN") && !warning.contains("hunter2"), "{warning}");
}

#[test]
fn a_back_end_that_springhare_lacks_stops_the_start_before_any_data_is_written() {
    let mut server = ConfiguredServer::new("heartbeat = 5\ntrust_store.directory = trusted");
    assert!(server.refusal().starts_with("springhare: rabbitmq.conf:2: trust_store.directory: cannot be honoured"));
    assert!(!server.path("springhare-data").exists());
}

#[test]
fn definitions_are_there_for_the_first_client_and_no_default_user_is() {
    let mut server = ConfiguredServer::new("load_definitions = definitions.json");
    server.write("definitions.json", DEFINITIONS);
    for _ in ["a new broker", "the same again"] {
        server.start();
        assert_eq!(names(&server.api("ada:engine", "users")), ["ada"]);
        assert_eq!(names(&server.api("ada:engine", "queues")), ["orders"]);
        assert!(server.await_log("left out").contains("queue 'amq.events'"));
    }
}

#[test]
fn a_directory_of_definitions_is_loaded_in_the_order_of_the_names() {
    let mut server =
        ConfiguredServer::new("definitions.import_backend = local_filesystem\ndefinitions.local.path = all");
    server.write("all/2-more.json", r#"{"queues": [{"name": "refunds", "vhost": "/"}]}"#);
    server.write("all/1-base.json", DEFINITIONS);
    server.write("all/README", "not JSON");
    server.start();
    assert_eq!(names(&server.api("ada:engine", "queues")), ["orders", "refunds"]);
}

#[test]
fn definitions_that_are_missing_or_bad_stop_the_start() {
    let mut server = ConfiguredServer::new("management.load_definitions = definitions.json");
    assert!(server.refusal().contains("rabbitmq.conf:1: management.load_definitions: cannot read definitions.json"));
    server.write("definitions.json", &DEFINITIONS[..40]);
    let error_line = server.refusal();
    assert!(error_line.contains("definitions.json") && error_line.contains("line 3"), "{error_line}");
}
