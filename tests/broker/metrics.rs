//! The metrics that RabbitMQ's dashboards and alert rules read.

use serde_json::json;
use wire::amqp091::Method::*;
use wire::amqp091::Properties;

use crate::harness::methods::*;
use crate::harness::{Api, Broker, eventually, nodes, on_each_broker, receives, table};

/// The metrics in the expressions of RabbitMQ's Overview dashboard and of its alert rules, without `rabbitmq_`.
const IN_OVERVIEW_AND_ALERTS: &str = "
    alarms_file_descriptor_limit alarms_free_disk_space_watermark alarms_memory_used_watermark build_info
    channel_messages_unroutable_dropped_total channel_messages_unroutable_returned_total channels channels_closed_total
    channels_opened_total connections connections_closed_total connections_opened_total disk_space_available_bytes
    disk_space_available_limit_bytes erlang_uptime_seconds global_consumers global_messages_acknowledged_total
    global_messages_confirmed_total global_messages_delivered_consume_auto_ack_total
    global_messages_delivered_consume_manual_ack_total global_messages_delivered_get_auto_ack_total
    global_messages_delivered_get_manual_ack_total global_messages_delivered_total global_messages_get_empty_total
    global_messages_received_confirm_total global_messages_received_total global_messages_redelivered_total
    global_messages_routed_total global_messages_unroutable_dropped_total global_messages_unroutable_returned_total
    global_publishers identity_info message_size_bytes_bucket message_size_bytes_count message_size_bytes_sum
    process_max_fds process_open_fds process_resident_memory_bytes queue_messages_ready queue_messages_unacked queues
    queues_created_total queues_declared_total queues_deleted_total resident_memory_limit_bytes";

/// The text of one scrape.
struct Scrape(String);

impl Scrape {
    #[track_caller]
    fn of(api: &Api, path: &str) -> Self {
        let response = api.send("GET", path, "");
        assert_eq!(response.status, 200, "{}", response.text);
        Self(response.text)
    }

    /// The value of a series, which is given as a name with all its labels.
    #[track_caller]
    fn value(&self, series: &str) -> f64 {
        let value = self.0.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{}", self.0)).parse().unwrap()
    }

    fn series(&self) -> Vec<&str> {
        self.0.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.series().iter().any(|series| series.split('{').next() == Some(name))
    }
}

#[test]
fn every_metric_of_the_overview_dashboard_and_the_alerts_is_there_once() {
    let broker = Broker::start(2, &[]);
    let mut client = broker.connect();
    client.store("q", &["m"]);
    for path in ["/metrics", "/metrics/per-object"] {
        let scrape = Scrape::of(&broker.api(), path);
        for name in IN_OVERVIEW_AND_ALERTS.split_whitespace() {
            assert!(scrape.has(&format!("rabbitmq_{name}")), "{path} lacks {name}");
        }
        let mut series = scrape.series();
        series.sort_unstable();
        assert_eq!(series.array_windows().find(|[one, other]| one == other), None);
    }
}

#[test]
fn deliveries_and_dead_letters_are_counted_by_the_type_of_their_queue() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.store("classic", &["m"; 2]);
        client.create("quorum", table!("x-queue-type": "quorum", "x-dead-letter-exchange": "amq.fanout"));
        client.put("quorum", persistent(), &["m"; 3]);
        client.settle_next("classic", ack);
        client.settle_next("quorum", discard);
        client.call(consume("quorum"));
        receives!(client, BasicDeliver { .. });
        receives!(client, BasicDeliver { .. });
        let scrape = Scrape::of(&broker.api(), "/metrics");
        let by_type = |name: &str| {
            ["classic", "quorum"].map(|kind| {
                let labels = format!(r#"protocol="amqp091",queue_type="rabbit_{kind}_queue""#);
                scrape.value(&format!("rabbitmq_global_messages_{name}_total{{{labels}}}"))
            })
        };
        assert_eq!(by_type("delivered"), [1.0, 3.0]);
        assert_eq!(by_type("delivered_consume_manual_ack"), [0.0, 2.0]);
        assert_eq!(by_type("acknowledged"), [1.0, 0.0]);
        let labels = r#"queue_type="rabbit_quorum_queue",dead_letter_strategy="at_most_once""#;
        assert_eq!(scrape.value(&format!("rabbitmq_global_messages_dead_lettered_rejected_total{{{labels}}}")), 1.0);
    });
}

#[test]
fn the_counts_of_publishes_outlive_their_channel_and_their_vhost() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.put("vhosts/gone", json!({}));
        let mut client = broker.connect_as("guest", "gone").unwrap();
        client.publish("", "nowhere", [0; 100]);
        client.store("q", &[vec![0; 101], vec![0; 2000]]);
        client.close();
        api.delete("vhosts/gone");
        let scrape = Scrape::of(&api, "/metrics");
        let of_amqp = |name: &str| scrape.value(&format!(r#"rabbitmq_{name}{{protocol="amqp091"}}"#));
        assert_eq!(
            ["received", "received_confirm"].map(|it| of_amqp(&format!("global_messages_{it}_total"))),
            [3.0, 2.0]
        );
        assert_eq!(scrape.value("rabbitmq_channel_messages_unroutable_dropped_total"), 1.0);
        let up_to =
            |bound| scrape.value(&format!(r#"rabbitmq_message_size_bytes_bucket{{protocol="amqp091",le="{bound}"}}"#));
        assert_eq!(["100.0", "1000.0", "1e+06", "5e+07", "+Inf"].map(up_to), [1.0, 2.0, 3.0, 3.0, 3.0]);
        assert_eq!(of_amqp("message_size_bytes_sum"), 2201.0);
    });
}

#[test]
fn the_detailed_metrics_are_those_of_the_given_families_and_vhosts() {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    api.put("vhosts/other", json!({}));
    api.put("queues/other/idle", json!({}));
    let mut client = broker.connect();
    client.create("q", table!());
    client.put("q", Properties { timestamp: Some(1_700_000_000), ..persistent() }, &["m"; 2]);
    let detailed = |query| Scrape::of(&api, &format!("/metrics/detailed?{query}"));

    assert_eq!(detailed("family=unknown").series().len(), 2, "only the identity is left");
    let coarse = detailed("family=queue_coarse_metrics&vhost=%2F");
    assert_eq!(coarse.value(r#"rabbitmq_detailed_queue_messages{vhost="/",queue="q"}"#), 2.0);
    let info =
        r#"rabbitmq_detailed_queue_info{vhost="/",queue="q",queue_type="rabbit_classic_queue",membership="leader"}"#;
    assert_eq!(coarse.value(info), 1.0);
    assert!(coarse.0.contains(r#"rabbitmq_endpoint="detailed""#));
    assert!(!coarse.0.contains("idle") && !coarse.has("rabbitmq_detailed_queue_consumers"));

    let several =
        detailed("family=queue_metrics&family=queue_consumer_count&family=vhost_status&vhost=%2F&vhost=other");
    assert_eq!(several.0.matches("rabbitmq_detailed_queue_consumers{").count(), 2);
    assert_eq!(several.value(r#"rabbitmq_detailed_queue_head_message_timestamp{vhost="/",queue="q"}"#), 1.7e9);
    assert_eq!(several.value(r#"rabbitmq_cluster_vhost_status{vhost="other"}"#), 1.0);

    let stranger = Api::new(broker.http_address());
    assert_eq!(stranger.send("GET", "/metrics/detailed?family=queue_metrics", "").status, 401);
    let memory = Scrape::of(&stranger, "/metrics/memory-breakdown");
    assert!(memory.value("rabbitmq_memory_classic_queue_erlang_process_bytes") > 0.0);
}

#[test]
fn each_replica_reports_its_raft_log() {
    let servers = nodes::running::<3>();
    servers[0].lead("q");
    let scrape = |node: usize, path: &str| {
        Scrape::of(&Api::new(servers[node].addresses("http")[0]).logged_in("guest", "guest"), path)
    };
    let of_queue = |node, name: &str| {
        scrape(node, "/metrics/per-object").value(&format!(r#"rabbitmq_raft_{name}{{vhost="/",queue="q"}}"#))
    };
    let before = of_queue(0, "commit_index");
    servers[0].connect().put("q", persistent(), &["m"; 5]);
    assert!(of_queue(0, "commit_index") > before && of_queue(0, "term") >= 1.0);
    eventually("a follower has written the entries", || {
        of_queue(1, "last_written_index") == of_queue(0, "commit_index")
    });
    eventually("the leader's snapshot covers them", || of_queue(0, "snapshot_index") == of_queue(0, "last_applied"));
    assert_eq!(of_queue(1, "commit_latency_seconds"), 0.0);
    let summed = scrape(0, "/metrics");
    assert_eq!(summed.value(r#"rabbitmq_raft_commit_index{ra_system="quorum_queues"}"#), of_queue(0, "commit_index"));
    let detailed = scrape(1, "/metrics/detailed?family=ra_metrics&family=queue_metrics");
    assert!(detailed.has("rabbitmq_detailed_raft_term") && detailed.0.contains(r#"membership="follower"} 1"#));
}
