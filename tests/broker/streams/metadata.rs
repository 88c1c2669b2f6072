//! The nodes to which Metadata sends a client.

use wire::stream::{List, Request, Response};

use super::stream_client::STREAM_PORT;
use crate::harness::{ConfiguredServer, eventually, nodes, table};

/// The addresses that a node gives for the stream `s`: the leader's, and then the replicas' in alphabetical order.
#[track_caller]
fn advertised_by(server: &ConfiguredServer) -> Vec<String> {
    let reply = server.stream_client().call(Request::Metadata { streams: List::new(&["s"]) });
    let Some(Response::Metadata { brokers, streams }) = reply.response() else { unreachable!() };
    let stream = streams.iter().next().unwrap();
    let address = |reference| brokers.iter().find(|broker| broker.reference == reference).unwrap();
    let brokers = [stream.leader].into_iter().chain(stream.replicas.iter()).map(address);
    let mut addresses = Vec::from_iter(brokers.map(|broker| format!("{}:{}", broker.host, broker.port)));
    addresses[1..].sort();
    addresses
}

/// The hosts are only names in the answers. Nothing connects to them.
fn advertise(server: &mut ConfiguredServer, host: &str) {
    server.flags.extend(STREAM_PORT);
    server.configure(&format!("stream.advertised_host = {host}\nstream.advertised_port = 1"));
}

#[test]
fn a_node_advertises_the_address_that_it_listens_on() {
    let server = ConfiguredServer::running("stream.listeners.tcp.1 = 127.0.0.1:0");
    server.stream_client().create("s", &[]);
    assert_eq!(advertised_by(&server), [server.addresses("rabbitmq-stream")[0].to_string()]);
}

#[test]
fn every_node_names_the_real_leader_and_the_replicas_that_are_up() {
    let mut servers = nodes::planned::<3>();
    for (server, host) in servers.iter_mut().zip(["a", "b", "c"]) {
        advertise(server, host);
    }
    nodes::start_all(&mut servers);
    let [mut a, b, c] = servers;
    a.stream_client().create("s", &[]);
    for node in [&a, &b, &c] {
        eventually("all three are named", || advertised_by(node) == ["a:1", "b:1", "c:1"]);
    }

    a.kill();
    eventually("the dead node is left out", || !advertised_by(&c).contains(&"a:1".into()));
    a.start();
    for node in [&a, &b, &c] {
        eventually("the node is named again, and the leader is the real one", || {
            let (named, leader) = (advertised_by(node), b.queue("s")["leader"].clone());
            named.len() == 3 && named[0].strip_suffix(":1") == leader.as_str()
        });
    }
}

#[test]
fn a_node_stands_in_for_hosts_that_do_not_listen() {
    let mut servers = nodes::planned::<3>();
    advertise(&mut servers[1], "b");
    nodes::start_all(&mut servers);
    let [a, b, _c] = servers;
    a.connect().create("s", table!("x-queue-type": "stream", "x-initial-cluster-size": 1));
    assert_eq!(b.queue("s")["leader"], "a");
    assert_eq!(advertised_by(&b), ["b:1"]);
    b.stream_client().publish_to("s", "").put(&["through b"]);
}
