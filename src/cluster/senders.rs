//! How far a replicated queue has got with each node's publishes, so that one which is sent again is applied once.
//!
//! A node sends its publishes in the order of their numbers, and after a break begins again with the first that has no
//! verdict. So whatever is not above the last number has been seen.

use std::collections::BTreeMap;

use crate::id::NodeId;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sender {
    pub(super) boot: u64,
    pub(super) last: u64,
    pub(super) last_refused: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Senders {
    pub(super) by_node: BTreeMap<NodeId, Sender>,
    pub(super) has_changed: bool,
}

impl Senders {
    /// Calls `publish` if the number is new. Returns whether the message is sure to have been taken.
    pub fn admit(&mut self, node: NodeId, boot: u64, number: u64, publish: impl FnOnce() -> bool) -> bool {
        let sender = self.by_node.entry(node).or_default();
        if boot > sender.boot {
            *sender = Sender { boot, ..Sender::default() };
        }
        if boot == sender.boot && number > sender.last {
            (sender.last, self.has_changed) = (number, true);
            sender.last_refused = if publish() { sender.last_refused } else { number };
        }
        boot == sender.boot && number > sender.last_refused
    }

    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: NodeId = NodeId(1);

    #[test]
    fn a_publish_that_comes_again_is_confirmed_without_being_applied() {
        let mut senders = Senders::default();
        assert!(senders.admit(NODE, 1, 7, || true));
        assert!(senders.admit(NODE, 1, 7, || unreachable!()));
    }

    #[test]
    fn a_refused_publish_that_comes_again_is_not_confirmed() {
        let mut senders = Senders::default();
        assert!(!senders.admit(NODE, 1, 7, || false) && senders.admit(NODE, 1, 8, || true));
        assert!(!senders.admit(NODE, 1, 7, || unreachable!()) && senders.admit(NODE, 1, 8, || unreachable!()));
    }

    #[test]
    fn a_node_counts_anew_after_a_restart() {
        let (mut senders, mut is_applied) = (Senders::default(), false);
        senders.admit(NODE, 1, 7, || true);
        senders.admit(NODE, 2, 1, || !std::mem::replace(&mut is_applied, true));
        assert!(is_applied);
    }
}
