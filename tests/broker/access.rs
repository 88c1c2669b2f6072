//! Users, vhosts, permissions and limits, as AMQP clients meet them.

use serde_json::json;
use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{ArrayBuf, TableBuf, Value};

use crate::harness::methods::*;
use crate::harness::{eventually, on_each_broker, receives, with_each_stop};

#[test]
fn a_revocation_stops_a_publisher_that_is_already_under_way() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.add_user("ann", "");
        let mut ann = broker.connect_as("ann", "/").unwrap();
        ann.call(declare("q"));
        ann.fill("q", 3);
        api.grant("ann", ".*", "^other$", ".*");
        ann.publish("", "q", "too late");
        let (code, text) = ann.await_channel_close();
        assert!(code == 403 && text.contains("write access to exchange 'amq.default'"), "{text}");
        assert_eq!(ann.depth("q"), 3);
    });
}

#[test]
fn a_revocation_ends_a_consumer_and_requeues_what_it_held() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.add_user("ann", "");
        let mut ann = broker.connect_as("ann", "/").unwrap();
        ann.call(declare("q"));
        ann.fill("q", 1);
        ann.call(consume("q"));
        receives!(ann, BasicDeliver { .. });
        api.grant("ann", ".*", ".*", "^(?!q$)");
        assert_eq!(ann.await_channel_close().0, 403);
        assert_eq!(broker.connect().drain("q"), ["0"]);
    });
}

#[test]
fn topic_permissions_cover_bindings_routing_keys_and_copies() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.add_user("ann", "");
        api.put(
            "topic-permissions/%2F/ann",
            json!({ "exchange": "amq.topic", "write": "^{username}\\.", "read": "^ann" }),
        );
        let mut ann = broker.connect_as("ann", "/").unwrap();
        ann.call(declare("q"));
        assert_eq!(ann.refusal(bind("q", "amq.topic", "#")), 403);
        ann.call(bind("q", "amq.topic", "ann.#"));
        ann.publish("amq.topic", "ann.news", "mine");
        ann.publish("amq.topic", "bob.news", "not mine");
        assert!(ann.await_channel_close().1.contains("topic 'bob.news'"));
        let copies = ArrayBuf::from_iter([Value::text("bob.news")]);
        ann.publish_with(
            "amq.topic",
            "ann.news",
            with_headers(&TableBuf::from_iter([("BCC", Value::Array(copies.as_array()))])),
            "",
        );
        assert_eq!(ann.await_channel_close().0, 403);
        assert_eq!(ann.drain("q"), ["mine"]);
    });
}

#[test]
fn a_topic_permission_on_the_default_exchange_can_be_cleared_alone() {
    on_each_broker(|broker| {
        let api = broker.api();
        let path = "topic-permissions/%2F/guest";
        for exchange in ["", "amq.topic"] {
            api.put(path, json!({ "exchange": exchange, "write": "", "read": "" }));
        }
        api.delete(&format!("{path}/amq.default"));
        assert_eq!(api.get(&format!("{path}?columns=exchange")), json!([{ "exchange": "amq.topic" }]));
    });
}

#[test]
fn deleting_users_in_bulk_takes_their_names_as_they_are() {
    on_each_broker(|broker| {
        let api = broker.api();
        for name in ["ann", "ann%20"] {
            _ = api.add_user(name, "");
        }
        api.call("POST", "users/bulk-delete", json!({ "users": ["ann "] }));
        assert_eq!(api.get("users?columns=name"), json!([{ "name": "ann" }, { "name": "guest" }]));
    });
}

#[test]
fn dead_lettering_needs_the_right_to_write_to_its_exchange() {
    on_each_broker(|broker| {
        broker.api().add_user("ann", "");
        broker.api().grant("ann", ".*", "^own$", ".*");
        let mut ann = broker.connect_as("ann", "/").unwrap();
        let leading_to = |exchange| TableBuf::from_iter([("x-dead-letter-exchange", Value::text(exchange))]);
        assert_eq!(ann.refusal(declare_with("q", &leading_to("amq.direct"))), 403);
        ann.call(declare_with("q", &leading_to("own")));
    });
}

#[test]
fn only_an_impersonator_may_claim_another_user_id() {
    on_each_broker(|broker| {
        let as_bob = Properties { user_id: Some(b"bob"), ..Properties::default() };
        broker.api().add_user("ann", "impersonator");
        let mut ann = broker.connect_as("ann", "/").unwrap();
        let mut guest = broker.connect();
        ann.call(declare("q"));
        assert!(ann.offer("q", as_bob, "signed"));
        guest.publish_with("", "q", as_bob, "forged");
        assert_eq!(guest.await_channel_close().0, 406);
    });
}

#[test]
fn limits_count_over_all_shards_and_free_up_again() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.add_user("ann", "");
        api.put("vhost-limits/%2F/max-connections", json!({ "value": 2 }));
        api.put("vhost-limits/%2F/max-queues", json!({ "value": 1 }));
        api.put("user-limits/ann/max-channels", json!({ "value": 2 }));
        let [mut first, second] = [(); 2].map(|()| broker.connect_as("ann", "/").unwrap());
        assert!(broker.connect_as("ann", "/").err().unwrap().contains("connection limit (2) is reached"));
        first.call(declare("one"));
        first.call(declare("one"));
        assert_eq!(first.refusal(declare("two")), 406);
        first.on(2).send(ChannelOpen {});
        receives!(first, ConnectionClose { reply_code: 530, .. });
        drop(second);
        eventually("both places are free", || {
            [(); 2].map(|()| broker.connect_as("ann", "/")).iter().all(Result::is_ok)
        });
    });
}

#[test]
fn a_vhost_gives_its_default_type_to_the_queues_that_can_have_it() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.put("vhosts/shop", json!({ "default_queue_type": "quorum" }));
        let mut client = broker.connect_as("guest", "shop").unwrap();
        for it in [durable(declare("lasting")), durable(declare("lasting")), exclusive(declare("own"))] {
            client.call(it);
        }
        assert_eq!(api.get("queues/shop?columns=type"), json!([{ "type": "quorum" }, { "type": "classic" }]));
    });
}

#[test]
fn users_vhosts_permissions_and_policies_survive_and_deleted_ones_stay_gone() {
    with_each_stop(&[], |broker, stop| {
        let api = broker.api();
        let ann = api.add_user("ann", "monitoring");
        ann.get("whoami");
        api.add_user("ann", "administrator");
        for path in ["vhosts/kept", "vhosts/gone"] {
            ann.put(path, json!({ "description": "d", "tags": ["t"] }));
        }
        ann.put("policies/kept/p", json!({ "pattern": "^q", "definition": { "max-length": 1 } }));
        ann.put("topic-permissions/kept/ann", json!({ "exchange": "amq.topic", "write": "a", "read": "b" }));
        ann.put("vhost-limits/kept/max-queues", json!({ "value": 7 }));
        ann.put("cluster-name", json!({ "name": "blue" }));
        broker.connect_as("ann", "gone").unwrap().store("q", &["lost with its vhost"]);
        for path in ["vhosts/gone", "users/guest"] {
            ann.delete(path);
        }
        ann.put("vhosts/gone", json!({}));
        let before = ann.get("definitions");

        broker.restart(stop);
        let ann = broker.api().logged_in("ann", "ann");
        assert_eq!(ann.get("definitions"), before);
        assert_eq!(ann.get("queues"), json!([]));
        assert!(broker.connect_as("guest", "/").is_err());
    });
}

#[test]
fn no_password_reaches_the_log() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.put("users/ann", json!({ "password": "right-secret", "tags": "" }));
        assert_eq!(api.logged_in("ann", "wrong-secret").send("GET", "whoami", "").status, 401);
        let mut client = broker.dial();
        client.start();
        client.send_start_ok("PLAIN", b"\0ann\0wrong-secret");
        receives!(client, ConnectionClose { reply_code: 403, .. });
        eventually("both refusals are logged", || broker.log().matches("login refused").count() == 2);
        assert!(broker.log().contains("/api/users/ann") && !broker.log().contains("secret"), "{}", broker.log());
    });
}
