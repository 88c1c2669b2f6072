//! Clients that would take every file descriptor.

use std::net::{SocketAddr, TcpStream};

use crate::harness::{Broker, assert_same, eventually, numbered, on_each_broker_with};

const LIMIT: u64 = 300;
const OPTIONS: [&str; 2] = ["--segment-size", "64KiB"];

fn open_many_sockets(address: SocketAddr) -> Vec<TcpStream> {
    (0..LIMIT).map(|_| TcpStream::connect(address).unwrap()).collect()
}

fn fill_up_with_amqp(broker: &Broker) -> Vec<TcpStream> {
    broker.limit_descriptors(LIMIT);
    let open_many_sockets = open_many_sockets(broker.address());
    eventually("the broker says why it turns clients away", || broker.log().contains("raise `ulimit -n`"));
    open_many_sockets
}

#[test]
fn the_log_opens_new_files_while_clients_hold_all_descriptors_that_they_can_get() {
    on_each_broker_with(&OPTIONS, |broker| {
        let mut client = broker.connect();
        let bodies = numbered(40, 20_000);
        let _crowds = (fill_up_with_amqp(broker), open_many_sockets(broker.http_address()));
        client.store("orders", &bodies);
        assert_same(&client.drain("orders"), &bodies);
    });
}

#[test]
fn management_answers_while_amqp_clients_are_turned_away_and_those_get_in_again_later() {
    on_each_broker_with(&OPTIONS, |broker| {
        let open_many_sockets = fill_up_with_amqp(broker);
        let check = "health/checks/below-node-connection-limit";
        assert!(broker.dial().is_dropped());
        assert_eq!(broker.api().send("GET", check, "").status, 503);
        assert_eq!(broker.api().send("PUT", "queues/%2F/orders", "{}").status, 201);

        drop(open_many_sockets);
        eventually("there is room again", || broker.api().send("GET", check, "").status == 200);
        eventually("the crowd is gone", || broker.api().get("nodes")[0]["fd_used"].as_u64() < Some(LIMIT / 3));
        broker.connect().close();
    });
}
