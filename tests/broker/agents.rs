//! The routes and fields that monitoring agents and provisioning tools read.

use serde_json::{Value, json};
use wire::amqp091::Method::*;
use wire::amqp091::Properties;

use crate::harness::methods::*;
use crate::harness::{Api, Broker, Stop, eventually, nodes, on_each_broker, receives, table};

/// Asserts that the object has each of the fields, with a value that Go decodes into the type named before it. A field
/// whose name ends in `+` is an `int64` that has `*_details` with a rate.
#[track_caller]
fn assert_go_types(object: &Value, fields: &[(&str, &str)]) {
    for (go_type, name) in
        fields.iter().flat_map(|(go_type, names)| names.split_whitespace().map(move |it| (*go_type, it)))
    {
        let value = &object[name.trim_end_matches('+')];
        let fits = match go_type {
            "int64" => value.is_i64(),
            "float64" => value.is_number(),
            "bool" => value.is_boolean(),
            "string" => value.is_string(),
            other => panic!("no such type as {other}"),
        };
        assert!(fits, "{name} is no {go_type} in {object}");
        if let Some(name) = name.strip_suffix('+') {
            assert!(object[format!("{name}_details")]["rate"].is_number(), "{name} has no rate in {object}");
        }
    }
}

fn stamped(seconds: u64) -> Properties<'static> {
    Properties { timestamp: Some(seconds), ..persistent() }
}

#[test]
fn telegraf_finds_each_field_that_it_decodes() {
    let broker = Broker::start(2, &[]);
    let api = broker.api().add_user("telegraf", "monitoring");
    let mut client = broker.connect();
    client.create("q", table!());
    client.put("q", stamped(1), &["m"]);
    let delivery_stats = ("int64", "ack+ deliver+ deliver_get+ publish+ redeliver+");
    let lengths = ("int64", "messages messages_ready messages_unacknowledged");

    let overview = api.get("overview");
    assert_go_types(&overview["message_stats"], &[delivery_stats, ("int64", "return_unroutable+")]);
    assert_go_types(&overview["object_totals"], &[("int64", "channels connections consumers exchanges queues")]);
    assert_go_types(&overview["queue_totals"], &[lengths]);
    assert_go_types(&overview["listeners"][0], &[("string", "protocol")]);

    let node = &api.get("nodes")[0];
    let counts = "disk_free disk_free_limit fd_total fd_used mem_limit mem_used proc_total proc_used run_queue \
                  sockets_total sockets_used uptime mnesia_disk_tx_count+ mnesia_ram_tx_count+ gc_num+ \
                  gc_bytes_reclaimed+ io_read_bytes+ io_write_bytes+";
    let times = ("float64", "io_read_avg_time+ io_write_avg_time+");
    assert_go_types(
        node,
        &[("string", "name"), ("bool", "disk_free_alarm mem_alarm running"), ("int64", counts), times],
    );
    assert!(node["io_write_bytes"].as_u64() > Some(0) && node["io_write_avg_time"].as_f64() > Some(0.0));

    let memory = &api.get(&format!("nodes/{}/memory", node["name"].as_str().unwrap()))["memory"];
    let uses = "connection_readers connection_writers connection_channels connection_other queue_procs queue_slave_procs \
                plugins other_proc metrics mgmt_db mnesia other_ets binary msg_index code atom other_system \
                allocated_unused reserved_unallocated";
    assert_go_types(memory, &[("int64", uses)]);
    assert_go_types(&memory["total"], &[("float64", "rss allocated erlang")]);

    eventually("the queue is idle", || api.get("queues")[0].get("idle_since").is_some());
    let queue = &api.get("queues")[0];
    let sizes = "message_bytes message_bytes_ready message_bytes_unacknowledged message_bytes_ram \
                 message_bytes_persistent memory consumers head_message_timestamp";
    let names = ("string", "name node vhost type idle_since");
    let flags = ("bool", "durable auto_delete");
    assert_go_types(queue, &[lengths, ("int64", sizes), ("float64", "consumer_utilisation"), names, flags]);
    assert_go_types(&queue["message_stats"], &[delivery_stats]);

    let exchange = &api.get("exchanges")[0];
    assert_go_types(exchange, &[("string", "name type vhost"), ("bool", "internal durable auto_delete")]);
    assert_go_types(&exchange["message_stats"], &[("int64", "publish_in+ publish_out+")]);
    assert_eq!(api.get("federation-links"), json!([]));
}

#[test]
fn the_uses_of_memory_add_up_and_follow_the_messages() {
    let broker = Broker::start(1, &[]);
    let api = broker.api();
    let mut client = broker.connect();
    client.create("q", table!());
    client.put("q", Properties::default(), &vec![vec![0; 100_000]; 10]);
    let node = api.get("overview")["node"].as_str().unwrap().to_owned();
    let memory = &api.get(&format!("nodes/{node}?memory=true"))["memory"];
    assert!((1_000_000..1_100_000).contains(&memory["binary"].as_u64().unwrap()), "{memory}");
    assert_eq!(memory.as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>(), memory["total"]["rss"]);
    assert_eq!(api.get(&format!("nodes/{node}/memory/relative"))["memory"]["queue_procs"], 1);
    assert_eq!(api.send("GET", "nodes/other/memory", "").status, 404);
}

#[test]
fn the_timestamp_of_the_first_message_is_found_in_memory_and_on_disk() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!());
        let figure = |broker: &Broker, name: &str| broker.api().get("queues")[0][name].clone();
        assert_eq!(figure(broker, "head_message_timestamp"), Value::Null);
        for seconds in [100, 200, 300] {
            client.put("q", stamped(seconds), &["m"]);
        }
        client.settle_next("q", ack);
        client.settle_next("q", nack);
        client.close();
        assert_eq!([figure(broker, "head_message_timestamp"), figure(broker, "messages_ram")], [200, 2]);
        broker.restart(Stop::Clean);
        eventually("the message is read", || figure(broker, "head_message_timestamp") == 200);
        assert_eq!([figure(broker, "messages"), figure(broker, "messages_ram")], [2, 0]);
    });
}

#[test]
fn the_capacity_of_consumers_falls_while_messages_wait_for_them() {
    let broker = Broker::start(2, &[]);
    let capacity = || broker.api().get("queues/%2F/q")["consumer_capacity"].as_f64().unwrap();
    let [mut publisher, mut consumer] = [broker.connect(), broker.connect()];
    publisher.create("q", table!());
    assert_eq!(capacity(), 0.0);
    consumer.call(prefetch(1));
    consumer.call(consume("q"));
    publisher.put("q", persistent(), &["taken"]);
    receives!(consumer, BasicDeliver { .. });
    assert_eq!(capacity(), 1.0);
    publisher.put("q", persistent(), &["waits"]);
    eventually("the capacity falls", || capacity() < 0.9);
    consumer.send(ack(1));
    receives!(consumer, BasicDeliver { .. });
    let lowest = capacity();
    eventually("the capacity rises", || capacity() > lowest);
}

#[test]
fn a_transient_queue_shows_as_the_use_of_a_deprecated_feature() {
    let broker = Broker::start(1, &[]);
    let used = || broker.api().get("deprecated-features/used?columns=name");
    assert_eq!(used(), json!([]));
    broker.api().put("queues/%2F/q", json!({ "durable": false }));
    assert_eq!(used(), json!([{ "name": "transient_nonexcl_queues" }]));
}

#[test]
fn any_node_answers_for_the_others_and_tells_when_they_are_down() {
    let [mut a, mut b, c] = nodes::running();
    a.lead("orders");
    a.await_replicas("orders", "abc");
    let api = Api::new(c.addresses("http")[0]).logged_in("guest", "guest");
    let status = |method, path: &str| api.send(method, path, "").status;
    let leaders = "health/checks/quorum-queues-without-elected-leaders";
    assert!(api.get("nodes/a/memory")["memory"]["quorum_queue_procs"].as_u64() > Some(0));
    assert_eq!([status("GET", "healthchecks/node/a"), status("GET", &format!("{leaders}/all-vhosts/"))], [200; 2]);
    assert_eq!([status("POST", "vhosts/%2F/start/a"), status("DELETE", "reset/a")], [204; 2]);
    let replicas = api.get("queues/quorum/%2F/orders/status");
    assert_eq!([&replicas[0]["Node Name"], &replicas[0]["Raft State"]], ["a", "leader"]);
    assert!(replicas[1]["Last Written"].as_u64() > Some(0), "{replicas}");

    a.kill();
    b.kill();
    eventually("the queue has no leader", || status("GET", &format!("{leaders}/vhost/%2F/pattern/^ord")) == 503);
    assert_eq!(api.send("GET", &format!("{leaders}/all-vhosts"), "").json()["queues"][0]["name"], "orders");
    assert_eq!(status("GET", &format!("{leaders}/all-vhosts/pattern/other")), 200);
    assert_eq!(["a", "z"].map(|node| status("GET", &format!("healthchecks/node/{node}"))), [503, 404]);
    assert_eq!(api.get("nodes/a/memory"), json!({ "memory": "not_available" }));
}
