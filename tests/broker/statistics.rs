//! The figures in the API and in the metrics.

use serde_json::json;
use wire::amqp091::Method::*;
use wire::value::{TableBuf, Value};

use crate::harness::methods::*;
use crate::harness::{Api, eventually, on_each_broker, on_each_broker_with, receives};

#[track_caller]
fn metric(api: &Api, page: &str, name: &str) -> f64 {
    let text = api.send("GET", page, "").text;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in:\n{text}")).parse().unwrap()
}

#[test]
fn counts_are_current_at_every_level_and_outlive_their_connection() {
    on_each_broker(|broker| {
        let api = broker.api();
        let mut client = broker.connect();
        client.store("q", &["a", "b", "c"]);
        client.publish("", "nowhere", "dropped");
        client.settle_next("q", ack);
        client.settle_next("q", nack);
        client.call(prefetch(1));
        client.call(consume("q"));
        receives!(client, BasicDeliver { .. });
        let counts = |path: &str, names: &[&str]| {
            Vec::from_iter(names.iter().map(|it| api.get(path).pointer(it).unwrap().as_u64().unwrap()))
        };
        let stats = ["publish", "get", "deliver", "redeliver", "ack"].map(|name| format!("/message_stats/{name}"));
        let stats = stats.each_ref().map(String::as_str);
        assert_eq!(counts("queues/%2F/q", &stats), [3, 2, 1, 1, 1]);
        assert_eq!(
            counts("queues/%2F/q", &["/messages_ready", "/messages_unacknowledged", "/messages_persistent"]),
            [1, 1, 2]
        );
        assert_eq!(
            counts("exchanges/%2F/amq.default", &["/message_stats/publish_in", "/message_stats/publish_out"]),
            [4, 3]
        );
        assert_eq!(
            counts("channels", &["/0/messages_unacknowledged", "/0/prefetch_count", "/0/message_stats/ack"]),
            [1, 1, 1]
        );
        client.close();
        assert_eq!(counts("overview", &stats), [4, 2, 1, 1, 1]);
        assert_eq!(
            counts("vhosts/%2F", &["/message_stats/confirm", "/message_stats/drop_unroutable", "/messages"]),
            [3, 1, 2]
        );
        assert_eq!(counts("overview", &["/object_totals/connections", "/churn_rates/connection_closed"]), [0, 1]);
    });
}

#[test]
fn a_rate_rises_with_traffic_and_falls_back_to_zero() {
    on_each_broker(|broker| {
        let rate = || broker.api().get("queues")[0]["message_stats"]["publish_details"]["rate"].as_f64().unwrap();
        let mut client = broker.connect();
        client.store("q", &["m"; 100]);
        assert!(rate() > 0.0);
        eventually("the rate is zero", || rate() == 0.0);
    });
}

#[test]
fn only_one_of_two_single_active_consumers_is_listed_as_active() {
    on_each_broker(|broker| {
        let mut clients = [broker.connect(), broker.connect()];
        clients[0].create("q", TableBuf::from_iter([("x-single-active-consumer", Value::Bool(true))]));
        for client in clients.iter_mut() {
            _ = client.call(consume("q"));
        }
        let statuses = broker.api().get("consumers?columns=activity_status&sort=activity_status");
        assert_eq!(statuses, json!([{ "activity_status": "single_active" }, { "activity_status": "waiting" }]));
    });
}

#[test]
fn metrics_come_summed_and_per_object_and_a_name_stays_a_label() {
    on_each_broker(|broker| {
        let scraper = Api::new(broker.http_address());
        let mut client = broker.connect();
        client.store("a\"} 9 \\", &["m"; 2]);
        client.store("b", &["m"; 4]);
        client.get("b");
        assert_eq!(metric(&scraper, "/metrics", "rabbitmq_queue_messages_ready"), 5.0);
        assert_eq!(metric(&scraper, "/metrics", "rabbitmq_global_messages_received_total{protocol=\"amqp091\"}"), 6.0);
        let of_queue = r#"rabbitmq_queue_messages_ready{vhost="/",queue="a\"} 9 \\"}"#;
        assert_eq!(metric(&broker.api(), "/metrics/per-object", of_queue), 2.0);
        assert_eq!(metric(&scraper, "/metrics", "springhare_time_in_queue_seconds_bucket{le=\"+Inf\"}"), 1.0);
        assert!(metric(&scraper, "/metrics", "springhare_sync_seconds_count") >= 2.0);
        assert!(metric(&scraper, "/metrics", "springhare_shard_cpu_seconds_total{shard=\"0\"}") > 0.0);
    });
}

#[test]
fn an_alarm_fails_the_health_check_and_shows_in_the_metrics() {
    on_each_broker_with(&["--disk-free-limit", "1000PiB"], |broker| {
        let api = broker.api();
        let response = api.send("GET", "health/checks/alarms", "");
        assert_eq!((response.status, &response.json()["alarms"][0]["resource"]), (503, &json!("disk")));
        assert_eq!(metric(&api, "/metrics", "rabbitmq_alarms_free_disk_space_watermark"), 1.0);
    });
}

#[test]
fn the_firehose_can_be_turned_on_and_off_under_an_open_connection() {
    on_each_broker(|broker| {
        let api = broker.api();
        let mut client = broker.connect();
        for queue in ["tap", "q"] {
            client.call(declare(queue));
        }
        client.call(bind("tap", "amq.rabbitmq.trace", "publish.#"));
        for (body, tracing) in [("before", false), ("traced", true), ("after", false)] {
            api.put("vhosts/%2F", json!({ "tracing": tracing }));
            client.put("q", persistent(), &[body]);
        }
        assert_eq!(client.drain("tap"), ["traced"]);
    });
}
