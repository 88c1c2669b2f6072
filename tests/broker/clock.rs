//! A wall clock that is set while the broker runs. `clock.c` moves it for the broker's process alone.

use std::fs;
use std::process::Command;
use std::time::SystemTime;

use serde_json::Value;
use wire::amqp091::Properties;

use crate::harness::methods::*;
use crate::harness::{HOUR, Site, eventually, nodes, table};

/// The broker's wall clock is so many hours off from its next start on.
fn fake_clock(site: &mut Site, hours: i64) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/clock.c");
    let compiled = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(site.path("clock.so")).status();
    assert!(compiled.unwrap().success());
    site.environment = vec![("LD_PRELOAD", "./clock.so")];
    set_clock(site, hours);
}

fn set_clock(site: &Site, hours: i64) {
    site.write("clock.new", hours.to_string());
    fs::rename(site.path("clock.new"), site.path("clock")).unwrap();
}

fn restart_at(site: &mut Site, hours: i64) {
    site.kill();
    set_clock(site, hours);
    site.start();
}

fn step_to(site: &Site, hours: i64) {
    let steps = || site.read("stderr").matches("the wall clock has been set").count();
    let before = steps();
    set_clock(site, hours);
    eventually("the broker notices the step", || steps() > before);
}

/// To the nearest hour.
fn hours_from_now(millis: &Value) -> i64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    (millis.as_i64().unwrap() - now + HOUR / 2).div_euclid(HOUR)
}

/// Messages in `timed` expire after two hours, and those for the exchange `later` are delayed as long. Both end in `due`.
fn declare_all(site: &Site, kind: &str) {
    let mut client = site.connect();
    let arguments = table!("x-queue-type": kind, "x-queue-leader-locator": "client-local", "x-message-ttl": 2 * HOUR,
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "due");
    client.create("timed", arguments);
    client.create("due", table!("x-queue-type": kind));
    client.call(with_arguments(declare_exchange("later", "x-delayed-message"), &table!("x-delayed-type": "fanout")));
    client.call(bind("due", "later", ""));
}

fn schedule(site: &Site) {
    let (mut client, delay) = (site.connect(), table!("x-delay": 2 * HOUR));
    client.put("timed", persistent(), &["expiring"]);
    client.confirmed(1, |client, _| client.publish_with("later", "", with_headers(&delay), "delayed"));
}

/// So many messages each expire and are due at this hour of the real clock, and none has yet.
#[track_caller]
fn assert_waiting(site: &Site, count: usize, hour: i64) {
    assert_eq!(site.connect().depth("timed") as usize, count);
    for (path, field) in [("queues/%2F/timed/messages", "expires_at"), ("exchanges/%2F/later/delayed", "due_at")] {
        let shown = site.api("guest:guest", path);
        let messages = shown["messages"].as_array().unwrap();
        let times = messages.iter().map(|it| [&it["arrived_at"], &it[field]].map(hours_from_now));
        assert_eq!(Vec::from_iter(times), vec![[hour - 2, hour]; count], "{path}");
    }
    assert_eq!(site.connect().depth("due"), 0);
}

fn site_at(hours: i64) -> Site {
    let mut site = Site::new("");
    fake_clock(&mut site, hours);
    site.start();
    declare_all(&site, "classic");
    site
}

#[test]
fn a_step_either_way_changes_no_wait_even_after_a_crash() {
    for hours in [-400_000, 5] {
        let mut site = site_at(hours);
        schedule(&site);
        step_to(&site, 0);
        schedule(&site);
        assert_waiting(&site, 2, 2);
        restart_at(&mut site, 1);
        assert_waiting(&site, 2, 2);
        restart_at(&mut site, 3);
        site.connect().await_depth("due", 4);
    }
}

#[test]
fn after_a_step_short_waits_end_and_timestamps_are_the_wall_clocks() {
    let site = site_at(-5);
    let mut client = site.connect();
    client.create("unused", table!("x-expires": 2 * HOUR));
    step_to(&site, 0);
    client.put("timed", Properties { expiration: Some(b"50"), ..persistent() }, &["brief"]);
    let dead = client.await_message("due");
    let Some(wire::value::Value::Array(deaths)) = dead.header("x-death") else { panic!("no x-death") };
    let Some(wire::value::Value::Table(death)) = deaths.iter().next() else { panic!("no death") };
    let Some(wire::value::Value::Timestamp(seconds)) = death.get("time") else { panic!("no time") };
    assert_eq!(hours_from_now(&(seconds * 1000).into()), 0);
    assert_eq!(hours_from_now(&site.api("guest:guest", "connections")[0]["connected_at"]), 0);
    assert_eq!(client.depth("unused"), 0);
}

#[test]
fn a_host_that_boots_without_the_time_keeps_the_deadlines_that_it_has_stored() {
    let mut site = site_at(0);
    schedule(&site);
    restart_at(&mut site, -400_000);
    step_to(&site, 1);
    eventually("the queue has caught up", || {
        hours_from_now(&site.api("guest:guest", "queues/%2F/timed/messages")["messages"][0]["expires_at"]) == 2
    });
    restart_at(&mut site, -400_000);
    step_to(&site, 3);
    site.connect().await_depth("due", 2);
}

#[test]
fn what_such_a_host_takes_before_it_has_the_time_does_not_come_early() {
    let mut site = site_at(0);
    schedule(&site);
    restart_at(&mut site, -400_000);
    schedule(&site);
    step_to(&site, 3);
    schedule(&site);
    assert_waiting(&site, 3, 5);
    restart_at(&mut site, 6);
    site.connect().await_depth("due", 6);
}

#[test]
fn a_dump_has_the_deadlines_by_the_wall_clock() {
    let mut site = site_at(-5);
    schedule(&site);
    step_to(&site, 0);
    schedule(&site);
    site.kill();
    let mut other = Site::new("");
    for (verb, site_with_data) in [("dump", &site), ("restore", &other)] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_springhare"));
        command.arg(verb).arg(site.path("backup")).arg("--data-dir").arg(site_with_data.path("springhare-data"));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    other.start();
    assert_waiting(&other, 2, 2);
}

#[test]
fn deadlines_from_a_leader_whose_clock_was_set_late_hold_on_the_next_leader() {
    let mut sites = nodes::planned::<3>();
    fake_clock(&mut sites[0], -5);
    nodes::start_all(&mut sites);
    let [mut a, b, _c] = sites;
    declare_all(&a, "quorum");
    a.await_replicas("timed", "abc");
    a.connect().put("timed", persistent(), &["before"]);
    step_to(&a, 0);
    a.connect().put("timed", persistent(), &["after"]);
    a.kill();
    eventually("another node leads", || ["b", "c"].iter().any(|node| b.queue("timed")["leader"] == *node));
    assert_eq!(b.connect().drain("timed"), ["before", "after"]);
}
