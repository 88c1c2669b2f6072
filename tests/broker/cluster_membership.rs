//! How nodes come to be a cluster, whom they refuse, and what an operator does with them.

use crate::harness::methods::*;
use crate::harness::{ConfiguredServer, assert_same, eventually, nodes, numbered, receives, table};

#[test]
fn a_single_node_grows_into_a_cluster_with_all_that_it_has() {
    let mut servers = nodes::planned::<3>();
    let bodies = numbered(100, 1000);
    let as_member = servers[2].read("rabbitmq.conf");
    servers[2].write("rabbitmq.conf", "");
    servers[2].start();
    servers[2].lead("quorum");
    servers[2].connect().put("quorum", persistent(), &bodies);
    servers[2].connect().store("classic", &bodies);

    servers[2].write("rabbitmq.conf", as_member);
    nodes::start_all(&mut servers);
    let [a, _b, mut c] = servers;
    assert_same(&a.connect().drain("classic"), &bodies);
    a.await_replicas("quorum", "abc");
    c.write("rabbitmq.conf", "");
    assert!(c.refusal().contains("cluster"));
    assert_same(&a.connect().drain("quorum"), &bodies);
}

#[test]
fn the_replicas_of_a_forgotten_node_move_to_one_that_has_joined_later() {
    let mut servers = nodes::planned::<4>();
    nodes::start_all(&mut servers[..3]);
    let [a, mut b, _c, mut d] = servers;
    b.lead("orders");
    b.connect().put("orders", persistent(), &["kept"]);
    d.start();

    b.kill();
    a.ctl("forget_cluster_node b").unwrap();
    a.await_replicas("orders", "acd");
    assert_eq!(a.api("guest:guest", "nodes").as_array().unwrap().len(), 3);
    assert_eq!(d.connect().drain("orders"), ["kept"]);
    b.spawn();
    assert!(!b.await_ready());
    b.await_log("removed");
}

#[test]
fn a_running_node_is_removed_only_when_nothing_would_be_lost_and_then_stops() {
    let [a, b, mut c] = nodes::running();
    b.connect().store("classic", &["kept"]);
    assert!(a.ctl("forget_cluster_node b").unwrap_err().contains("durable classic queues"));
    a.connect().call(delete("classic"));
    c.kill();
    a.await_running(2);
    assert!(a.ctl("forget_cluster_node b").unwrap_err().contains("'c' is down"));
    c.start();
    a.await_running(3);
    a.ctl("forget_cluster_node b").unwrap();
    eventually("b stops", || b.ctl("ping").is_err() && b.read("stderr").contains("turned away"));
}

#[test]
fn a_drained_node_leads_nothing_until_it_is_revived_and_the_leaders_are_rebalanced() {
    let [a, b, _c] = nodes::running();
    let queues = ["q0", "q1", "q2"];
    for queue in queues.iter() {
        a.lead(queue);
    }
    let leaders = || queues.map(|queue| b.queue(queue)["leader"].as_str().unwrap_or_default().to_owned());
    let mut client = a.connect();

    a.ctl("drain").unwrap();
    receives!(client, wire::amqp091::Method::ConnectionClose { reply_code: 320, .. });
    eventually("a leads nothing", || leaders().iter().all(|leader| leader == "b" || leader == "c"));
    a.ctl("revive").unwrap();
    b.ctl("rebalance").unwrap();
    eventually("each node leads one", || ["a", "b", "c"].iter().all(|node| leaders().iter().any(|it| it == node)));
    assert!(a.connect().offer("q0", persistent(), "served again"));
}

#[test]
fn replicas_are_as_many_as_was_asked_and_come_and_go_by_hand() {
    let [a, b, _c] = nodes::running();
    let arguments = table!("x-queue-type": "quorum", "x-queue-leader-locator": "client-local");
    b.connect().create("orders", arguments.with("x-quorum-initial-group-size", wire::value::Value::I64(1)));
    a.await_replicas("orders", "b");
    assert!(b.ctl("check_if_node_is_quorum_critical").is_err());
    assert!(a.ctl("delete_member orders b").is_err());
    assert!(a.ctl("add_member orders nobody").unwrap_err().contains("nobody"));
    for (line, nodes) in [("add_member orders c", "bc"), ("grow a all", "abc"), ("shrink b", "ac")] {
        a.ctl(line).unwrap();
        a.await_replicas("orders", nodes);
    }
    assert!(b.ctl("quorum_status orders").unwrap().contains("leader"));
}

#[test]
fn any_node_shows_the_connections_and_messages_of_all() {
    let [a, b, c] = nodes::running();
    b.lead("orders");
    let mut client = c.connect();
    client.put("orders", persistent(), &["1", "2"]);
    eventually("a shows the messages", || a.api("guest:guest", "overview")["queue_totals"]["messages"] == 2);
    assert_eq!(a.queue("orders")["leader"], "b");
    eventually("a shows the connection", || a.api("guest:guest", "connections")[0]["node"] == "c");
    assert!(a.dial("http").get("guest:guest", "/metrics").contains("rabbitmq_unreachable_cluster_peers_count 0"));
}

#[test]
fn a_member_of_another_cluster_is_refused() {
    let [mut a, mut b] = nodes::running();
    let [theirs] = nodes::running();
    b.kill();
    let old = b.cluster_address().to_string();
    let new = theirs.cluster_address().to_string();
    a.write("rabbitmq.conf", a.read("rabbitmq.conf").replace(&old, &new));
    a.spawn();
    a.await_log("different clusters");
}

#[test]
fn settings_that_cannot_make_a_member_are_refused_with_their_cause() {
    for (lines, cause) in [
        ("cluster.peers = a=localhost:1", "need --cluster"),
        ("cluster.listener = 127.0.0.1:0", "needs --cluster-secret-file"),
        ("cluster.peers = a=localhost", "NAME=HOST:PORT"),
        ("cluster.peers = a=localhost:1,a=localhost:2", "same name"),
        ("cluster.listener = 127.0.0.1:0\ncluster.secret_file = missing", "cannot read missing"),
        ("cluster.listener = 127.0.0.1:0\ncluster.secret_file = blank", "blank is empty"),
    ] {
        let mut server = ConfiguredServer::new(lines);
        server.write("blank", "\r\n");
        let refusal = server.refusal();
        assert!(refusal.contains(cause), "{lines}: {refusal}");
    }
}

#[test]
fn a_member_keeps_its_name_and_its_shards() {
    let [mut a] = nodes::running();
    for (flags, cause) in [(["--node-name", "z"], "belongs to the node \"a\""), (["--shards", "1"], "--shards 2")] {
        a.flags = flags.into();
        let refusal = a.refusal();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
