//! The API and `ctl` destroy no more than they were asked to.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use wire::amqp091::Properties;
use wire::value::TableBuf;

use crate::harness::methods::*;
use crate::harness::{Api, Broker, Client, ConfiguredServer, HOUR, eventually, nodes, numbered, on_each_broker, table};

fn api_of(server: &ConfiguredServer) -> Api {
    Api::new(server.addresses("http")[0]).logged_in("guest", "guest")
}

#[track_caller]
fn refusal(api: &Api, method: &str, path: &str, body: Value) -> String {
    let response = api.send(method, path, if body.is_null() { String::new() } else { body.to_string() });
    assert_eq!(response.status, 400, "{method} {path}: {}", response.text);
    response.json()["reason"].as_str().unwrap().into()
}

#[test]
fn our_own_routes_refuse_what_they_do_not_know_and_change_nothing() {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    let mut client = broker.connect();
    client.store("q", &["a", "b"]);
    client.create("other", table!());
    api.put("exchanges/%2F/later", json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "direct" } }));
    client.confirmed(2, |client, _| client.publish_with("later", "q", with_headers(&table!("x-delay": HOUR)), "m"));

    for (method, path, body, error_line) in [
        ("POST", "queues/%2F/q/move", json!({ "destination": "other", "cuont": 1 }), "unknown field 'cuont'"),
        ("POST", "queues/%2F/q/move", json!({ "destination": "other", "count": null }), "'count' is null"),
        ("POST", "queues/%2F/q/move?count=1", json!({ "destination": "other" }), "query parameter 'count'"),
        ("POST", "queues/%2F/q/replay", json!({ "destination": "other" }), "unknown field 'destination'"),
        ("GET", "queues/%2F/q/messages?ofset=1", Value::Null, "query parameter 'ofset'"),
        ("DELETE", "queues/%2F/q/messages?count=1", Value::Null, "query parameter 'count'"),
        ("DELETE", "queues/%2F/q/messages?state=", Value::Null, "state must be"),
        ("DELETE", "queues/%2F/q/messages/", Value::Null, "empty name"),
        ("GET", "exchanges/%2F/later/delayed?message_id=1", Value::Null, "query parameter 'message_id'"),
        ("DELETE", "exchanges/%2F/later/delayed?messageid=1", Value::Null, "query parameter 'messageid'"),
        ("DELETE", "exchanges/%2F/later/delayed", json!({ "message_id": "1" }), "unknown field 'message_id'"),
        ("DELETE", "exchanges/%2F/later/delayed/", Value::Null, "empty name"),
        ("DELETE", "nodes/b?dry_run=true", Value::Null, "query parameter 'dry_run'"),
        ("POST", "nodes/b/replace", json!({ "dry_run": true }), "unknown field 'dry_run'"),
        ("PUT", "nodes/b/drain", json!({ "timeout": 1 }), "unknown field 'timeout'"),
        ("DELETE", "nodes/b/drain?timeout=1", Value::Null, "query parameter 'timeout'"),
        ("POST", "queues/quorum/%2F/q/replicas/force", json!({ "node": "b" }), "unknown field 'node'"),
        ("POST", "backup?vhost=x", Value::Null, "query parameter 'vhost'"),
    ] {
        let reason = refusal(&api, method, path, body);
        assert!(reason.contains(error_line), "{method} {path}: {reason}");
    }
    assert_eq!(api.get("exchanges/%2F/later")["messages_delayed"], 2);
    assert_eq!(client.drain("q"), ["a", "b"]);
    // RabbitMQ's tools send fields that its routes do not know.
    api.put("queues/%2F/new?x=1", json!({ "node": "rabbit@host", "name": "new" }));
}

#[test]
fn a_name_that_is_left_empty_does_not_make_a_delete_hit_something_else() {
    let broker = Broker::start(1, &[]);
    broker.connect().store("contents", &["kept"]);
    assert_eq!(broker.api().send("DELETE", "queues/%2F//contents", "").status, 404);
    assert_eq!(broker.connect().drain("contents"), ["kept"]);
}

/// Queues that have room for five messages of ten bytes.
fn small_queues() -> Vec<TableBuf> {
    vec![
        table!("x-max-length": 5),
        table!("x-max-length-bytes": 55),
        table!("x-max-length": 5, "x-max-priority": 3),
        table!("x-max-length": 5, "x-overflow": "reject-publish-dlx"),
        table!("x-max-length": 5, "x-queue-type": "quorum"),
        table!("x-max-length-bytes": 55, "x-queue-type": "quorum", "x-overflow": "reject-publish"),
    ]
}

/// `client` declares the targets, which in a cluster puts them on its node.
fn moves_and_replays_stop_at_the_limit(api: &Api, client: &mut Client) {
    let bodies = numbered(20, 10);
    client.create("dead", table!());
    for (number, arguments) in small_queues().into_iter().enumerate() {
        let small = &format!("small-{number}");
        let arguments = arguments.with("x-queue-leader-locator", wire::value::Value::text("client-local"));
        client.create_with_dead_letter_queue("dead", small, arguments);
        client.call(bind(small, "amq.direct", small));
        let reason = format!("queue '{small}' has reached its length limit");

        client.put(small, persistent(), &bodies[..2]);
        client.store("source", &bodies[2..]);
        let moved = api.call("POST", "queues/%2F/source/move", json!({ "destination": small }));
        assert_eq!(moved, json!({ "moved": 3, "left": 15, "reason": reason }));
        assert_eq!([client.drain(small), client.drain("source")].concat(), bodies);

        for body in &bodies {
            client.confirmed(1, |client, _| client.publish_persistent("amq.direct", small, body));
            client.settle_next(small, discard);
        }
        client.await_depth("dead", 20);
        let replayed = api.call("POST", "queues/%2F/dead/replay", json!({}));
        assert_eq!(replayed, json!({ "moved": 5, "left": 15, "reason": reason }));
        assert_eq!([client.drain(small), client.drain("dead")].concat(), bodies);
    }
}

#[test]
fn moving_and_replaying_stop_at_any_length_limit_and_push_nothing_out() {
    on_each_broker(|broker| moves_and_replays_stop_at_the_limit(&broker.api(), &mut broker.connect()));
}

#[test]
fn moving_and_replaying_stop_at_the_limit_of_a_queue_on_another_node() {
    let [a, b, _c] = nodes::running();
    moves_and_replays_stop_at_the_limit(&api_of(&a), &mut b.connect());
}

#[test]
fn a_move_pushes_nothing_out_of_a_queue_that_others_fill_meanwhile() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let bodies = numbered(400, 10);
        client.create("small", table!("x-max-length": 300));
        let sources = ["one", "two", "three"];
        for source in sources.iter() {
            client.store(source, &bodies);
        }
        std::thread::scope(|scope| {
            for (source, api) in sources.map(|source| (source, broker.api())) {
                let path = format!("queues/%2F/{source}/move");
                scope.spawn(move || api.call("POST", &path, json!({ "destination": "small" })));
            }
        });
        let left: u32 = sources.iter().map(|source| client.depth(source)).sum();
        assert_eq!((client.depth("small"), left), (300, 900));
    });
}

#[test]
fn a_queue_for_the_brokers_log_still_drops_its_oldest_lines() {
    let server = ConfiguredServer::running("log.exchange = true");
    let mut client = server.connect();
    client.create("lines", table!("x-max-length": 1));
    client.call(bind("lines", "amq.rabbitmq.log", "#"));
    client.put("lines", persistent(), &["oldest"]);
    api_of(&server).put("vhosts/logged", json!({}));
    eventually("a line has pushed the oldest out", || {
        api_of(&server).get("queues/%2F/lines/messages")["messages"][0]["payload"] != "oldest"
    });
}

#[test]
fn no_small_message_overtakes_the_large_one_at_which_a_move_stops() {
    let broker = Broker::start(2, &[]);
    let mut client = broker.connect();
    client.create("small", table!());
    broker.api().put("policies/%2F/cap", json!({ "pattern": "small", "definition": { "max-length-bytes": 5 } }));
    client.store("q", &["a", "too large", "c"]);
    assert_eq!(broker.api().call("POST", "queues/%2F/q/move", json!({ "destination": "small" }))["moved"], 1);
    assert_eq!([client.drain("small"), client.drain("q")].concat(), ["a", "too large", "c"]);
}

fn purges_leave_retries_unless_asked(api: &Api, client: &mut Client) {
    for kind in ["classic", "quorum"] {
        client.create(kind, table!("x-queue-type": kind, "x-delayed-retry-type": "all", "x-delayed-retry-min": HOUR));
        let path = format!("queues/%2F/{kind}");
        let counts = || ["messages_ready", "messages_delayed"].map(|name| api.get(&path)[name].as_u64().unwrap());
        let mut fill = |waiting| {
            client.put(kind, persistent(), &["retried", "ready", "ready"]);
            client.settle_next(kind, reject);
            eventually("the message awaits its retry", || counts()[1] == waiting);
        };
        fill(1);
        assert_eq!((api.send("DELETE", &format!("{path}/contents"), "").status, counts()), (204, [0, 1]));
        fill(2);
        assert_eq!((api.delete(&format!("{path}/messages")), counts()), (json!({ "purged": 2 }), [0, 2]));
        fill(3);
        assert_eq!((api.delete(&format!("{path}/messages?state=delayed")), counts()), (json!({ "purged": 3 }), [2, 0]));
        fill(1);
        assert_eq!((api.delete(&format!("{path}/messages?state=all")), counts()), (json!({ "purged": 5 }), [0, 0]));
    }
}

#[test]
fn a_purge_leaves_the_messages_that_await_a_retry_unless_it_is_asked_for_them() {
    on_each_broker(|broker| purges_leave_retries_unless_asked(&broker.api(), &mut broker.connect()));
}

#[test]
fn any_node_purges_a_queue_of_its_cluster() {
    let [a, b, _c] = nodes::running();
    purges_leave_retries_unless_asked(&api_of(&a), &mut b.connect());
}

#[test]
fn a_purge_by_ctl_names_its_count_survives_a_kill_and_leaves_held_dead_letters_unless_asked() {
    let mut server = ConfiguredServer::running("");
    let mut client = server.connect();
    let holding = table!(
        "x-queue-type": "quorum", "x-dead-letter-exchange": "nowhere", "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    );
    client.create("q", holding);
    client.put("q", persistent(), &["held", "ready", "ready"]);
    client.settle_next("q", discard);
    eventually("the dead letter is held", || server.queue("q")["messages_dlx"] == 1);
    assert_eq!(server.ctl("purge_queue q").unwrap(), "Purging queue 'q' in vhost '/' ...\nMessages purged: 2\n");
    server.start();
    assert_eq!([&server.queue("q")["messages_ready"], &server.queue("q")["messages_dlx"]], [0, 1]);
    eventually("the dead letter is purged", || {
        server.ctl("purge_queue q --all").unwrap();
        server.queue("q")["messages_dlx"] == 0
    });
}

#[test]
fn a_purge_keeps_out_of_an_exclusive_queue() {
    let broker = Broker::start(1, &[]);
    let mut client = broker.connect();
    client.call(exclusive(declare("mine")));
    client.put("mine", Properties::default(), &["kept"]);
    for path in ["contents", "messages"] {
        assert!(
            refusal(&broker.api(), "DELETE", &format!("queues/%2F/mine/{path}"), Value::Null).contains("exclusive")
        );
    }
    assert_eq!(client.drain("mine"), ["kept"]);
}

#[test]
fn only_its_owner_can_enter_a_new_data_directory() {
    let server = ConfiguredServer::running("");
    for directory in ["springhare-data", "springhare-data/log-0", "springhare-data/log-1"] {
        assert_eq!(server.path(directory).metadata().unwrap().permissions().mode() & 0o777, 0o700, "{directory}");
    }
}

#[test]
fn a_log_that_other_users_could_read_is_closed_to_them_at_the_start() {
    let mut server = ConfiguredServer::running("");
    let logs = ["springhare-data/log-0", "springhare-data/log-1"].map(|log| server.path(log));
    for log in &logs {
        std::fs::set_permissions(log, PermissionsExt::from_mode(0o755)).unwrap();
    }
    server.start();
    assert_eq!(logs.map(|log| log.metadata().unwrap().permissions().mode() & 0o777), [0o750; 2]);
}

#[test]
fn the_last_administrator_cannot_be_removed_in_any_way() {
    let broker = Broker::start(1, &[]);
    let ann = broker.api().add_user("ann", "administrator");
    // An administrator without a password cannot log in, and so does not count.
    ann.put("users/locked", json!({ "password_hash": "", "tags": "administrator" }));
    let before = ann.get("definitions");
    let reason = refusal(&ann, "POST", "users/bulk-delete", json!({ "users": ["guest", "ann"] }));
    assert!(reason.contains("last administrator"), "{reason}");
    assert_eq!(ann.get("definitions"), before);

    ann.delete("users/guest");
    let before = ann.get("definitions");
    let demoted = json!({ "name": "ann", "password": "ann", "tags": "monitoring" });
    for (method, path, body) in [
        ("PUT", "users/ann", demoted.clone()),
        ("PUT", "users/ann", json!({ "tags": "administrator" })),
        ("DELETE", "users/ann", Value::Null),
        ("POST", "definitions", json!({ "users": [demoted], "vhosts": [{ "name": "new" }] })),
    ] {
        assert!(refusal(&ann, method, path, body).contains("'ann' is the last administrator"), "{method} {path}");
    }
    assert_eq!(ann.get("definitions"), before);

    let successor = json!({ "name": "bob", "password": "bob", "tags": "administrator" });
    ann.call("POST", "definitions", json!({ "users": [demoted, successor] }));
    assert_eq!(ann.logged_in("bob", "bob").get("users/ann")["tags"], json!(["monitoring"]));
}
