//! `springhare dump`, `springhare restore` and `ctl backup`. The module `fixtures` tests them on the data of earlier
//! releases.

mod busy;
mod cluster;
mod faults;
mod mqtt;
mod single_node;
mod streams;

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;
use wire::amqp091::{Method, Properties};

use crate::harness::methods::*;
use crate::harness::{
    Api, Broker, Client, ConfiguredServer, DataDirectory, HOUR, Stop, assert_same, eventually, nodes, numbered,
};
use crate::harness::{on_each_broker, on_each_broker_with, table, with_each_stop};

const BINARY: &str = env!("CARGO_BIN_EXE_springhare");

/// A directory for one backup, `backup`, and for the data directory that it is restored to, `data`.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs the program, and returns its output or its error.
    fn run(&self, words: &[&str]) -> Result<String, String> {
        let output = Command::new(BINARY).current_dir(&self.0).args(words).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() { Ok(out) } else { Err(out + &err) }
    }

    pub fn dump(&self, data_dir: &Path) -> Result<String, String> {
        self.run(&["dump", "--data-dir", data_dir.to_str().unwrap(), "backup"])
    }

    fn back_up(&self, url: &str) -> Result<String, String> {
        self.run(&["ctl", "-q", "--url", url, "backup", "backup"])
    }

    pub fn restore(&self) -> Result<String, String> {
        self.run(&["restore", "--data-dir", "data", "--shards", "2", "backup"])
    }

    #[track_caller]
    fn restored_broker(&self) -> Broker {
        self.restore().unwrap();
        Broker::restore(&self.path("data"), 2, &[])
    }
}

fn url_of(broker: &Broker) -> String {
    format!("http://{}", broker.http_address())
}

fn url_of_server(server: &ConfiguredServer) -> String {
    format!("http://{}", server.addresses("http")[0])
}

fn api_of(server: &ConfiguredServer) -> Api {
    Api::new(server.addresses("http")[0]).logged_in("guest", "guest")
}

const VIEWS: [&str; 6] = [
    "queues/%2F/plain/messages",
    "queues/%2F/ranked/messages",
    "queues/%2F/exact/messages",
    "queues/%2F/quorum/messages",
    "queues/%2F/retrying/messages?state=delayed",
    "exchanges/%2F/later/delayed",
];

/// Leaves messages in every state, of which the one in `unacked` stays with `client`.
fn populate(api: &Api, client: &mut Client) {
    api.add_user("ann", "management");
    api.put("policies/%2F/cap", json!({ "pattern": "^plain$", "definition": { "max-length": 70 } }));
    api.put("exchanges/%2F/later", json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "direct" } }));
    client.create("plain", table!("x-deduplication-window": HOUR));
    client.call(bind("plain", "amq.topic", "a.#"));
    let headers = table!("colour": "red");
    let dressed = Properties { user_id: Some(b"guest"), message_id: Some(b"seen"), ..with_headers(&headers) };
    client.confirmed(1, |client, _| client.publish_with("amq.topic", "a.b", dressed, "dressed"));
    client.put("plain", expiring("3600000"), &["expiring"]);
    client.create("ranked", table!("x-max-priority": 9));
    for priority in [1, 9, 5] {
        client.put("ranked", with_priority(priority), &[priority.to_string()]);
    }
    client.create("exact", table!("x-exact-expiry": true));
    for millis in ["9000000", "3600000", "600000", "3600000"] {
        client.put("exact", expiring(millis), &[millis]);
        let headers = table!("x-delay": millis);
        client.confirmed(1, |client, _| client.publish_with("later", "k", with_headers(&headers), millis));
    }
    client.create("quorum", table!("x-queue-type": "quorum"));
    client.put("quorum", persistent(), &["counted", "second"]);
    client.settle_next("quorum", reject);
    client.create("retrying", table!("x-delayed-retry-type": "all", "x-delayed-retry-min": HOUR));
    client.put("retrying", persistent(), &["retried"]);
    client.settle_next("retrying", reject);
    let holding = table!(
        "x-queue-type": "quorum", "x-dead-letter-exchange": "amq.fanout", "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    );
    client.create("holding", holding);
    client.put("holding", persistent(), &["dead"]);
    client.settle_next("holding", discard);
    eventually("all is in its place", || {
        let figure = |queue, name| api.get(&format!("queues/%2F/{queue}"))[name].clone();
        [figure("holding", "messages_dlx"), figure("retrying", "messages_delayed"), figure("quorum", "messages_ready")]
            == [1, 1, 2]
    });
    client.store("unacked", &["acked", "unacked", "ready"]);
    client.settle_next("unacked", ack);
    client.await_message("unacked");
    // A purge is answered once its queue's log is synced, and these have nothing to purge.
    for path in
        ["unacked/messages?state=delayed", "quorum/messages?state=delayed", "retrying/messages", "holding/messages"]
    {
        assert_eq!(api.delete(&format!("queues/%2F/{path}"))["purged"], 0);
    }
}

/// All that the API shows of what [`populate`] has made, but for the flags that a crash sets.
fn api_snapshot(api: &Api) -> Value {
    let mut views = VIEWS.map(|view| api.get(view));
    let messages = views.iter_mut().flat_map(|view| view["messages"].as_array_mut().unwrap());
    for message in messages {
        message["redelivered"] = Value::Null;
    }
    json!([api.get("definitions"), views])
}

fn assert_populated(api: &Api, client: &mut Client, expected: &Value) {
    assert_eq!(api_snapshot(api), *expected);
    assert_eq!(api.logged_in("ann", "ann").get("whoami")["name"], "ann");
    assert_eq!(client.drain("unacked"), ["unacked", "ready"]);
    client.put("plain", Properties { message_id: Some(b"seen"), ..persistent() }, &["duplicate"]);
    assert_eq!(client.drain("plain"), ["dressed", "expiring"]);
    client.call(bind("unacked", "amq.fanout", ""));
    assert_eq!(client.await_message("unacked").deaths(), ["holding rejected 1"]);
}
