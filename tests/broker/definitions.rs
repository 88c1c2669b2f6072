//! Definitions files: those of RabbitMQ's versions, springhare's own, and invalid ones.

use serde_json::{Value, json};

use crate::harness::{Api, Broker, Stop, on_each_broker};

/// RabbitMQ 4.2 made these from the password `secret`.
const SHA256: &str = "JUneVTvHysJWoLgNq4HdqLW21Op35ZUA+VR13AF3zwS43mmv";
const SHA512: &str = "VBwcvjC4KgJNLp690i6kl+8C8cvO5xHH/ZJWINDqcnEShqKqYuPqy1E+JNTK6vHx80c7LM7zk/figQKyC/HRIUU5qqA=";

fn import(api: &Api, file: &Value) -> Vec<String> {
    let reply = api.call("POST", "definitions", file.clone());
    serde_json::from_value(reply["left_out"].clone()).unwrap_or_default()
}

fn queue(name: &str, arguments: Value) -> Value {
    json!({ "name": name, "vhost": "shop", "durable": true, "auto_delete": false, "arguments": arguments })
}

fn binding(source: &str, queue: &str, arguments: Value) -> Value {
    json!({ "source": source, "vhost": "shop", "destination": queue, "destination_type": "queue",
        "routing_key": "eu.#", "arguments": arguments })
}

fn policy(name: &str, definition: Value) -> Value {
    json!({ "vhost": "shop", "name": name, "pattern": r"^(?!amq\.).*", "apply-to": "all", "priority": 0,
        "definition": definition })
}

/// With one entry of each kind, in the form of RabbitMQ 4.2.
fn shop() -> Value {
    json!({
        "rabbit_version": "4.2.5",
        "users": [
            { "name": "ann", "password_hash": SHA256, "hashing_algorithm": "rabbit_password_hashing_sha256",
                "tags": ["management"], "limits": { "max-channels": 9 } },
            { "name": "bob", "password_hash": SHA512, "hashing_algorithm": "rabbit_password_hashing_sha512",
                "tags": ["monitoring"], "limits": {} },
        ],
        "vhosts": [{ "name": "shop", "limits": [["max-queues", 50]], "metadata": { "description": "The shop",
            "tags": ["eu"], "default_queue_type": "quorum", "protected_from_deletion": true } }],
        "permissions": [{ "user": "ann", "vhost": "shop", "configure": "", "write": r"^[\w-.]+$", "read": ".*" }],
        "topic_permissions": [{ "user": "ann", "vhost": "shop", "exchange": "events", "write": "^eu", "read": "" }],
        "global_parameters": [{ "name": "cluster_name", "value": "town" }],
        "parameters": [
            { "vhost": "shop", "component": "vhost-limits", "name": "limits", "value": { "max-queues": 50 } },
            { "vhost": "shop", "component": "operator_policy", "name": "cap", "value": { "pattern": "",
                "apply-to": "queues", "priority": 0, "definition": { "max-length": 7 } } },
        ],
        "policies": [policy("ttl", json!({ "message-ttl": 60_000 }))],
        "exchanges": [{ "name": "events", "vhost": "shop", "type": "topic", "durable": true, "auto_delete": false,
            "internal": false, "arguments": {} }],
        "queues": [queue("orders", json!({ "x-queue-type": "quorum" }))],
        "bindings": [binding("events", "orders", json!({ "note": [1, "two"] }))],
    })
}

#[test]
fn imported_users_log_in_with_their_old_passwords() {
    on_each_broker(|broker| {
        import(&broker.api(), &shop());
        for user in ["ann", "bob"] {
            assert_eq!(broker.api().logged_in(user, "secret").get("whoami")["name"], user);
            assert_eq!(broker.api().logged_in(user, "Secret").send("GET", "whoami", "").status, 401);
        }
    });
}

#[test]
fn an_export_has_all_that_was_imported_after_a_crash_and_makes_another_broker_the_same() {
    on_each_broker(|broker| {
        let file = shop();
        assert_eq!(import(&broker.api(), &file), [""; 0]);
        broker.restart(Stop::Kill);
        let export = broker.api().get("definitions");
        for (list, entries) in file.as_object().unwrap().iter().filter(|(list, _)| *list != "vhosts") {
            for entry in entries.as_array().into_iter().flatten() {
                assert!(export[list].as_array().unwrap().contains(entry), "{entry} is not in {}", export[list]);
            }
        }
        assert_eq!(export["vhosts"][1]["metadata"], file["vhosts"][0]["metadata"]);

        let other = Broker::start(2, &[]);
        import(&other.api(), &export);
        assert_eq!(other.api().get("definitions"), export);
    });
}

#[test]
fn the_forms_of_older_versions_import() {
    on_each_broker(|broker| {
        let file = json!({
            "rabbit_version": "3.8.9",
            "users": [{ "name": "ann", "password_hash": SHA256, "hashing_algorithm": "rabbit_password_hashing_sha256",
                "tags": "management,policymaker", "limits": [] }],
            "vhosts": [{ "name": "shop" }, { "name": "3.13", "limits": [], "default_queue_type": "undefined" }],
            "global_parameters": [{ "name": "internal_cluster_id", "value": "rabbitmq-cluster-id-1" }],
            "queues": [
                queue("plain", json!([])),
                queue("untyped", json!({ "x-queue-type": "undefined", "x-queue-mode": "lazy" })),
                { "name": "typed", "vhost": "shop", "type": "quorum", "durable": true, "auto_delete": false,
                    "arguments": { "x-max-in-memory-length": 0 } },
            ],
        });
        let api = broker.api();
        assert_eq!(import(&api, &file), [""; 0]);
        assert_eq!(api.logged_in("ann", "secret").get("whoami")["tags"], json!(["management", "policymaker"]));
        let types = json!([{ "type": "classic" }, { "type": "quorum" }, { "type": "classic" }]);
        assert_eq!(api.get("queues/shop?columns=type"), types);
    });
}

#[test]
fn what_cannot_be_carried_over_is_named_and_the_rest_imported() {
    on_each_broker(|broker| {
        let file = json!({
            "vhosts": [{ "name": "shop" }],
            "parameters": [{ "vhost": "shop", "component": "shovel", "name": "dig",
                "value": { "src-uri": "amqp://ann:secret@old" } }],
            "policies": [
                policy("mirror", json!({ "ha-mode": "all", "max-length": 5 })),
                policy("split", json!({ "shards-per-node": 2 })),
            ],
            "exchanges": [{ "name": "dice", "vhost": "shop", "type": "x-random", "durable": true }],
            "queues": [queue("history", json!({ "x-queue-type": "rabbit_mqtt_qos0_queue" })), queue("orders", json!({}))],
            "bindings": [binding("dice", "orders", json!({})), binding("amq.topic", "history", json!({}))],
        });
        let left_out = import(&broker.api(), &file).join("\n");
        for name in ["shovel 'dig'", "key 'ha-mode'", "policy 'split'", "exchange 'dice'", "queue 'history'"] {
            assert!(left_out.contains(name), "{name} is not in:\n{left_out}");
        }
        assert!(!left_out.contains("secret"));
        let queues = broker.api().get("queues/shop?columns=name,effective_policy_definition");
        let effective = json!({ "max-length": 5, "queue-mode": "default" });
        assert_eq!(queues, json!([{ "name": "orders", "effective_policy_definition": effective }]));
    });
}

/// Imports these policies, the first with the highest priority, and a queue of each type. Returns the TTL that the
/// classic and the quorum queue have then, and again once an export of them has been imported elsewhere.
fn ttls_after_import(version: &str, is_operator: bool, policies: &[(&str, Value)]) -> [Option<u64>; 2] {
    let entries = policies.iter().zip(1..).map(|((apply_to, definition), number): (_, i64)| {
        let name = format!("p{number}");
        let policy = json!({ "vhost": "shop", "name": name, "pattern": "", "apply-to": apply_to, "priority": -number,
            "definition": definition });
        match is_operator {
            true => json!({ "vhost": "shop", "name": name, "component": "operator_policy", "value": policy }),
            false => policy,
        }
    });
    let queues = ["classic", "quorum"].map(|kind| queue(kind, json!({ "x-queue-type": kind })));
    let mut file = json!({ "rabbit_version": version, "vhosts": [{ "name": "shop" }], "queues": queues });
    file[if is_operator { "parameters" } else { "policies" }] = entries.collect();
    let [first, second] = [(); 2].map(|()| {
        let broker = Broker::start(1, &[]);
        import(&broker.api(), &file);
        file = broker.api().get("definitions");
        let policy_of = |queue| broker.api().get(&format!("queues/shop/{queue}"))["effective_policy_definition"].take();
        ["classic", "quorum"].map(|queue| policy_of(queue)["message-ttl"].as_u64())
    });
    assert_eq!(first, second);
    first
}

#[test]
fn a_policy_that_loses_all_its_keys_still_hides_those_of_lower_priority() {
    let ttl = ("queues", json!({ "message-ttl": 50 }));
    for is_operator in [false, true] {
        let mirror = ("all", json!({ "ha-mode": "all" }));
        assert_eq!(ttls_after_import("3.13.7", is_operator, &[mirror, ttl.clone()]), [None, Some(50)]);
    }
    let federate = ("all", json!({ "federation-upstream-set": "all" }));
    assert_eq!(ttls_after_import("4.2.5", false, &[federate, ttl]), [None, None]);
}

#[test]
fn an_imported_policy_skips_the_same_queues_as_in_rabbitmq() {
    let mirror = json!({ "ha-mode": "all", "message-ttl": 50 });
    for is_operator in [false, true] {
        assert_eq!(ttls_after_import("3.13.7", is_operator, &[("queues", mirror.clone())]), [Some(50), None]);
        assert_eq!(ttls_after_import("3.13.7", is_operator, &[("quorum_queues", mirror.clone())]), [None, None]);
    }
    let locate = [("all", json!({ "queue-leader-locator": "balanced", "message-ttl": 50 }))];
    assert_eq!(ttls_after_import("3.13.7", false, &locate), [None, Some(50)]);
    assert_eq!(ttls_after_import("4.2.5", false, &locate), [Some(50), Some(50)]);
    let extended = [("classic_queues", json!({ "dead-letter-strategy": "at-least-once", "message-ttl": 50 }))];
    assert_eq!(ttls_after_import("4.2.5", false, &extended), [None, None]);
}

#[test]
fn our_own_export_keeps_a_policy_with_an_extension_to_classic_queues() {
    let [broker, other] = [(); 2].map(|()| Broker::start(1, &[]));
    let definition = json!({ "dead-letter-strategy": "at-least-once" });
    let policy = json!({ "pattern": ".*", "apply-to": "classic_queues", "definition": definition });
    broker.api().put("policies/%2F/p", policy);
    assert_eq!(import(&other.api(), &broker.api().get("definitions")), [""; 0]);
    assert_eq!(other.api().get("policies/%2F/p")["definition"], definition);
}

#[test]
fn an_invalid_file_changes_nothing_and_its_bad_entry_is_named() {
    on_each_broker(|broker| {
        let api = broker.api();
        let long = "n".repeat(256);
        let before = api.get("definitions");
        for (list, entry) in [
            ("users", json!({ "name": "eve", "password_hash": "not base64!" })),
            ("permissions", json!({ "user": "nobody", "vhost": "shop", "configure": "", "write": "", "read": "" })),
            ("policies", policy("typo", json!({ "max-lenght": 5 }))),
            ("queues", queue(&long, json!({}))),
            ("queues", queue("negative", json!({ "x-max-length": -1 }))),
            ("bindings", binding("events", "missing", json!({}))),
            ("parameters", json!("no object")),
        ] {
            let mut file = shop();
            file[list].as_array_mut().unwrap().push(entry);
            let reply = api.send("POST", "definitions", file.to_string());
            let place = format!("entry {} of '{list}'", file[list].as_array().unwrap().len());
            assert!(reply.status == 400 && reply.text.contains(&place), "{place}: {reply:?}");
            assert_eq!(api.get("definitions"), before);
        }
    });
}

#[test]
fn a_file_as_an_editor_on_windows_saves_it_imports() {
    let broker = Broker::start(1, &[]);
    let text = format!("\u{feff}{:#}\n", shop()).replace('\n', "\r\n");
    assert_eq!(broker.api().send("POST", "definitions", text).status, 204);
    assert_eq!(broker.api().get("cluster-name")["name"], "town");
}

#[test]
fn the_file_of_one_vhost_imports_into_another() {
    on_each_broker(|broker| {
        let api = broker.api();
        import(&api, &shop());
        api.put("vhosts/copy", json!({}));
        api.call("POST", "definitions/copy", api.get("definitions/shop"));
        assert_eq!(api.get("definitions/copy"), api.get("definitions/shop"));
    });
}

#[test]
fn ten_thousand_queues_import_and_survive_a_crash() {
    let mut broker = Broker::start(2, &[]);
    let queues: Value = (0..10_000).map(|number| queue(&format!("q{number}"), json!({}))).collect();
    import(&broker.api(), &json!({ "vhosts": [{ "name": "shop" }], "queues": queues }));
    broker.restart(Stop::Kill);
    assert_eq!(broker.api().get("overview")["object_totals"]["queues"], 10_000);
}
