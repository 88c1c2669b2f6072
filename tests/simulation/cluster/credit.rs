//! A consumer whose front end grants credit, on another node than its queue.

use springhare::client::CreditChange;
use springhare::id::NodeId;
use wire::value::{TableBuf, Value};

use super::run::Run;
use crate::internal::InternalUser;

#[test]
fn credit_and_a_drain_keep_their_meaning_when_the_link_to_the_queue_breaks() {
    let mut run = Run::of_three(1);
    let host = NodeId(2);
    let remote = NodeId(3);
    let publisher = InternalUser::connect(&mut run.nodes.node(host).world);
    let quorum = TableBuf::default()
        .with("x-queue-type", Value::text("quorum"))
        .with("x-queue-leader-locator", Value::text("client-local"));
    publisher.fill(&mut run.nodes.node(host).world, quorum, 4);
    run.pass(1000).unwrap();
    let consumer = InternalUser::connect(&mut run.nodes.node(remote).world);
    consumer.consume(&mut run.nodes.node(remote).world, Some(2));
    run.pass(1000).unwrap();
    assert_eq!(consumer.heard(), ["1", "2"]);

    // The two messages are requeued, but the credit that they have used does not come back.
    run.nodes.disconnect(remote, host);
    run.pass(2000).unwrap();
    assert_eq!(consumer.heard(), [""; 0]);
    consumer.change_credit(&mut run.nodes.node(remote).world, CreditChange::Add(1));
    run.pass(1000).unwrap();
    assert_eq!(consumer.heard(), ["1"]);

    run.nodes.disconnect(remote, host);
    for change in [CreditChange::Set(10), CreditChange::Drain] {
        consumer.change_credit(&mut run.nodes.node(remote).world, change);
    }
    run.pass(2000).unwrap();
    assert_eq!(consumer.heard(), ["1", "2", "3", "4", "drained"]);
}
