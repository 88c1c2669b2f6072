//! The log: its formats, levels and ways out.

use rustix::process::Signal;
use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Client, ConfiguredServer};

/// The broker logs a warning with this name in it.
fn miss_queue(server: &ConfiguredServer, name: &str) {
    assert_eq!(server.connect().refusal(passive(declare(name))), 404);
}

fn log_reader(server: &ConfiguredServer, key: &str) -> Client {
    let mut client = server.connect();
    client.call(declare("log"));
    client.call(bind("log", "amq.rabbitmq.log", key));
    client
}

#[test]
fn what_a_client_says_cannot_start_a_line_or_steer_a_terminal() {
    let server = ConfiguredServer::running("log.file = broker.log\nlog.file.formatter = json");
    let name = "mallory\nERROR \"forged\u{1b}[2J\u{85}\u{2028}";
    let mut client = Client::over(server.dial("amqp"));
    client.start();
    client.send_start_ok(name, b"");
    assert!(client.is_dropped());
    let text = server.await_log("mallory");
    let json = server.await_line("broker.log", "mallory");
    for line in [&text, &json] {
        assert!(line.contains("forged") && line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line}");
    }
    let event: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!([&event["level"], &event["reason"]], ["WARN", &format!("unknown mechanism '{name}'")]);
}

#[test]
fn each_output_has_its_level_and_flags_override_the_file() {
    let mut server =
        ConfiguredServer::running("log.file.level = info\nlog.default.level = warning\nlog.file = broker.log");
    miss_queue(&server, "lost");
    server.await_log("lost");
    server.await_line("broker.log", "connection opened");
    assert!(!server.read("stderr").contains("connection opened"));

    server.flags = vec!["--log-level", "info", "--log-format", "json"];
    server.start();
    server.connect();
    assert!(server.await_log("connection opened").starts_with('{'));
}

#[test]
fn sighup_starts_a_new_file_after_the_old_one_was_moved() {
    let server = ConfiguredServer::running("log.console = false\nlog.file = broker.log");
    miss_queue(&server, "before");
    server.await_line("broker.log", "before");
    std::fs::rename(server.path("broker.log"), server.path("broker.log.1")).unwrap();
    server.signal(Signal::HUP);
    crate::harness::eventually("the new file is written", || {
        miss_queue(&server, "after");
        server.read("broker.log").contains("after")
    });
    assert_eq!(server.read("stderr"), "");
}

#[test]
fn a_log_file_that_cannot_be_opened_stops_the_start() {
    let error_line = ConfiguredServer::new("log.dir = ports.conf\nlog.file = broker.log").refusal();
    assert!(error_line.contains("rabbitmq.conf:2: log.file: cannot open ports.conf/broker.log"), "{error_line}");
}

#[test]
fn lines_are_published_with_their_level_as_the_key_and_cause_no_more() {
    let server =
        ConfiguredServer::running("log.exchange = true\nlog.exchange.formatter = json\nlog.exchange.level = debug");
    let mut reader = log_reader(&server, "warning");
    miss_queue(&server, "lost");
    let line = reader.await_message("log");
    assert!(matches!(line.method(), BasicGetOk { routing_key: b"warning", .. }), "{:?}", line.method());
    assert!(line.text().contains("lost") && line.header("node").is_some());
    assert_eq!(line.properties().content_type.unwrap(), b"application/json");

    reader.call(bind("log", "amq.rabbitmq.log", "#"));
    crate::harness::eventually("the log falls silent", || {
        reader.drain("log");
        crate::harness::sleep_millis(200);
        reader.depth("log") == 0
    });
}

#[test]
fn by_default_no_client_can_read_the_log() {
    let server = ConfiguredServer::running("");
    let mut reader = log_reader(&server, "#");
    miss_queue(&server, "lost");
    server.await_log("lost");
    crate::harness::sleep_millis(200);
    assert_eq!(reader.depth("log"), 0);
}
