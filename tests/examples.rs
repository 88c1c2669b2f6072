//! Runs each program in `examples/` against one shard and against four, and reads its output.
//!
//! `cargo test` builds the examples, but not if it is given `--test examples`.

#[allow(unused)]
#[path = "broker/harness/mod.rs"]
mod harness;

use std::path::Path;
use std::process::{Command, Stdio};

use harness::{Broker, eventually, on_each_broker, on_each_broker_with};

fn output_of(example: &str, broker: &Broker) -> Vec<String> {
    output_with(example, &format!("amqp://{}", broker.address()))
}

fn output_with(example: &str, argument: &str) -> Vec<String> {
    let mut program =
        Command::new(Path::new(env!("CARGO_BIN_EXE_springhare")).with_file_name("examples").join(example))
            .arg(argument)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("`cargo build --examples` has run");
    eventually("the example ends", || program.try_wait().unwrap().is_some());
    let output = program.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(Into::into).collect()
}

fn assert_prints(example: &str, lines: &[&str]) {
    on_each_broker(|broker| assert_eq!(output_of(example, broker), lines));
}

#[test]
fn two_workers_share_the_jobs_and_do_each_once() {
    on_each_broker(|broker| {
        let lines = output_of("work_queue", broker);
        let (workers, mut jobs): (Vec<_>, Vec<_>) = lines.iter().map(|line| line.split_once(": ").unwrap()).unzip();
        jobs.sort();
        assert_eq!(jobs, ["resize a.png", "resize b.png", "resize c.png", "resize d.png"]);
        assert!(workers.contains(&"worker 1") && workers.contains(&"worker 2"), "{lines:?}");
    });
}

#[test]
fn every_subscriber_gets_all_the_news() {
    assert_prints(
        "publish_subscribe",
        &[
            "screen: the shop is open",
            "screen: the shop is closed",
            "archive: the shop is open",
            "archive: the shop is closed",
        ],
    );
}

#[test]
fn each_pattern_gets_the_topics_that_it_matches() {
    assert_prints(
        "topics",
        &[
            "eu.# matches eu.disk.full",
            "eu.# matches eu.login",
            "*.disk.full matches eu.disk.full",
            "*.disk.full matches us.disk.full",
        ],
    );
}

#[test]
fn each_call_gets_its_answer() {
    assert_prints("rpc", &["call 1: hello -> HELLO", "call 2: goodbye -> GOODBYE"]);
}

#[test]
fn a_failing_job_is_tried_three_times_and_then_dead_lettered() {
    assert_prints(
        "retry",
        &[
            "mail to nobody: try 1 fails",
            "mail to nobody: try 2 fails",
            "mail to nobody: try 3 fails",
            "mail to nobody: given up (delivery_limit)",
        ],
    );
}

#[test]
fn an_order_that_an_amqp10_receiver_releases_comes_again() {
    assert_prints("amqp10", &["tea: released", "tea: accepted", "coffee: accepted"]);
}

#[test]
fn a_stream_is_read_on_from_a_stored_offset_and_then_replayed() {
    on_each_broker_with(&["--stream", "127.0.0.1:0"], |broker| {
        assert_eq!(
            output_with("stream", &broker.address_for("rabbitmq-stream").to_string()),
            [
                "billing: 0 ordered",
                "billing again: 1 paid",
                "billing again: 2 shipped",
                "replay: 0 ordered",
                "replay: 1 paid",
                "replay: 2 shipped",
            ]
        );
    });
}
