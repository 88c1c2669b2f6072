//! What must hold for a broker, whatever its clients have done.

use springhare::catalog::{Change, Definition};
use springhare::client::Quota;
use springhare::store;

use crate::{Choices, InMemoryNode};

/// Stops or kills the broker, verifies its disks, and starts it again.
pub fn restart(node: InMemoryNode, choices: &mut Choices<'_>, memory_bytes: usize) -> InMemoryNode {
    let now = node.now + choices.pick(&[0, 5000]);
    let mut disks = if choices.flag() { node.stop() } else { node.kill() };
    for disk in &mut disks {
        assert_eq!(store::verify(disk).unwrap().problems, []);
    }
    InMemoryNode::start(disks, 1 + choices.below(2), memory_bytes, now).unwrap()
}

pub fn check_that_nothing_is_left(mut node: InMemoryNode) {
    for broker in node.brokers() {
        broker.set_disk_is_short(false);
    }
    node.hang_up_all();
    for quota in [Quota::VhostConnections, Quota::UserConnections, Quota::UserSessions] {
        let churn = node.settings.quotas.churn(quota);
        assert_eq!(churn.opened, churn.closed, "{quota:?}");
    }
    node.wait_until("no queue has a trace of a client", |node| {
        node.queues()
            .iter()
            .all(|it| it.consumers == 0 && it.unacked.count == 0 && it.placed.definition.owner.is_none())
    });
    node.propose(Change::Remove(Definition::defaults().remove(0)));
    node.wait_until("the vhost's queues are gone", |node| node.queues().is_empty());
    node.wait_until("no memory is in use", |node| node.brokers().all(|broker| broker.memory().is_empty()));
    node.wait_until("the logs have no message", |node| {
        node.brokers().all(|broker| broker.store().lanes().all(|(stream, _)| stream.owner == 0))
    });
}
