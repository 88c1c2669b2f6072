//! Starting and stopping, as an operator sees them.

use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Broker, on_each_broker, receives};

#[test]
fn a_port_that_is_taken_is_explained_in_one_line() {
    on_each_broker(|first| {
        let address = first.address().to_string();
        let data = tempfile::tempdir().unwrap();
        let second = Broker::command(&address, data.path()).output().unwrap();
        let error_line = String::from_utf8(second.stderr).unwrap();
        assert!(second.status.code().is_some_and(|code| code != 0), "{}", second.status);
        assert_eq!(error_line.lines().filter(|line| !line.contains("using epoll")).count(), 1, "{error_line}");
        assert!(error_line.contains(&address) && error_line.contains("--amqp"), "{error_line}");
        first.connect().close();
    });
}

#[test]
fn sigterm_closes_every_connection_with_320_and_exits_with_0() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut clients = broker.four_clients();
        for (client, queue) in clients.iter_mut().zip(queues) {
            _ = client.call(consume(queue));
        }
        broker.send_sigterm();
        for mut client in clients {
            receives!(client, ConnectionClose { reply_code: 320, .. });
            client.on(0).send(ConnectionCloseOk {});
            assert!(client.is_dropped());
        }
        assert_eq!(broker.exit_status().code(), Some(0));
    });
}

#[test]
fn clients_that_do_not_answer_cannot_keep_the_broker_from_stopping() {
    on_each_broker(|broker| {
        let _silent = (broker.dial(), broker.connect());
        broker.send_sigterm();
        assert_eq!(broker.exit_status().code(), Some(0));
    });
}
