//! `springhare dump`, `springhare restore` and `ctl backup`. The module `fixtures` tests them on the data of earlier
//! releases.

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

/// All that the API shows of what [`furnish`] has made, but for the flags that a crash sets.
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

#[test]
fn a_dump_keeps_every_message_as_it_was_and_changes_nothing() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        let scratch = Scratch::new();
        populate(&broker.api(), &mut client);
        let expected = api_snapshot(&broker.api());
        assert!(scratch.dump(broker.data().path()).unwrap_err().contains("use `springhare ctl backup`"));
        broker.stop(stop);

        fs::remove_file(broker.data().path().join("lock")).unwrap();
        let files = broker.data().contents();
        assert!(scratch.dump(broker.data().path()).unwrap().ends_with("messages: 19\n"));
        assert!(broker.data().contents() == files, "the dump has changed the directory");
        assert_eq!(scratch.path("backup").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let restored = scratch.restored_broker();
        assert_populated(&restored.api(), &mut restored.connect(), &expected);
    });
}

#[test]
fn a_backup_of_a_running_broker_keeps_every_message_and_takes_none() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let scratch = Scratch::new();
        populate(&broker.api(), &mut client);
        let expected = api_snapshot(&broker.api());
        assert!(scratch.back_up(&url_of(broker)).unwrap().ends_with("messages: 19\n"));
        assert_eq!(scratch.path("backup").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(broker.data().contents().keys().all(|file| !file.to_str().unwrap().contains("backup")));
        client.close();
        for broker in [&scratch.restored_broker(), broker] {
            assert_populated(&broker.api(), &mut broker.connect(), &expected);
        }
    });
}

#[test]
fn a_backup_has_the_transient_messages_of_durable_queues_and_names_the_queues_that_are_not() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let scratch = Scratch::new();
        let bodies = numbered(3000, 1000);
        client.create("q", table!());
        client.confirmed(bodies.len(), |client, number| {
            let properties = if number % 3 == 0 { persistent() } else { Properties::default() };
            client.publish_with("", "q", properties, &bodies[number]);
        });
        let tags = [(); 10].map(|()| client.await_message("q").delivery().0);
        for tag in [tags[7], tags[2]] {
            client.send(nack(tag));
        }
        client.call(declare("fleeting"));
        client.call(bind("fleeting", "amq.direct", "key"));

        let report = scratch.back_up(&url_of(broker)).unwrap();
        assert!(report.ends_with("3000\nleft out: queue 'fleeting' in vhost '/', which is not durable\n"), "{report}");
        assert_same(&scratch.restored_broker().connect().drain("q"), &bodies);
        client.close();
        assert_same(&broker.connect().drain("q"), &bodies);
    });
}

/// Messages go round between two queues as dead letters, and others flow through a third.
fn backups_are_consistent_while_clients_go_on(url: &str, connect: impl Fn(usize) -> Client, kind: &str) {
    let circling = numbered(50, 100);
    let flowing = numbered(100_000, 500);
    for (index, [queue, next]) in [["ping", "pong"], ["pong", "ping"]].into_iter().enumerate() {
        connect(index).create_with_dead_letter_queue(next, queue, table!("x-queue-type": kind));
    }
    connect(2).create("flow", table!("x-queue-type": kind));
    connect(0).put("ping", persistent(), &circling);
    let confirmed = AtomicUsize::new(0);
    let taken = AtomicUsize::new(0);
    let is_done = AtomicBool::new(false);
    let backups = thread::scope(|scope| {
        let is_done = &is_done;
        let confirmed = &confirmed;
        let taken = &taken;
        let flowing = &flowing;
        for (queue, mut client) in [("ping", connect(0)), ("pong", connect(1))] {
            scope.spawn(move || {
                while !is_done.load(SeqCst) {
                    let reply = client.call(get(queue));
                    if let Method::BasicGetOk { delivery_tag, .. } = reply.method() {
                        client.send(discard(delivery_tag));
                    }
                }
            });
        }
        let mut client = connect(2);
        scope.spawn(move || {
            for batch in flowing.chunks(40).take_while(|_| !is_done.load(SeqCst)) {
                client.put("flow", persistent(), batch);
                confirmed.fetch_add(batch.len(), SeqCst);
                for _ in 0..30 {
                    taken.fetch_add(1, SeqCst);
                    client.settle_next("flow", ack);
                }
            }
        });
        let backups = [100, 200, 300, 400].map(|count| {
            eventually("more is confirmed", || confirmed.load(SeqCst) >= count);
            let scratch = Scratch::new();
            let before = confirmed.load(SeqCst);
            (scratch.back_up(url), scratch, before, taken.load(SeqCst))
        });
        is_done.store(true, SeqCst);
        backups
    });

    for (outcome, scratch, confirmed_before, taken_after) in backups {
        outcome.unwrap();
        let restored = scratch.restored_broker();
        let mut client = restored.connect();
        let found = client.drain("flow");
        let first = flowing.iter().position(|body| *body == found[0]).unwrap();
        assert_same(&found, &flowing[first..first + found.len()]);
        assert!(first <= taken_after && first + found.len() >= confirmed_before);
        eventually("the dead letters have arrived", || client.depth("ping") + client.depth("pong") >= 50);
        let mut found = [client.drain("ping"), client.drain("pong")].concat();
        found.sort();
        assert_same(&found, &circling);
    }
}

#[test]
fn a_backup_of_a_busy_broker_has_each_queue_at_one_moment_and_each_dead_letter_once() {
    on_each_broker_with(&["--segment-size", "64KiB"], |broker| {
        backups_are_consistent_while_clients_go_on(&url_of(broker), |_| broker.connect(), "classic");
    });
}

#[test]
fn a_backup_of_a_busy_cluster_has_each_queue_at_one_moment_and_each_dead_letter_once() {
    for kind in ["classic", "quorum"] {
        let servers = nodes::running::<3>();
        backups_are_consistent_while_clients_go_on(&url_of_server(&servers[0]), |node| servers[node].connect(), kind);
    }
}

#[test]
fn a_backup_of_a_cluster_is_restored_to_a_new_cluster() {
    let old = nodes::running::<3>();
    let scratch = Scratch::new();
    let mut client = old[1].connect();
    populate(&api_of(&old[1]), &mut client);
    let expected = api_snapshot(&api_of(&old[1]));
    assert!(scratch.back_up(&url_of_server(&old[0])).unwrap().ends_with("messages: 19\n"));
    drop(old);

    let mut new = nodes::planned::<3>();
    scratch.restore().unwrap();
    fs::rename(scratch.path("data"), new[2].path("springhare-data")).unwrap();
    nodes::start_all(&mut new);
    new[0].await_replicas("quorum", "abc");
    assert_populated(&api_of(&new[0]), &mut new[0].connect(), &expected);
    new[2].kill();
    assert_eq!(new[0].connect().drain("quorum"), ["counted", "second"]);
}

#[test]
fn a_dump_of_a_member_has_what_is_only_in_its_raft_log_and_says_what_other_nodes_have() {
    let [mut a, mut b, mut c] = nodes::running();
    let bodies = numbered(100, 100);
    a.lead("replicated");
    let alone =
        table!("x-queue-type": "quorum", "x-quorum-initial-group-size": 1, "x-queue-leader-locator": "client-local");
    a.connect().create("alone", alone);
    a.connect().store("of-a", &["theirs"]);
    b.connect().store("of-b", &["ours"]);
    a.await_replicas("replicated", "abc");
    c.kill();
    // Without c, each confirm needs b, which has had no time to replay the entries when it is killed.
    a.connect().put("replicated", persistent(), &bodies);
    b.kill();
    a.kill();

    let scratch = Scratch::new();
    let report = scratch.dump(&b.path("springhare-data")).unwrap();
    for line in [
        "messages: 101\n",
        "missing: the messages of queue 'of-a' in vhost '/', a classic queue on node a\n",
        "missing: the messages of queue 'alone' in vhost '/', whose replicas are on a\n",
        "missing: perhaps the latest messages of queue 'replicated' in vhost '/'",
    ] {
        assert!(report.contains(line), "{report}");
    }
    assert_eq!(scratch.run(&["restore", "--check", "backup"]).unwrap(), report);
    let restored = scratch.restored_broker();
    assert_same(&restored.connect().drain("replicated"), &bodies);
    assert_eq!([restored.connect().drain("of-b"), restored.connect().drain("of-a")].concat(), ["ours"]);
}

#[test]
fn a_backup_of_a_cluster_with_a_node_down_is_written_and_fails_for_what_it_lacks() {
    let [a, _b, mut c] = nodes::running();
    c.lead("replicated");
    c.connect().put("replicated", persistent(), &["safe"]);
    c.connect().store("of-c", &["away"]);
    c.kill();
    a.await_running(2);

    let scratch = Scratch::new();
    let error_line = scratch.back_up(&url_of_server(&a)).unwrap_err();
    let end = "messages: 1\nmissing: the messages of queue 'of-c' in vhost '/', a classic queue on node c\n";
    assert!(error_line.ends_with(end), "{error_line}");
    assert_eq!(scratch.restored_broker().connect().drain("replicated"), ["safe"]);
}

#[test]
fn a_node_that_has_lost_its_majority_backs_up_what_it_has() {
    let [a, mut b, mut c] = nodes::running();
    let scratch = Scratch::new();
    a.lead("replicated");
    a.connect().put("replicated", persistent(), &["safe"]);
    b.kill();
    c.kill();
    a.await_running(1);

    let error_line = scratch.back_up(&url_of_server(&a)).unwrap_err();
    assert!(error_line.contains("missing: perhaps the latest messages of queue 'replicated'"), "{error_line}");
    assert_eq!(scratch.restored_broker().connect().drain("replicated"), ["safe"]);
}

#[test]
fn a_backup_has_a_dead_letter_whose_target_is_down() {
    let [a, _b, mut c] = nodes::running();
    let scratch = Scratch::new();
    c.connect().create("dead", table!());
    let mut client = a.connect();
    client.create_with_dead_letter_queue("dead", "q", table!());
    client.put("q", persistent(), &["persistent"]);
    client.put("q", Properties::default(), &["transient"]);
    c.kill();
    a.await_running(2);
    for _ in 0..2 {
        _ = client.settle_next("q", discard);
    }
    assert_eq!(client.depth("q"), 0);

    assert!(scratch.back_up(&url_of_server(&a)).unwrap_err().contains("messages: 2\n"));
    let restored = scratch.restored_broker();
    let mut client = restored.connect();
    let letters = [(); 2].map(|()| client.await_message("dead"));
    for letter in letters.iter() {
        assert_eq!(letter.deaths(), ["q rejected 1"]);
    }
    let mut bodies = letters.each_ref().map(|letter| letter.text());
    bodies.sort();
    assert_eq!(bodies, ["persistent", "transient"]);
}

fn scratch_with_backup(bodies: &[String]) -> Scratch {
    let broker = Broker::start(2, &[]);
    let scratch = Scratch::new();
    broker.connect().store("q", bodies);
    scratch.back_up(&url_of(&broker)).unwrap();
    scratch
}

#[test]
fn a_corrupt_backup_is_refused_with_the_cause_and_leaves_nothing_behind() {
    let bodies = numbered(30, 100_000);
    let scratch = scratch_with_backup(&bodies);
    let whole = fs::read(scratch.path("backup")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 1000] ^= 1;
    for (file, cause) in [
        (&whole[..whole.len() - 1000], "is truncated"),
        (&flipped, "does not match its checksum"),
        (&[&whole[..], &whole[..]].concat(), "other data follows its end"),
        (br#"{"queues": []}"#, "not a springhare backup"),
        (b"springhare backup 3\n", "use a newer springhare"),
    ] {
        fs::write(scratch.path("backup"), file).unwrap();
        for error_line in [scratch.restore(), scratch.run(&["restore", "--check", "backup"])].map(Result::unwrap_err) {
            assert!(error_line.contains(cause), "{error_line}");
        }
        assert!(!scratch.path("data/format").exists() && !scratch.path("data/log-0").exists());
    }
    fs::write(scratch.path("backup"), whole).unwrap();
    assert_same(&scratch.restored_broker().connect().drain("q"), &bodies);
}

#[test]
fn a_restore_that_is_killed_can_be_repeated_and_one_that_has_finished_cannot() {
    let bodies = numbered(30, 100_000);
    let scratch = scratch_with_backup(&bodies);
    let mut restore = Command::new(BINARY);
    restore.current_dir(scratch.path("")).args(["restore", "--data-dir", "data", "--shards", "3", "-"]);
    let mut restore = restore.stdin(Stdio::piped()).spawn().unwrap();
    let mut half = fs::File::open(scratch.path("backup")).unwrap().take(2_000_000);
    std::io::copy(&mut half, restore.stdin.as_mut().unwrap()).unwrap();
    restore.kill().and_then(|()| restore.wait()).unwrap();
    let start = Broker::command("127.0.0.1:0", &scratch.path("data")).output().unwrap();
    assert!(String::from_utf8(start.stderr).unwrap().contains("a restore into it has not finished"));

    let restored = scratch.restored_broker();
    let files = DataDirectory::new(scratch.path("data")).contents();
    assert!(scratch.restore().unwrap_err().contains("holds a broker's data already"));
    assert!(DataDirectory::new(scratch.path("data")).contents() == files);
    assert_same(&restored.connect().drain("q"), &bodies);
}

#[test]
fn a_restore_turns_no_message_away_and_says_what_the_queues_will_drop() {
    let mut broker = Broker::start(2, &[]);
    let scratch = Scratch::new();
    let mut client = broker.connect();
    for (queue, overflow) in [("rejecting", "reject-publish"), ("dropping", "drop-head")] {
        client.create(queue, table!("x-max-length": 1, "x-overflow": overflow));
        client.put(queue, persistent(), &["unacked"]);
        client.await_message(queue);
        client.put(queue, persistent(), &["ready"]);
    }
    client.create("dead", table!());
    client.create_with_dead_letter_queue("dead", "expiring", table!());
    client.call(consume("expiring"));
    broker.connect().put("expiring", expiring("1"), &["late"]);
    client.receive();
    broker.stop(Stop::Kill);

    scratch.dump(broker.data().path()).unwrap();
    let report = scratch.restore().unwrap();
    let warnings = Vec::from_iter(report.lines().filter_map(|line| line.strip_prefix("at the start: ")));
    let expected = [
        "queue 'dropping' in vhost '/' will drop its oldest messages, because with those that were unacked it has 2 \
         (12 bytes), which is over its length limit",
        "queue 'expiring' in vhost '/' will dead-letter messages whose TTL has ended: 1",
    ];
    assert_eq!(warnings, expected);
    let restored = Broker::restore(&scratch.path("data"), 2, &[]);
    assert_eq!(restored.connect().drain("rejecting"), ["unacked", "ready"]);
    assert_eq!(restored.connect().await_message("dead").text(), "late");
}

#[test]
fn delayed_messages_that_have_become_due_since_the_backup_arrive_in_order_of_their_times() {
    let broker = Broker::start(2, &[]);
    let scratch = Scratch::new();
    let mut client = broker.connect();
    let delayed = json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "fanout" } });
    broker.api().put("exchanges/%2F/later", delayed);
    client.create("q", table!());
    client.call(bind("q", "later", ""));
    client.confirmed(200, |client, number| {
        let headers = table!("x-delay": 2000 + number as i64 * 79 % 200 * 3);
        client.publish_with("later", "", with_headers(&headers), number.to_string());
    });
    scratch.back_up(&url_of(&broker)).unwrap();
    client.await_depth("q", 200);

    let restored = scratch.restored_broker();
    restored.connect().await_depth("q", 200);
    assert_eq!(restored.connect().drain("q"), client.drain("q"));
}

#[test]
fn a_dump_of_a_damaged_directory_has_all_that_is_intact_and_fails() {
    let mut broker = Broker::start(1, &["--segment-size", "64KiB"]);
    let scratch = Scratch::new();
    let mut bodies = numbered(200, 1000);
    broker.connect().store("q", &bodies);
    broker.connect().store("filler", &["x".repeat(100_000), "y".into()]);
    broker.stop(Stop::Clean);
    broker.data().corrupt_from("<000007>", |bytes| bytes[20] ^= 1);

    let error_line = scratch.dump(broker.data().path()).unwrap_err();
    assert!(error_line.contains("missing: 1 of the records of queue 'q' in vhost '/'"), "{error_line}");
    bodies.remove(7);
    assert_same(&scratch.restored_broker().connect().drain("q"), &bodies);
}

#[test]
fn a_dump_gets_past_damage_that_stops_a_start_and_changes_nothing() {
    let mut broker = Broker::start(1, &[]);
    let scratch = Scratch::new();
    let mut bodies = numbered(20, 1000);
    broker.connect().store("q", &bodies);
    broker.stop(Stop::Clean);
    broker.data().corrupt_from("<000007>", |bytes| bytes[20] ^= 1);
    assert!(broker.refusal_to_start().contains("damaged"));

    let files = broker.data().contents();
    let error_line = scratch.dump(broker.data().path()).unwrap_err();
    assert!(
        error_line.contains("missing: what was at log-0/") && error_line.contains("can be restored"),
        "{error_line}"
    );
    assert!(broker.data().contents() == files, "the dump has changed the directory");
    bodies.remove(7);
    assert_same(&scratch.restored_broker().connect().drain("q"), &bodies);
}

#[test]
fn a_dump_of_a_salvaged_member_has_what_follows_the_gap_in_its_raft_log() {
    let [mut a] = nodes::running();
    let scratch = Scratch::new();
    let mut client = a.connect();
    a.lead("q");
    // Entries are replayed after a second at the earliest, so a message is then in the log only once, as an entry.
    let data = DataDirectory::new(a.path("springhare-data"));
    for attempt in 0.. {
        let bodies = ["before", "damaged", "after"].map(|name| format!("<{name} {attempt}>"));
        for body in bodies.iter() {
            client.put("q", persistent(), &[body]);
        }
        client.store("later", &["x"; 2]);
        a.kill();
        if data.find_text(&bodies[1]).len() == 1 {
            data.corrupt_from(&bodies[1], |bytes| bytes[1] ^= 1);
            assert_eq!(data.verify(&["--salvage"]).0, 0);
            let report = scratch.dump(data.path()).unwrap();
            assert!(report.contains("missing: what was damaged when the directory was salvaged"), "{report}");
            assert!(report.contains("missing: perhaps any message of queue 'q' in vhost '/'"), "{report}");
            let found = scratch.restored_broker().connect().drain("q");
            return assert_eq!(found[3 * attempt..], [&*bodies[0], &*bodies[2]]);
        }
        a.start();
        client = a.connect();
    }
}

#[test]
fn a_dump_of_a_member_has_the_queue_that_it_declared_last() {
    let [_a, mut b, _c] = nodes::running();
    let scratch = Scratch::new();
    b.connect().store("latest", &["confirmed"]);
    b.kill();
    scratch.dump(&b.path("springhare-data")).unwrap();
    assert_eq!(scratch.restored_broker().connect().drain("latest"), ["confirmed"]);
}

#[test]
fn a_due_message_that_is_held_for_a_full_target_reaches_only_that_one_after_a_restore() {
    let broker = Broker::start(2, &[]);
    let scratch = Scratch::new();
    let mut client = broker.connect();
    let bodies = numbered(5, 10);
    let delayed = json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "fanout" } });
    broker.api().put("exchanges/%2F/later", delayed);
    client.create("roomy", table!());
    client.create("gone", table!("x-max-length": 0, "x-overflow": "reject-publish"));
    client.create("full", table!("x-max-length": 1, "x-overflow": "reject-publish"));
    for queue in ["roomy", "gone", "full"] {
        _ = client.call(bind(queue, "later", ""));
    }
    let headers = table!("x-delay": 1);
    client.confirmed(5, |client, number| client.publish_with("later", "", with_headers(&headers), &bodies[number]));
    client.await_depth("roomy", 5);
    scratch.back_up(&url_of(&broker)).unwrap();

    let restored = scratch.restored_broker();
    let mut client = restored.connect();
    restored.api().delete("queues/%2F/gone");
    assert_eq!(Vec::from_iter(bodies.iter().map(|_| client.settle_next("full", ack).text())), bodies);
    eventually("nothing is held", || restored.api().get("exchanges/%2F/later")["messages_delayed"] == 0);
    assert_eq!(client.drain("roomy"), bodies);
}

#[test]
fn transient_dead_letters_that_a_target_keeps_refusing_are_still_held_after_a_restore() {
    let broker = Broker::start(2, &[]);
    let scratch = Scratch::new();
    let bodies = numbered(40, 10);
    let mut client = broker.connect();
    client.create("full", table!("x-max-length": 1, "x-overflow": "reject-publish"));
    client.create_with_dead_letter_queue("full", "q", table!("x-dead-letter-strategy": "at-least-once"));
    client.put("q", Properties::default(), &bodies);
    for _ in bodies.iter() {
        _ = client.settle_next("q", discard);
    }
    // The second has been held, and was taken from a batch of which the target refused the rest.
    client.await_depth("full", 1);
    assert_eq!(client.settle_next("full", ack).text(), bodies[0]);
    client.await_depth("full", 1);
    let report = scratch.back_up(&url_of(&broker)).unwrap();
    assert!(report.contains("messages: 39\n"), "{report}");

    let restored = scratch.restored_broker();
    for mut client in [restored.connect(), client] {
        assert_eq!(client.depth("q"), 0);
        assert_eq!(Vec::from_iter(bodies[1..].iter().map(|_| client.settle_next("full", ack).text())), bodies[1..]);
    }
}

#[test]
fn the_dead_letters_of_a_deleted_queue_are_in_a_dump_until_they_have_left() {
    let [mut a, _b, mut c] = nodes::running();
    let scratch = Scratch::new();
    c.connect().create("dead", table!());
    let mut client = a.connect();
    client.create_with_dead_letter_queue("dead", "deleted", table!());
    client.put("deleted", persistent(), &["rejected", "ready"]);
    c.kill();
    a.await_running(2);
    client.settle_next("deleted", discard);
    api_of(&a).delete("queues/%2F/deleted");
    a.kill();

    assert!(scratch.dump(&a.path("springhare-data")).unwrap().contains("messages: 1\n"));
    let restored = scratch.restored_broker();
    assert_eq!(restored.connect().await_message("dead").deaths(), ["deleted rejected 1"]);
    assert_eq!(restored.api().get("queues?columns=name"), json!([{ "name": "dead" }]));
}

#[test]
fn only_an_administrator_gets_a_backup_and_none_replaces_a_file() {
    let broker = Broker::start(1, &[]);
    let scratch = Scratch::new();
    broker.api().add_user("ann", "monitoring,policymaker");
    let error_line = scratch.back_up(&format!("http://ann:ann@{}", broker.http_address())).unwrap_err();
    assert!(error_line.contains("Not administrator user"), "{error_line}");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 0);

    fs::write(scratch.path("backup"), "older").unwrap();
    assert!(scratch.back_up(&url_of(&broker)).unwrap_err().contains("the file exists"));
    assert_eq!(fs::read_to_string(scratch.path("backup")).unwrap(), "older");
}

#[test]
fn a_backup_that_is_cut_short_frees_its_snapshot() {
    let mut broker = Broker::start(1, &[]);
    broker.connect().store("q", &numbered(40, 1_000_000));
    let data = broker.data().path().to_owned();
    let has_snapshot =
        || fs::read_dir(&data).unwrap().any(|it| it.unwrap().file_name().to_str().unwrap().starts_with("backup"));
    let begin = |broker: &Broker| {
        let mut ctl = Command::new(BINARY);
        let mut ctl =
            ctl.args(["ctl", "--url", &url_of(broker), "backup", "-"]).stdout(Stdio::piped()).spawn().unwrap();
        ctl.stdout.as_mut().unwrap().read_exact(&mut [0; 100]).unwrap();
        assert!(has_snapshot());
        ctl
    };

    let mut ctl = begin(&broker);
    assert!(Scratch::new().back_up(&url_of(&broker)).unwrap_err().contains("another backup is under way"));
    ctl.kill().and_then(|()| ctl.wait()).unwrap();
    eventually("the snapshot is gone", || !has_snapshot());

    let ctl = begin(&broker);
    broker.restart(Stop::Kill);
    assert!(!ctl.wait_with_output().unwrap().status.success());
    assert!(!has_snapshot());
}
