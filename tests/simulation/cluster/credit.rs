//! A consumer whose front end grants credit, on another node than its queue.

use springhare::client::CreditChange;
use springhare::id::NodeId;
use wire::value::{TableBuf, Value};

use super::run::Run;
use crate::internal::InternalUser;

#[test]
fn credit_and_a_drain_keep_their_meaning_when_the_link_to_the_queue_breaks() {
    let (mut run, host, guest) = (Run::of_three(1), NodeId(2), NodeId(3));
    let publisher = InternalUser::connect(&mut run.nodes.node(host).world);
    let quorum = TableBuf::default()
        .with("x-queue-type", Value::text("quorum"))
        .with("x-queue-leader-locator", Value::text("client-local"));
    publisher.fill(&mut run.nodes.node(host).world, quorum, 4);
    run.pass(1000).unwrap();
    let consumer = InternalUser::connect(&mut run.nodes.node(guest).world);
    consumer.consume(&mut run.nodes.node(guest).world, Some(2));
    run.pass(1000).unwrap();
    assert_eq!(consumer.heard(), ["1", "2"]);

    // The two messages are requeued, but the credit that they have used does not come back.
    run.nodes.hang_up_on(guest, host);
    run.pass(2000).unwrap();
    assert_eq!(consumer.heard(), [""; 0]);
    consumer.change_credit(&mut run.nodes.node(guest).world, CreditChange::Add(1));
    run.pass(1000).unwrap();
    assert_eq!(consumer.heard(), ["1"]);

    run.nodes.hang_up_on(guest, host);
    for change in [CreditChange::Set(10), CreditChange::Drain] {
        consumer.change_credit(&mut run.nodes.node(guest).world, change);
    }
    run.pass(2000).unwrap();
    assert_eq!(consumer.heard(), ["1", "2", "3", "4", "drained"]);
}
