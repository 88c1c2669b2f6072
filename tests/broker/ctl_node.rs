//! The verbs of `ctl` that describe a node or change its settings, its formatters, and `rabbitmq-plugins`.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};
use wire::amqp091::Method::*;

use crate::harness::certificate_authority::{CertificateAuthority, named};
use crate::harness::methods::*;
use crate::harness::{Api, Broker, ConfiguredServer, eventually, receives};

#[track_caller]
fn as_json(server: &ConfiguredServer, line: &str) -> Value {
    serde_json::from_str(&server.ctl(&format!("{line} --formatter json")).unwrap()).unwrap()
}

#[test]
fn the_level_of_the_log_can_be_changed() {
    let server = ConfiguredServer::running("log.default.level = error");
    let miss_queue = |name| assert_eq!(server.connect().refusal(passive(declare(name))), 404);
    miss_queue("before");
    server.ctl("set_log_level warning").unwrap();
    miss_queue("after");
    server.await_log("after");
    assert!(!server.read("stderr").contains("before") && !server.read("stderr").contains("connection opened"));
    assert!(server.ctl("set_log_level loud").unwrap_err().contains("level loud is not supported"));
}

#[test]
fn a_limit_that_cannot_be_kept_blocks_publishers_until_it_is_changed_again() {
    for (raise, clear, reason) in [
        ("set_vm_memory_high_watermark 0", "set_vm_memory_high_watermark absolute 1GB", "low on memory"),
        ("set_disk_free_limit 1000TB", "set_disk_free_limit mem_relative 0.0", "low on disk"),
    ] {
        let broker = Broker::start(2, &[]);
        let ctl = |line: &str| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_springhare"));
            command.args(["ctl", "-q", "--url", &format!("http://{}", broker.http_address())]).args(line.split(' '));
            let output = command.output().unwrap();
            (output.status.success(), String::from_utf8(output.stdout).unwrap())
        };
        let mut client = broker.connect_with(&["connection.blocked"]);
        client.call(declare("orders"));
        assert!(ctl(raise).0);
        eventually("the alarm is raised", || ctl("alarms").1.contains("alarm on node"));
        assert!(!ctl("node_health_check").0 && ctl("is_running").0);
        client.publish("", "orders", "one");
        assert!(matches!(client.receive().method(), ConnectionBlocked { reason: given } if given == reason));
        client.publish("", "orders", "two");

        assert!(ctl(clear).0);
        receives!(client, ConnectionUnblocked {});
        assert_eq!(client.drain("orders"), ["one", "two"]);
        assert!(ctl("alarms").1.contains("reported no alarms") && ctl("node_health_check").0);
    }
}

#[test]
fn a_lower_memory_limit_pages_messages_out() {
    let server = ConfiguredServer::running("total_memory_available_override_value = 4GB\nshards = 1");
    let mut client = server.connect();
    client.call(declare("orders"));
    client.put("orders", Default::default(), &vec![[7; 100_000]; 200]);
    let in_memory = || server.api("guest:guest", "queues/%2F/orders")["messages_ram"].as_u64().unwrap();
    assert_eq!(in_memory(), 200);

    server.ctl("set_vm_memory_high_watermark 0.01").unwrap();
    assert_eq!(as_json(&server, "status")["vm_memory_high_watermark_limit"], 40_000_000);
    eventually("most messages are only on disk", || in_memory() < 100);
    assert_eq!(client.drain("orders").len(), 200);
    for line in
        ["set_vm_memory_high_watermark 1.5", "set_vm_memory_high_watermark absolute", "set_disk_free_limit much"]
    {
        server.ctl(line).unwrap_err();
    }
}

#[test]
fn the_environment_and_a_report_show_the_settings_without_secrets() {
    let server = ConfiguredServer::running(
        "heartbeat = 7\ndefault_pass = hunter2\nshovel.uri = amqp://a:hunter2@b\nauth_http.user_path = http://a/?key=hunter2",
    );
    server.ctl("add_vhost shop").unwrap();
    let settings = as_json(&server, "environment");
    assert_eq!([&settings["heartbeat"], &settings["default_pass"]], ["7", "(hidden)"]);
    let report = server.ctl("report").unwrap();
    for part in ["heartbeat = 7", "Cluster status", "Listing exchanges for vhost shop", "amq.topic"] {
        assert!(report.contains(part), "{part}: {report}");
    }
    assert!(!report.contains("hunter2"), "{report}");
}

#[test]
fn memory_and_certificates_are_described() {
    let identity = CertificateAuthority::new("root", None).issue(&named("broker"));
    let mut server = ConfiguredServer::new("listeners.ssl.1 = 127.0.0.1:0\nssl_options.certfile = both.pem");
    server.write("both.pem", identity.certificate.pem() + &identity.key.serialize_pem());
    server.start();
    let listed = as_json(&server, "certificates");
    assert_eq!([&listed[0]["protocol"], &listed[0]["subject"]], ["amqp/ssl", "O=Hares, Inc, CN=broker"]);
    assert_eq!(listed[0]["expires_on"], "4096-01-01T00:00:00Z");

    let uses = as_json(&server, "memory_breakdown");
    let sum: f64 = uses.as_object().unwrap().values().map(|it| it["percentage"].as_f64().unwrap()).sum();
    assert!((99.0..101.0).contains(&sum), "{uses}");
    assert!(server.ctl("memory_breakdown --unit mb").unwrap().contains(" mb ("));
}

#[test]
fn a_table_can_be_csv_or_drawn_and_a_name_stays_text() {
    let server = ConfiguredServer::running("");
    server.connect().call(declare("=cmd,\"a\""));
    assert_eq!(
        server.ctl("list_queues name messages --formatter csv").unwrap(),
        "\"name\",\"messages\"\n\"'=cmd,\"\"a\"\"\",\"0\"\n"
    );
    let drawn = "┌───────┬─────────────────┐\n│ user  │ tags            │\n├───────┼─────────────────┤\n\
                 │ guest │ [administrator] │\n└───────┴─────────────────┘\n";
    assert_eq!(server.ctl("-q list_users --formatter pretty_table").unwrap(), drawn);
}

#[test]
fn limits_and_operator_policies_can_be_set_as_parameters_but_only_by_an_administrator() {
    let server = ConfiguredServer::running("");
    server.ctl(r#"set_parameter vhost-limits limits {"max-queues":3}"#).unwrap();
    server.ctl(r#"set_parameter operator_policy cap {"pattern":"^q","definition":{"max-length":5}}"#).unwrap();
    assert_eq!(server.ctl("-q list_vhost_limits").unwrap(), "{\"max-queues\":3}\n");
    assert_eq!(as_json(&server, "list_operator_policies")[0]["name"], "cap");
    assert!(server.ctl("set_parameter other name {}").unwrap_err().contains("component other not found"));

    let policymaker = Api::new(server.addresses("http")[0]).logged_in("guest", "guest").add_user("ada", "policymaker");
    for (method, path) in [("PUT", "vhost-limits/%2F/limits"), ("DELETE", "operator_policy/%2F/cap")] {
        assert_eq!(policymaker.send(method, &format!("parameters/{path}"), r#"{"value":{}}"#).status, 401);
    }
    server.ctl("clear_parameter vhost-limits limits").unwrap();
    server.ctl("clear_parameter operator_policy cap").unwrap();
    assert_eq!(as_json(&server, "list_parameters"), json!([]));
}

#[test]
fn only_known_feature_flags_can_be_enabled() {
    let server = ConfiguredServer::running("");
    server.ctl("enable_feature_flag all").unwrap();
    server.ctl("enable_feature_flag khepri_db --opt-in").unwrap();
    assert!(server.ctl("enable_feature_flag other").unwrap_err().contains("does not support feature flag other"));
}

#[test]
fn rabbitmq_plugins_edits_the_file_without_a_broker() {
    let directory = tempfile::tempdir().unwrap();
    let [program, file] = ["rabbitmq-plugins", "enabled_plugins"].map(|name| directory.path().join(name));
    symlink(env!("CARGO_BIN_EXE_springhare"), &program).unwrap();
    let run = |line: &str| {
        let mut command = Command::new(&program);
        command.env_clear().env("SYS_PREFIX", directory.path()).env("RABBITMQ_ENABLED_PLUGINS_FILE", &file);
        let output = command.args(line.split(' ')).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    assert_eq!(run("list -E -m"), (0, String::new()));
    assert_eq!(run("enable --offline rabbitmq_management rabbitmq_auth_backend_ldap").0, 0);
    assert_eq!(run("enable rabbitmq_prometheus rabbitmq_top").0, 70);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "[rabbitmq_auth_backend_ldap,rabbitmq_management].\n");
    assert_eq!(run("list -e management").1, "[E ] rabbitmq_management\n[e ] rabbitmq_management_agent\n");
    assert_eq!([run("is_enabled rabbitmq_web_dispatch").0, run("is_enabled rabbitmq_prometheus").0], [0, 69]);
    assert_eq!(run("disable --online rabbitmq_web_dispatch").0, 0);
    assert_eq!(run("list -E -m").1, "rabbitmq_auth_backend_ldap\n");

    let env_file = directory.path().join("etc/rabbitmq/rabbitmq-env.conf");
    std::fs::create_dir_all(env_file.parent().unwrap()).unwrap();
    std::fs::write(env_file, "RABBITMQ_ENABLED_PLUGINS=rabbitmq_prometheus").unwrap();
    assert_eq!([run("is_enabled rabbitmq_prometheus").0, run("disable rabbitmq_prometheus").0], [0, 65]);
}

#[test]
fn a_single_node_can_be_drained_and_revived() {
    let server = ConfiguredServer::running("");
    let mut client = server.connect();
    server.ctl("drain").unwrap();
    assert!(matches!(client.receive().method(), ConnectionClose { reply_code: 320, .. }));
    assert_eq!(as_json(&server, "status")["is_under_maintenance"], true);
    assert!(server.ctl("check_running").is_err());

    server.ctl("revive").unwrap();
    assert_eq!(as_json(&server, "status")["is_under_maintenance"], false);
    server.connect().close();
}

#[test]
fn a_node_names_its_configuration_and_log_files() {
    let server = ConfiguredServer::running("log.file = broker.log");
    let node = &server.api("guest:guest", "nodes")[0];
    assert_eq!(
        node["config_files"],
        json!(["ports.conf", "rabbitmq.conf"].map(|name| server.path(name).canonicalize().unwrap()))
    );
    assert_eq!(node["log_files"], json!(["broker.log", "<stderr>"]));
}
