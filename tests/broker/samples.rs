//! The past samples that the API serves for charts.

use serde_json::Value;

use crate::harness::{Api, Broker, eventually, nodes};

const RANGES: &str = "lengths_age=60&lengths_incr=1&msg_rates_age=60&msg_rates_incr=1&data_rates_age=60&data_rates_incr=1\
                      &node_stats_age=60&node_stats_incr=1";

/// The values of a figure's samples, the oldest first.
fn values(details: &Value) -> Vec<u64> {
    let samples = details["samples"].as_array().unwrap_or_else(|| panic!("no samples in {details}"));
    samples.iter().rev().map(|it| it["sample"].as_u64().unwrap()).collect()
}

/// The same, with each value only once for as long as it stays the same.
fn levels(details: &Value) -> Vec<u64> {
    let mut levels = values(details);
    levels.dedup();
    levels
}

fn details(api: &Api, path: &str, figure: &str) -> Value {
    api.get(&format!("{path}?{RANGES}")).pointer(&format!("{figure}_details")).cloned().unwrap_or_default()
}

#[test]
fn a_backlog_that_is_gone_stays_in_the_samples_until_they_are_reset() {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    let mut client = broker.connect();
    client.store("q", &["m"; 7]);
    let lengths = [("queues/%2F/q", "/messages"), ("vhosts/%2F", "/messages"), ("overview", "/queue_totals/messages")];
    let all_have_been = |expected: &[u64]| lengths.iter().all(|it| levels(&details(&api, it.0, it.1)) == expected);
    eventually("the backlog is sampled", || all_have_been(&[0, 7]));
    api.delete("queues/%2F/q/contents");
    eventually("the purge is sampled", || all_have_been(&[0, 7, 0]));
    assert_eq!(levels(&details(&api, "queues", "/0/messages_ready")), [0, 7, 0]);
    assert!(api.get("queues/%2F/q")["messages_details"].get("samples").is_none());

    api.delete("reset");
    assert!(all_have_been(&[0]));
}

#[test]
fn every_kind_of_object_has_samples_that_end_at_its_counters() {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    let mut client = broker.connect();
    client.store("q", &["m"; 30]);
    client.publish("", "q", "on the channel that stays open");
    client.await_depth("q", 31);
    for (path, figure) in [
        ("overview", "/message_stats/publish"),
        ("overview", "/message_stats/disk_writes"),
        ("overview", "/churn_rates/queue_created"),
        ("vhosts/%2F", "/message_stats/confirm"),
        ("vhosts/%2F", "/recv_oct"),
        ("queues/%2F/q", "/message_stats/publish"),
        ("exchanges/%2F/amq.default", "/message_stats/publish_in"),
        ("channels", "/0/message_stats/publish"),
        ("connections", "/0/send_oct"),
        ("nodes", "/0/io_write_bytes"),
    ] {
        let count = || api.get(path).pointer(figure).unwrap().as_u64().unwrap();
        eventually(&format!("{path} has sampled {figure}"), || values(&details(&api, path, figure))[60] == count());
        let details = details(&api, path, figure);
        let values = values(&details);
        assert!(values.is_sorted() && values[0] == 0 && values[60] > 0, "{path} {figure}: {values:?}");
        assert_eq!((details["avg_rate"].as_f64().unwrap() * 60.0).round() as u64, values[60]);
    }
    let overview = api.get(&format!("overview?{RANGES}"));
    let any_above_zero = |samples: &Value, field: &str| {
        samples.as_array().unwrap().iter().any(|it| it.pointer(field).unwrap().as_f64().is_some_and(|it| it > 0.0))
    };
    assert!(any_above_zero(&overview["shards"][0]["load_samples"], "/sample"));
    assert!(any_above_zero(&overview["latency"]["sync_ms"]["samples"], "/sample/p99"));
}

#[test]
fn a_range_with_too_many_steps_or_with_none_is_refused() {
    let broker = Broker::start(1, &[]);
    let status = |query| broker.api().send("GET", &format!("overview?{query}"), "").status;
    let refused =
        ["lengths_age=501&lengths_incr=1", "msg_rates_age=60&msg_rates_incr=0", "lengths_age=-1&lengths_incr=1"];
    assert_eq!(refused.map(status), [400; 3]);
    assert_eq!(status("lengths_age=4000000000&lengths_incr=4000000000"), 200);
}

#[test]
fn a_node_adds_up_the_samples_of_its_cluster() {
    let [a, b, c] = nodes::running();
    for (node, queue, count) in [(&a, "on-a", 2), (&b, "on-b", 3)] {
        node.lead(queue);
        node.connect().store(&format!("classic-{queue}"), &["m"]);
        node.connect().put(queue, Default::default(), &vec!["m"; count]);
    }
    let api = Api::new(c.addresses("http")[0]).logged_in("guest", "guest");
    for (path, figure, expected) in [
        ("overview", "/queue_totals/messages", 7),
        ("overview", "/message_stats/publish", 7),
        ("vhosts/%2F", "/messages", 7),
        ("exchanges/%2F/amq.default", "/message_stats/publish_in", 7),
        ("queues/%2F/on-b", "/messages", 3),
        ("queues", "/2/messages", 2),
    ] {
        eventually(&format!("{path} has sampled {figure}"), || values(&details(&api, path, figure))[60] == expected);
        assert_eq!(values(&details(&api, path, figure)).len(), 61);
    }
    eventually("another node's memory is sampled", || values(&details(&api, "nodes/a", "/mem_used"))[60] > 0);
}
