//! Policies and operator policies on living queues.

use serde_json::{Value, json};
use springhare::catalog::{ApplyTo, Definition, Pattern, PlacedQueue, Policy, PolicyRules, QueueDefinition};
use springhare::id::{QueueHandle, QueueId, ShardId};
use springhare::shard::DataDirectory;
use springhare::store::FileDisk;
use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::TableBuf;

use crate::harness::methods::*;
use crate::harness::{Api, Broker, ConfiguredServer, nodes, on_each_broker, receives, table, with_each_stop};

fn set(api: &Api, path: &str, definition: Value) {
    api.put(path, json!({ "pattern": "^q", "definition": definition }));
}

#[test]
fn an_operator_policy_caps_both_policy_and_argument() {
    on_each_broker(|broker| {
        let api = broker.api();
        let mut client = broker.connect();
        client.create("q", TableBuf::from_iter([("x-max-length", wire::value::Value::I32(4))]));
        set(&api, "policies/%2F/p", json!({ "max-length": 3, "message-ttl": 60_000 }));
        set(&api, "operator-policies/%2F/o", json!({ "max-length": 2, "message-ttl": 90_000 }));
        client.put("q", persistent(), &["a", "b", "c", "d"]);
        assert_eq!(client.drain("q"), ["c", "d"]);
        let shown = api.get("queues/%2F/q?columns=policy,operator_policy,effective_policy_definition");
        let effective = json!({ "max-length": 2, "message-ttl": 60_000 });
        assert_eq!(shown, json!({ "policy": "p", "operator_policy": "o", "effective_policy_definition": effective }));
    });
}

#[test]
fn a_policy_has_reached_every_queue_when_it_is_answered() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        for number in 0..1500 {
            client.send(nowait(declare(&format!("q{number}"))));
        }
        client.depth("q1499");
        set(&broker.api(), "policies/%2F/p", json!({ "max-length": 0, "overflow": "reject-publish" }));
        assert!(!client.offer("q1499", Properties::default(), "refused"));
    });
}

#[test]
fn our_own_arguments_have_policy_keys_too() {
    with_each_stop(&[], |broker, stop| {
        let definition = json!({ "deduplication-window": 600_000, "delayed-retry-type": "all", "delayed-retry-min": 600_000, "delivery-limit": 5 });
        let policy = json!({ "pattern": "^q", "apply-to": "classic_queues", "definition": definition });
        broker.api().put("policies/%2F/p", policy);
        let with_id = Properties { message_id: Some(b"1"), ..persistent() };
        broker.connect().store("q", &["plain"]);
        broker.restart(stop);
        let mut client = broker.connect();
        client.put("q", with_id, &["first", "again"]);
        client.settle_next("q", nack);
        assert_eq!(client.drain("q"), ["first"]);
        assert_eq!(broker.api().get("queues/%2F/q")["messages_delayed"], 1);
    });
}

#[test]
fn a_policy_sets_the_ack_timeout() {
    on_each_broker(|broker| {
        set(&broker.api(), "policies/%2F/p", json!({ "consumer-timeout": 50 }));
        let mut client = broker.connect();
        client.store("q", &["slow"]);
        client.call(consume("q"));
        receives!(client, BasicDeliver { .. });
        assert!(client.await_channel_close().1.contains("50 ms"));
    });
}

#[test]
fn a_policy_with_a_key_for_quorum_queues_does_not_apply_to_classic_ones() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.put("queues/%2F/q-classic", json!({ "durable": true }));
        api.put("queues/%2F/q-quorum", json!({ "durable": true, "arguments": { "x-queue-type": "quorum" } }));
        set(&api, "policies/%2F/p", json!({ "delivery-limit": 3 }));
        assert_eq!(
            api.get("queues?columns=policy,delivery_limit"),
            json!([{}, { "policy": "p", "delivery_limit": 3 }])
        );
    });
}

#[test]
fn the_keys_of_a_policy_decide_which_types_of_queue_it_reaches() {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    api.put("queues/%2F/classic", json!({ "durable": true }));
    api.put("queues/%2F/quorum", json!({ "durable": true, "arguments": { "x-queue-type": "quorum" } }));
    let retries = json!({ "delivery-limit": 3, "delayed-retry-type": "all", "delayed-retry-min": 10 });
    for (apply_to, definition, reached) in [
        ("all", json!({ "queue-version": 2 }), &["classic", "quorum"][..]),
        ("all", json!({ "stream-filter-size-bytes": 32 }), &["classic", "quorum"]),
        ("all", json!({ "queue-leader-locator": "balanced" }), &["classic", "quorum"]),
        ("all", json!({ "queue-mode": "lazy" }), &["classic"]),
        ("all", json!({ "queue-master-locator": "random" }), &["classic"]),
        ("all", json!({ "max-in-memory-length": 0 }), &["quorum"]),
        ("all", json!({ "target-group-size": 3 }), &["quorum"]),
        ("all", json!({ "max-age": "1D" }), &[]),
        ("queues", retries.clone(), &["quorum"]),
        ("queues", json!({ "dead-letter-strategy": "at-least-once" }), &["quorum"]),
        ("classic_queues", json!({ "delivery-limit": 3 }), &[]),
        ("classic_queues", retries, &["classic"]),
        ("classic_queues", json!({ "dead-letter-strategy": "at-least-once" }), &["classic"]),
    ] {
        api.put("policies/%2F/p", json!({ "pattern": ".*", "apply-to": apply_to, "definition": definition }));
        let has_policy = |queue: &&str| api.get(&format!("queues/%2F/{queue}"))["policy"] == "p";
        let found = Vec::from_iter(["classic", "quorum"].into_iter().filter(has_policy));
        assert_eq!(found, reached, "{definition} for {apply_to}");
    }
}

#[test]
fn the_overflow_of_a_policy_goes_before_the_argument_on_a_quorum_queue_only() {
    with_each_stop(&[], |broker, stop| {
        set(&broker.api(), "policies/%2F/p", json!({ "overflow": "reject-publish" }));
        broker.restart(stop);
        let mut client = broker.connect();
        for (kind, kept) in [("classic", "second"), ("quorum", "first")] {
            let queue = format!("q-{kind}");
            let arguments = json!({ "x-queue-type": kind, "x-max-length": 1, "x-overflow": "drop-head" });
            broker.api().put(&format!("queues/%2F/{queue}"), json!({ "durable": true, "arguments": arguments }));
            assert!(client.offer(&queue, persistent(), "first"));
            assert_eq!(client.offer(&queue, persistent(), "second"), kept == "second");
            assert_eq!(client.drain(&queue), [kept]);
        }
    });
}

/// Gives the server a data directory with policies as the first release stored them, and a queue for each of its rules
/// that has changed.
fn write_first_releases_policies(server: &ConfiguredServer) {
    let policy = |name: &str, definition| {
        let vhost = "/".into();
        let pattern = Pattern::new(&format!("^{name}")).unwrap();
        let name = name.into();
        let apply_to = ApplyTo::All;
        let rules = PolicyRules::FirstRelease;
        let policy = Policy { vhost, name, is_operator: false, pattern, apply_to, priority: 0, definition, rules };
        Definition::Policy(policy.into())
    };
    let queue = |id, name: &str, arguments| {
        let vhost = "/".into();
        let name = name.into();
        let handle = QueueHandle { shard: ShardId::WRITER, id: QueueId(id) };
        let definition = QueueDefinition { vhost, name, durable: true, auto_delete: false, owner: None, arguments };
        Definition::Queue(PlacedQueue { handle, definition: definition.into() })
    };
    let mut seed = Definition::defaults();
    seed.extend([
        policy("unlimited", table!("queue-version": 2, "max-length": 1)),
        queue(1, "unlimited", table!("x-queue-type": "quorum")),
        policy("dropping", table!("dead-letter-strategy": "at-most-once", "max-length": 1)),
        queue(2, "dropping", TableBuf::default()),
        policy("rejecting", table!("overflow": "drop-head", "max-length": 1)),
        queue(3, "rejecting", table!("x-queue-type": "quorum", "x-overflow": "reject-publish")),
    ]);
    let _locked = DataDirectory::open_or_create(&server.path("springhare-data")).unwrap();
    let disk = FileDisk::open(&server.path("springhare-data/log-0")).unwrap();
    springhare::broker::recover(&mut [disk], 1, 1, &Default::default(), &seed).unwrap();
}

fn has_first_releases_limits(server: &ConfiguredServer) {
    let mut client = server.connect();
    for (queue, kept) in [("unlimited", &["a", "b"][..]), ("dropping", &["b"]), ("rejecting", &["a"])] {
        client.call(purge(queue));
        assert!(client.offer(queue, persistent(), "a"));
        assert_eq!(client.offer(queue, persistent(), "b"), kept.contains(&"b"), "{queue}");
        assert_eq!(client.drain(queue), kept, "{queue}");
    }
    let policies = server.api("guest:guest", "policies?columns=name&sort=name");
    let names = Vec::from_iter(policies.as_array().unwrap().iter().map(|policy| policy["name"].as_str().unwrap()));
    let expected =
        ["dropping", "dropping (classic queues)", "kept-by-upgrade-1", "kept-by-upgrade-2", "rejecting", "unlimited"];
    assert_eq!(names, expected);
}

#[test]
fn queues_keep_their_limits_through_the_upgrade_and_new_ones_get_rabbitmqs_rules() {
    let mut server = ConfiguredServer::new("");
    write_first_releases_policies(&server);
    for _ in 0..2 {
        server.start();
        has_first_releases_limits(&server);
    }
    server.lead("unlimited-but-new");
    assert_eq!(server.queue("unlimited-but-new")["policy"], "unlimited");
}

#[test]
fn the_queues_of_a_cluster_keep_their_limits_through_the_upgrade() {
    let mut servers = nodes::planned::<3>();
    write_first_releases_policies(&servers[0]);
    nodes::start_all(&mut servers);
    servers.iter().for_each(has_first_releases_limits);
}

#[test]
fn mirroring_is_refused_with_a_pointer_to_quorum_queues() {
    on_each_broker(|broker| {
        let policy = json!({ "pattern": "", "definition": { "ha-mode": "all" } });
        let response = broker.api().send("PUT", "policies/%2F/ha", policy.to_string());
        assert!(response.status == 400 && response.text.contains("quorum queues"), "{response:?}");
    });
}
