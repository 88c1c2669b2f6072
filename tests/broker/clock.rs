//! A wall clock that is set while the broker runs. `clock.c` moves it for the broker's process alone.

use std::fs;
use std::process::Command;
use std::time::SystemTime;

use serde_json::Value;
use wire::amqp091::Properties;

use crate::harness::methods::*;
use crate::harness::{ConfiguredServer, HOUR, eventually, nodes, table};

/// Offsets the broker's wall clock by this many hours, from its next start on.
fn fake_clock(server: &mut ConfiguredServer, hours: i64) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/clock.c");
    let compiled = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(server.path("clock.so")).status();
    assert!(compiled.unwrap().success());
    server.environment = vec![("LD_PRELOAD", "./clock.so")];
    set_clock(server, hours);
}

fn set_clock(server: &ConfiguredServer, hours: i64) {
    server.write("clock.new", hours.to_string());
    fs::rename(server.path("clock.new"), server.path("clock")).unwrap();
}

fn restart_at(server: &mut ConfiguredServer, hours: i64) {
    server.kill();
    set_clock(server, hours);
    server.start();
}

fn step_to(server: &ConfiguredServer, hours: i64) {
    let steps = || server.read("stderr").matches("the wall clock has been set").count();
    let before = steps();
    set_clock(server, hours);
    eventually("the broker notices the step", || steps() > before);
}

/// How far a time is from now, to the nearest hour.
fn hours_from_now(millis: &Value) -> i64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    (millis.as_i64().unwrap() - now + HOUR / 2).div_euclid(HOUR)
}

/// Messages in `timed` expire after two hours, and those for the exchange `later` are delayed as long. Both end in `due`.
fn declare_all(server: &ConfiguredServer, kind: &str) {
    let mut client = server.connect();
    let arguments = table!("x-queue-type": kind, "x-queue-leader-locator": "client-local", "x-message-ttl": 2 * HOUR,
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "due");
    client.create("timed", arguments);
    client.create("due", table!("x-queue-type": kind));
    client.call(with_arguments(declare_exchange("later", "x-delayed-message"), &table!("x-delayed-type": "fanout")));
    client.call(bind("due", "later", ""));
}

fn schedule(server: &ConfiguredServer) {
    let mut client = server.connect();
    let delay = table!("x-delay": 2 * HOUR);
    client.put("timed", persistent(), &["expiring"]);
    client.confirmed(1, |client, _| client.publish_with("later", "", with_headers(&delay), "delayed"));
}

/// Asserts that this many messages will expire, and as many will be due, at this hour of the real clock, and that none
/// has yet.
#[track_caller]
fn assert_waiting(server: &ConfiguredServer, count: usize, hour: i64) {
    assert_eq!(server.connect().depth("timed") as usize, count);
    for (path, field) in [("queues/%2F/timed/messages", "expires_at"), ("exchanges/%2F/later/delayed", "due_at")] {
        let shown = server.api("guest:guest", path);
        let messages = shown["messages"].as_array().unwrap();
        let times = messages.iter().map(|it| [&it["arrived_at"], &it[field]].map(hours_from_now));
        assert_eq!(Vec::from_iter(times), vec![[hour - 2, hour]; count], "{path}");
    }
    assert_eq!(server.connect().depth("due"), 0);
}

fn server_at(hours: i64) -> ConfiguredServer {
    let mut server = ConfiguredServer::new("");
    fake_clock(&mut server, hours);
    server.start();
    declare_all(&server, "classic");
    server
}

#[test]
fn a_step_either_way_changes_no_wait_even_after_a_crash() {
    for hours in [-400_000, 5] {
        let mut server = server_at(hours);
        schedule(&server);
        step_to(&server, 0);
        schedule(&server);
        assert_waiting(&server, 2, 2);
        restart_at(&mut server, 1);
        assert_waiting(&server, 2, 2);
        restart_at(&mut server, 3);
        server.connect().await_depth("due", 4);
    }
}

#[test]
fn after_a_step_short_waits_end_and_timestamps_are_the_wall_clocks() {
    let server = server_at(-5);
    let mut client = server.connect();
    client.create("unused", table!("x-expires": 2 * HOUR));
    step_to(&server, 0);
    client.put("timed", Properties { expiration: Some(b"50"), ..persistent() }, &["brief"]);
    let dead = client.await_message("due");
    let Some(wire::value::Value::Array(deaths)) = dead.header("x-death") else { panic!("no x-death") };
    let Some(wire::value::Value::Table(death)) = deaths.iter().next() else { panic!("no death") };
    let Some(wire::value::Value::Timestamp(seconds)) = death.get("time") else { panic!("no time") };
    assert_eq!(hours_from_now(&(seconds * 1000).into()), 0);
    assert_eq!(hours_from_now(&server.api("guest:guest", "connections")[0]["connected_at"]), 0);
    assert_eq!(client.depth("unused"), 0);
}

#[test]
fn a_host_that_boots_without_the_time_keeps_the_deadlines_that_it_has_stored() {
    let mut server = server_at(0);
    schedule(&server);
    restart_at(&mut server, -400_000);
    step_to(&server, 1);
    eventually("the queue has caught up", || {
        hours_from_now(&server.api("guest:guest", "queues/%2F/timed/messages")["messages"][0]["expires_at"]) == 2
    });
    restart_at(&mut server, -400_000);
    step_to(&server, 3);
    server.connect().await_depth("due", 2);
}

#[test]
fn a_message_published_before_the_host_has_the_time_is_not_due_early() {
    let mut server = server_at(0);
    schedule(&server);
    restart_at(&mut server, -400_000);
    schedule(&server);
    step_to(&server, 3);
    schedule(&server);
    assert_waiting(&server, 3, 5);
    restart_at(&mut server, 6);
    server.connect().await_depth("due", 6);
}

#[test]
fn a_dump_has_the_deadlines_by_the_wall_clock() {
    let mut server = server_at(-5);
    schedule(&server);
    step_to(&server, 0);
    schedule(&server);
    server.kill();
    let mut other = ConfiguredServer::new("");
    for (verb, site_with_data) in [("dump", &server), ("restore", &other)] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_springhare"));
        command.arg(verb).arg(server.path("backup")).arg("--data-dir").arg(site_with_data.path("springhare-data"));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    other.start();
    assert_waiting(&other, 2, 2);
}

#[test]
fn deadlines_from_a_leader_whose_clock_was_set_late_hold_on_the_next_leader() {
    let mut servers = nodes::planned::<3>();
    fake_clock(&mut servers[0], -5);
    nodes::start_all(&mut servers);
    let [mut a, b, _c] = servers;
    declare_all(&a, "quorum");
    a.await_replicas("timed", "abc");
    a.connect().put("timed", persistent(), &["before"]);
    step_to(&a, 0);
    a.connect().put("timed", persistent(), &["after"]);
    a.kill();
    eventually("another node leads", || ["b", "c"].iter().any(|node| b.queue("timed")["leader"] == *node));
    assert_eq!(b.connect().drain("timed"), ["before", "after"]);
}
