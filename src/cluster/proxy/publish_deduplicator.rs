//! How far a replicated queue has got with each node's publishes, so that a publish which is sent again is applied
//! once.
//!
//! A node sends its publishes in the order of their numbers, and after a broken session begins again with the first
//! that has been neither confirmed nor nacked. So a publish whose number is not above the last has been seen.

use std::collections::BTreeMap;

use crate::id::NodeId;

/// The numbers of one node's last publish and of its last refused publish, in its latest boot.
#[derive(Clone, Copy, Debug, Default)]
pub struct PublisherProgress {
    pub(crate) boot: u64,
    pub(crate) last: u64,
    pub(crate) last_refused: u64,
}

/// Recognises repeated publishes. Its state is replicated with the queue's entries, so a new leader recognises them
/// too.
#[derive(Clone, Debug, Default)]
pub struct PublishDeduplicator {
    pub(crate) by_node: BTreeMap<NodeId, PublisherProgress>,
    pub(crate) has_changed: bool,
}

impl PublishDeduplicator {
    /// Calls `publish` if `number` is new. Returns whether the queue is sure to have taken the message.
    pub fn admit(&mut self, node: NodeId, boot: u64, number: u64, publish: impl FnOnce() -> bool) -> bool {
        let progress = self.by_node.entry(node).or_default();
        if boot > progress.boot {
            *progress = PublisherProgress { boot, ..PublisherProgress::default() };
        }
        if boot == progress.boot && number > progress.last {
            progress.last = number;
            self.has_changed = true;
            if !publish() {
                progress.last_refused = number;
            }
        }
        boot == progress.boot && number > progress.last_refused
    }

    /// Returns whether the state has changed since the last call.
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
        let mut deduplicator = PublishDeduplicator::default();
        assert!(deduplicator.admit(NODE, 1, 7, || true));
        assert!(deduplicator.admit(NODE, 1, 7, || unreachable!()));
    }

    #[test]
    fn a_refused_publish_that_comes_again_is_not_confirmed() {
        let mut deduplicator = PublishDeduplicator::default();
        assert!(!deduplicator.admit(NODE, 1, 7, || false) && deduplicator.admit(NODE, 1, 8, || true));
        assert!(
            !deduplicator.admit(NODE, 1, 7, || unreachable!()) && deduplicator.admit(NODE, 1, 8, || unreachable!())
        );
    }

    #[test]
    fn a_node_counts_anew_after_a_restart() {
        let mut deduplicator = PublishDeduplicator::default();
        let mut is_applied = false;
        deduplicator.admit(NODE, 1, 7, || true);
        deduplicator.admit(NODE, 2, 1, || !std::mem::replace(&mut is_applied, true));
        assert!(is_applied);
    }
}
