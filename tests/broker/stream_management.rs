//! Streams, their publishers and their consumers in the HTTP API, the metrics and `ctl`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use wire::amqp091::Properties;
use wire::client::stream::{BlockingClient, Login};
use wire::stream::{ClientCommand, Entry, List, OffsetSpecification, PublishWriter, Request, ServerCommand};

use crate::harness::methods::{consume, prefetch, with_arguments};
use crate::harness::{Api, ConfiguredServer, Stream, TIMEOUT, eventually, nodes, sleep_millis, table};

const LISTENER: &str = "stream.listeners.tcp.default = 127.0.0.1:0";
const EVENTS: &str = "queues/%2F/events";
/// An id that a double cannot hold.
const LARGE_ID: u64 = (1 << 53) + 1;

fn api_of(server: &ConfiguredServer) -> Api {
    Api::new(server.addresses("http")[0]).logged_in("guest", "guest")
}

fn declare_events(server: &ConfiguredServer) {
    let arguments = json!({ "x-queue-type": "stream", "x-max-age": "1h", "x-queue-leader-locator": "client-local" });
    api_of(server).put(EVENTS, json!({ "durable": true, "arguments": arguments }));
}

fn cluster() -> [ConfiguredServer; 3] {
    let mut servers = nodes::planned();
    servers.iter().for_each(|server| server.configure(LISTENER));
    nodes::start_all(&mut servers);
    servers
}

/// Runs a test with the empty stream `events`, on a single node and on a node of a cluster that does not lead the stream.
/// The second server is the leader.
fn alone_and_in_a_cluster(test: impl Fn(&ConfiguredServer, &ConfiguredServer)) {
    let alone = ConfiguredServer::running(LISTENER);
    declare_events(&alone);
    test(&alone, &alone);
    let [a, b, _c] = cluster();
    declare_events(&a);
    test(&b, &a);
}

/// Publishes the numbers, each as a chunk of its own.
fn publish(server: &ConfiguredServer, numbers: std::ops::Range<u32>) {
    let mut client = server.connect();
    for number in numbers {
        client.put("events", Properties::default(), &[number.to_string()]);
    }
}

fn connect(server: &ConfiguredServer) -> BlockingClient<Stream> {
    let mut client = BlockingClient::new(server.dial("rabbitmq-stream"), TIMEOUT);
    client.log_in(&Login::GUEST).unwrap();
    client
}

fn subscribe(client: &mut BlockingClient<Stream>, stream: &str, credit: u16, properties: &[(&str, &str)]) {
    let (offset, properties) = (OffsetSpecification::First, List::new(properties));
    client.call(Request::Subscribe { subscription_id: 7, stream, offset, credit, properties }).unwrap();
}

fn has(found: &Value, expected: &Value) -> bool {
    expected.as_object().unwrap().iter().all(|(name, value)| found.get(name) == Some(value))
}

#[track_caller]
fn assert_has(found: &Value, expected: Value) {
    assert!(has(found, &expected), "{found} lacks some of {expected}");
}

/// Waits until a list has exactly one row, with these fields.
#[track_caller]
fn await_only(api: &Api, list: &str, expected: Value) -> Value {
    let is_there = || matches!(&api.get(list).as_array().unwrap()[..], [only] if has(only, &expected));
    eventually(&format!("{list} has {expected}"), is_there);
    api.get(list)[0].take()
}

fn metrics(server: &ConfiguredServer, path: &str) -> Vec<String> {
    api_of(server).send("GET", path, "").text.lines().map(String::from).collect()
}

#[test]
fn a_stream_is_shown_with_its_offsets_and_retention_and_gives_up_no_messages() {
    alone_and_in_a_cluster(|server, leader| {
        let api = api_of(server);
        assert_has(&api.get(EVENTS), json!({ "messages": 0, "committed_offset": -1, "first_timestamp": null }));
        publish(server, 0..3);
        let row = api.get(EVENTS);
        let node = api_of(leader).get("overview")["node"].take();
        assert_has(&row, json!({ "type": "stream", "messages": 3, "messages_unacknowledged": 0, "leader": node }));
        assert_has(&row, json!({ "first_offset": 0, "committed_offset": 2, "next_offset": 3, "segments": 1 }));
        assert_has(&row["retention"], json!({ "max_age_ms": 3_600_000, "max_bytes": null }));
        assert_eq!(row["readers"][node.as_str().unwrap()], 0);
        assert_eq!((row.get("messages_ram"), row.get("delivery_limit")), (None, None));

        api.put("queues/%2F/orders", json!({ "durable": true }));
        let get = json!({ "count": 1, "ackmode": "ack_requeue_true", "encoding": "auto" }).to_string();
        for (method, path, body) in [
            ("POST", "get", get.as_str()),
            ("DELETE", "contents", ""),
            ("DELETE", "messages?state=all", ""),
            ("GET", "messages?state=delayed", ""),
            ("POST", "move", r#"{"destination": "orders"}"#),
            ("POST", "replay", ""),
        ] {
            let response = api.send(method, &format!("{EVENTS}/{path}"), body);
            assert_eq!(response.status, 400, "{path}");
            assert!(response.text.contains("is a stream"), "{path}: {}", response.text);
        }
        assert_eq!(api.send("GET", "queues/%2F/orders/messages?timestamp=1", "").status, 400);
        assert_eq!(api.send("GET", "stream/%2F/orders/tracking", "").status, 400);

        server.connect().put("orders", Properties::default(), &["moved"]);
        assert_eq!(api.call("POST", "queues/%2F/orders/move", json!({ "destination": "events" }))["moved"], 1);
        assert_eq!(api.get(&format!("{EVENTS}/messages?offset=3"))["messages"][0]["payload"], "moved");
    });
}

#[test]
fn a_stream_is_browsed_from_an_offset_or_a_time_by_those_who_may_read_it() {
    alone_and_in_a_cluster(|server, _| {
        let api = api_of(server);
        let browse = |query: &str| {
            let page = api.get(&format!("{EVENTS}/messages?{query}"));
            let offset_of = |message: &Value| {
                assert_eq!(message["payload"], message["offset"].to_string());
                message["offset"].as_u64().unwrap()
            };
            Vec::from_iter(page["messages"].as_array().unwrap().iter().map(offset_of))
        };
        assert!(browse("").is_empty());
        publish(server, 0..20);
        // The later messages must have a later time.
        sleep_millis(20);
        publish(server, 20..21);
        let time = api.get(EVENTS)["last_timestamp"].take();
        publish(server, 21..25);

        assert_eq!(browse(""), Vec::from_iter(0..20));
        assert_eq!(browse("offset=first&count=2"), [0, 1]);
        assert_eq!(browse("offset=22&count=1000"), [22, 23, 24]);
        assert_eq!(browse("offset=last"), [24]);
        assert_eq!(browse(&format!("timestamp={time}&count=2")), [20, 21]);
        for nothing in ["offset=25", "offset=18446744073709551615", "timestamp=99999999999999", "count=0"] {
            assert!(browse(nothing).is_empty(), "{nothing}");
        }
        let page = api.get(&format!("{EVENTS}/messages?offset=5"));
        assert_has(&page, json!({ "total": 25, "first_offset": 0, "next_offset": 25, "offset": 5 }));
        for wrong in ["offset=middle", "offset=-1", "offset=1&timestamp=1", "count=1001"] {
            assert_eq!(api.send("GET", &format!("{EVENTS}/messages?{wrong}"), "").status, 400, "{wrong}");
        }
        let ann = api.add_user("ann", "management");
        api.grant("ann", ".*", ".*", "^$");
        assert_eq!(ann.send("GET", &format!("{EVENTS}/messages"), "").status, 401);
        assert_has(&api.get(EVENTS), json!({ "messages": 25, "consumers": 0 }));
    });
}

#[test]
fn a_consumer_of_amqp_has_its_lag_in_the_lists_and_the_metrics() {
    alone_and_in_a_cluster(|server, leader| {
        publish(server, 0..10);
        let mut client = server.connect();
        client.call(prefetch(4));
        client.call(with_arguments(consume("events"), &table!("x-stream-offset": "first")));
        for api in [server, leader].map(api_of) {
            await_only(&api, "consumers", json!({ "offset": 3, "offset_lag": 6 }));
            assert_eq!(api.get(EVENTS)["consumer_details"][0]["offset_lag"], 6);
            assert_eq!(api.get("stream/consumers"), json!([]));
        }
        assert_eq!(server.ctl("-s list_consumers queue_name offset_lag").unwrap(), "events\t6\n");
        let labels = r#"{vhost="/",queue="events"}"#;
        for (path, line) in [
            ("/metrics", "rabbitmq_stream_consumer_max_offset_lag 6".into()),
            ("/metrics", "rabbitmq_stream_segments 1".into()),
            ("/metrics/per-object", format!("springhare_stream_next_offset{labels} 10")),
            ("/metrics/per-object", format!("rabbitmq_queue_messages{labels} 10")),
            (
                "/metrics/detailed?family=stream_consumer_metrics",
                format!("rabbitmq_detailed_stream_consumer_max_offset_lag{labels} 6"),
            ),
        ] {
            assert!(metrics(leader, path).contains(&line), "{path} lacks {line}");
        }
    });
}

#[test]
fn a_connection_of_the_stream_protocol_is_listed_with_its_publishers_and_consumers_and_is_closed() {
    alone_and_in_a_cluster(|server, leader| {
        let api = api_of(leader);
        let mut client = connect(server);
        client.call(Request::DeclarePublisher { publisher_id: 3, reference: "shop", stream: "events" }).unwrap();
        for id in [1, 2, LARGE_ID] {
            PublishWriter::new(client.output(), 3).add(
                client.output(),
                id,
                None,
                Entry::Message(b"\0\x53\x75\xa0\x01a"),
            );
            client.await_command("Publish", |it| matches!(it, ServerCommand::PublishConfirm { .. })).unwrap();
        }
        subscribe(&mut client, "events", 1, &[("purpose", "audit")]);
        client.send(ClientCommand::StoreOffset { reference: "audit", stream: "events", offset: LARGE_ID });
        client.flush().unwrap();

        let connection = await_only(&api, "stream/connections/%2F", json!({ "protocol": "stream", "channels": 0 }));
        let name = utf8_percent_encode(connection["name"].as_str().unwrap(), NON_ALPHANUMERIC);
        let path = format!("stream/connections/%2F/{name}");
        for list in ["stream/publishers", "stream/publishers/%2F/events", &format!("{path}/publishers")] {
            let counts =
                json!({ "publisher_id": 3, "reference": "shop", "published": 3, "confirmed": 3, "errored": 0 });
            assert_eq!(await_only(&api, list, counts)["connection_details"]["name"], connection["name"]);
        }
        for list in ["stream/consumers", "stream/consumers/%2F", &format!("{path}/consumers")] {
            let row = await_only(&api, list, json!({ "subscription_id": 7, "consumed": 1, "offset_lag": 2 }));
            assert_has(&row, json!({ "credits": 0, "offset": 0, "properties": { "purpose": "audit" } }));
        }
        await_only(&api, "consumers", json!({ "consumer_tag": "stream.subid-7", "offset_lag": 2 }));
        assert_eq!(api.get("channels"), json!([]));
        assert_has(&api.get("overview")["object_totals"], json!({ "connections": 1, "channels": 0, "consumers": 1 }));
        api.get("health/checks/protocol-listener/stream");
        for kind in ["publishers", "consumers"] {
            assert!(metrics(server, "/metrics").contains(&format!("rabbitmq_global_{kind}{{protocol=\"stream\"}} 1")));
        }
        let ann = api.add_user("ann", "management");
        assert_eq!(ann.get("stream/publishers"), json!([]));
        assert_eq!(ann.send("DELETE", &path, "").status, 401);

        let tracking = json!({ "offsets": { "audit": LARGE_ID }, "writers": { "shop": LARGE_ID } });
        eventually("the offset is stored", || api_of(server).get("stream/%2F/events/tracking") == tracking);
        let ctl = |line| server.ctl(line).unwrap();
        assert_eq!(ctl("-s list_stream_tracking events --writer"), format!("writer\tshop\t{LARGE_ID}\n"));
        assert_eq!(ctl("-s list_stream_connections user subscriptions"), "guest\t1\n");
        assert_eq!(ctl("-s list_stream_publishers"), "3\tevents\tshop\t3\t3\t0\n");
        assert_eq!(ctl("-s list_stream_consumers stream offset_lag"), "events\t2\n");
        api.grant("ann", ".*", "^$", "^$");
        assert_eq!(ann.send("DELETE", "stream/%2F/events/offsets/audit", "").status, 401);
        ctl("reset_offset --stream events --reference audit");
        assert_eq!(ctl("-s list_stream_tracking events --offset"), "offset\taudit\t0\n");
        assert!(server.ctl("reset_offset --stream events --reference other").unwrap_err().contains("no stored offset"));

        api.delete(&path);
        eventually("the connection is gone", || api.get("connections") == json!([]));
        assert!(client.call(Request::StreamStats { stream: "events" }).is_err());
    });
}

#[test]
fn a_super_stream_is_created_shows_its_groups_and_is_carried_over_by_definitions() {
    let server = ConfiguredServer::running(LISTENER);
    let (api, ctl) = (api_of(&server), |line| server.ctl(line).unwrap());
    ctl("add_super_stream invoices --binding-keys eu,us --max-age PT1H --max-length-bytes 2GB");
    assert_eq!(ctl("-s list_queues name type"), "invoices-eu\tstream\ninvoices-us\tstream\n");
    let retention = || api.get("queues/%2F/invoices-us")["retention"].take();
    assert_has(&retention(), json!({ "max_age_ms": 3_600_000, "max_bytes": 2_000_000_000 }));
    for wrong in [
        json!({}),
        json!({ "partitions": 0 }),
        json!({ "partitions": 1_000_000_000_000_u64 }),
        json!({ "partitions": 1, "binding-keys": "a" }),
        json!({ "partitions": 2, "arguments": { "max-age": "soon" } }),
    ] {
        assert_eq!(api.send("PUT", "stream/super-streams/%2F/other", wrong.to_string()).status, 400, "{wrong}");
    }
    assert!(server.ctl("add_super_stream invoices").is_err());
    assert_eq!(api.send("GET", "exchanges/%2F/other", "").status, 404);
    assert_eq!(api.get("queues").as_array().unwrap().len(), 2);

    let group = [("single-active-consumer", "true"), ("name", "billing"), ("super-stream", "invoices")];
    let mut members = [connect(&server), connect(&server)];
    members.iter_mut().for_each(|member| subscribe(member, "invoices-us", 1, &group));
    assert_eq!(ctl("-s list_stream_consumer_groups"), "invoices-us\tbilling\t1\t2\n");
    let listed = ctl("-s list_stream_group_consumers --stream invoices-us --reference billing subscription_id");
    assert_eq!(listed, "7\n7\n");

    api.put("policies/%2F/all", json!({ "pattern": "", "definition": { "stream-filter-size-bytes": 32 } }));
    ctl("set_stream_retention_policy invoices-us 10m");
    let policy = api.get("queues/%2F/invoices-us")["effective_policy_definition"].take();
    assert_eq!(policy, json!({ "max-age": "10m", "stream-filter-size-bytes": 32 }));
    assert_eq!(api.get("queues/%2F/invoices-eu")["policy"], "all");

    api.put("vhosts/logs", json!({ "default_queue_type": "stream" }));
    api.put("queues/logs/lines", json!({ "durable": true }));
    let other = ConfiguredServer::running(LISTENER);
    assert_eq!(api_of(&other).send("POST", "definitions", api.get("definitions").to_string()).status, 204);
    assert_eq!(api_of(&other).get("queues/logs/lines")["type"], "stream");
    for list in ["queues", "bindings", "policies", "vhosts"] {
        assert_eq!(api_of(&other).get("definitions")[list], api.get("definitions")[list]);
    }
    let partitions = connect(&other).call(Request::Partitions { super_stream: "invoices" }).unwrap();
    assert!(format!("{:?}", partitions.command()).contains(r#"["invoices-eu", "invoices-us"]"#));

    api.put("exchanges/%2F/plain", json!({ "type": "direct" }));
    api.call("POST", "bindings/%2F/e/plain/q/invoices-eu", json!({}));
    assert!(server.ctl("delete_super_stream plain").unwrap_err().contains("no super stream"));
    ctl("delete_super_stream invoices");
    assert_eq!(api.get("queues/%2F"), json!([]));
    assert_eq!(api.send("DELETE", "stream/super-streams/%2F/invoices", "").status, 404);
}

#[test]
fn policies_from_rabbitmq_3_reach_the_streams_that_they_reached_there() {
    let server = ConfiguredServer::running("");
    let api = api_of(&server);
    let policy =
        |name, rank, keys| json!({ "vhost": "/", "name": name, "pattern": "", "priority": rank, "definition": keys });
    let file = json!({
        "rabbit_version": "3.13.7",
        "policies": [
            policy("mirror", 2, json!({ "ha-mode": "all", "max-age": "1s" })),
            policy("spread", 1, json!({ "queue-leader-locator": "balanced", "max-length-bytes": 5000 })),
        ],
        "queues": [{ "vhost": "/", "name": "events", "arguments": { "x-queue-type": "stream" } }],
    });
    api.call("POST", "definitions", file);
    assert_has(&api.get(EVENTS)["retention"], json!({ "max_age_ms": null, "max_bytes": 5000 }));
}

#[test]
fn the_replicas_and_the_leader_of_a_stream_are_moved_with_ctl() {
    let [a, b, _c] = cluster();
    declare_events(&a);
    a.lead("orders");
    publish(&a, 0..3);
    let ctl = |line| b.ctl(line).unwrap();
    b.await_replicas("events", "abc");
    let status: Value = serde_json::from_str(&ctl("stream_status events --formatter json")).unwrap();
    assert_has(&status[0], json!({ "node": "a", "role": "writer", "offset": 2, "first_offset": 0 }));
    assert_has(&status[1], json!({ "node": "b", "role": "replica", "lag": 0 }));
    assert!(b.ctl("add_replica orders c").unwrap_err().contains("not a stream"));

    ctl("delete_replica events c");
    b.await_replicas("events", "ab");
    assert!(b.ctl("restart_stream events --preferred-leader-node c").is_err());
    ctl("restart_stream events");
    eventually("b leads", || b.queue("events")["leader"] == "b");
    ctl("add_replica events c");
    b.await_replicas("events", "abc");
    ctl("shrink a --streams");
    b.await_replicas("events", "bc");
    b.await_replicas("orders", "abc");
    ctl("grow a all --streams");
    b.await_replicas("events", "abc");
    assert_eq!(b.queue("events")["messages"], 3);
}
