//! Decides whether a node that has discovered its peers may found a cluster.
//!
//! A peer that does not answer may be a member of a cluster that exists, so silence never counts. A node founds a
//! cluster only if every node that it has heard of has just answered that it is new too, and if they are enough.
//!
//! Nodes may discover different peers. So each new node remembers its callers, and names them in its answers. If two
//! nodes have asked the same node, the later one hears of the earlier one and asks it. From then on both know each
//! other, and they agree on which of them may found.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::messages::NewNodeReport;
use crate::id::Name;

/// The nodes that have dialled this one while it was in no cluster.
#[derive(Default)]
pub struct Callers(Mutex<CallerList>);

#[derive(Default)]
struct CallerList {
    /// The address of each caller, by its name.
    addresses: BTreeMap<Name, String>,
    has_member: bool,
    has_founded: bool,
}

impl Callers {
    fn list(&self) -> MutexGuard<'_, CallerList> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Remembers a caller that is new too, and returns all callers. Returns `None` once this node has founded a
    /// cluster, because it must then no longer answer that it is new.
    pub fn add_new_node(&self, name: Name, address: String) -> Option<BTreeMap<Name, String>> {
        let mut list = self.list();
        list.addresses.insert(name, address);
        (!list.has_founded).then(|| list.addresses.clone())
    }

    /// Remembers a caller that is a member. Its call proves that a cluster exists.
    pub fn add_member(&self, name: Name, address: String) {
        let mut list = self.list();
        list.addresses.insert(name, address);
        list.has_member = true;
    }

    pub fn addresses(&self) -> Vec<String> {
        self.list().addresses.values().cloned().collect()
    }
}

/// What a node has learnt by asking each of its peers once.
pub struct FoundingRound {
    own_name: Name,
    /// This node and those that have answered that they are new, each with whether it has data.
    new_nodes: BTreeMap<Name, bool>,
    /// The callers of those nodes, with their addresses.
    mentioned: BTreeMap<Name, String>,
    cluster_size: usize,
    has_other_answer: bool,
}

/// What a node does after a [`FoundingRound`].
#[derive(Debug, PartialEq, Eq)]
pub enum FoundingDecision {
    Found,
    Wait(String),
    /// This node has data, and so has the node that will found the cluster.
    GiveUp,
}

impl FoundingRound {
    pub fn new(own_name: Name, has_data: bool, cluster_size: usize) -> Self {
        let new_nodes = BTreeMap::from([(own_name.clone(), has_data)]);
        Self { own_name, new_nodes, mentioned: BTreeMap::new(), cluster_size, has_other_answer: false }
    }

    pub fn add_new_node(&mut self, report: NewNodeReport, has_data: bool) {
        self.new_nodes.entry(report.name).or_insert(has_data);
        self.mentioned.extend(report.callers);
        self.cluster_size = self.cluster_size.max(report.cluster_size);
    }

    /// Records a peer that is silent or a member, or a name that could not be resolved.
    pub fn add_other_answer(&mut self) {
        self.has_other_answer = true;
    }

    /// The addresses that the next round must ask as well.
    pub fn mentioned_addresses(&self) -> BTreeSet<String> {
        self.mentioned.values().cloned().collect()
    }

    /// The callers stay locked meanwhile, so a node that calls either counts here or is told of the new cluster.
    pub fn decide(&self, callers: &Callers) -> FoundingDecision {
        let mut list = callers.list();
        let founder = self.new_nodes.iter().min_by_key(|(name, has_data)| (!**has_data, *name));
        let founder = founder.map_or(&self.own_name, |(name, _)| name);
        let silent = list.addresses.keys().chain(self.mentioned.keys()).find(|it| !self.new_nodes.contains_key(*it));
        let (answered, needed) = (self.new_nodes.len(), self.cluster_size);
        let reason = if *founder != self.own_name && self.new_nodes[&self.own_name] {
            return FoundingDecision::GiveUp;
        } else if list.has_member {
            "a member of a cluster has called".into()
        } else if self.has_other_answer {
            "a new cluster is founded only when every peer has answered that it is new".into()
        } else if let Some(name) = silent {
            format!("{name} has not answered yet; if that node is gone for good, restart all new nodes")
        } else if answered < needed {
            format!("only {answered} of {needed} nodes have been found")
        } else if *founder != self.own_name {
            format!("{founder} will found the cluster")
        } else {
            list.has_founded = true;
            return FoundingDecision::Found;
        };
        FoundingDecision::Wait(reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A new node that expects a cluster of two.
    struct TestNode {
        name: Name,
        callers: Callers,
    }

    fn nodes<const N: usize>(names: [&str; N]) -> [TestNode; N] {
        names.map(|name| TestNode { name: name.into(), callers: Callers::default() })
    }

    impl TestNode {
        fn ask(&self, peers: &[&TestNode]) -> FoundingRound {
            let mut round = FoundingRound::new(self.name.clone(), false, 2);
            for peer in peers {
                match peer.callers.add_new_node(self.name.clone(), String::new()) {
                    Some(callers) => {
                        round.add_new_node(NewNodeReport { name: peer.name.clone(), callers, cluster_size: 2 }, false);
                    }
                    None => round.add_other_answer(),
                }
            }
            round
        }

        fn founds_after(&self, round: &FoundingRound) -> bool {
            round.decide(&self.callers) == FoundingDecision::Found
        }
    }

    #[test]
    fn of_two_nodes_that_have_found_only_a_third_the_later_one_waits() {
        let [a, b, c] = nodes(["a", "b", "c"]);
        let (of_b, of_a) = (b.ask(&[&c]), a.ask(&[&c]));
        assert!(b.founds_after(&of_b) && !a.founds_after(&of_a));
        assert!(!a.founds_after(&a.ask(&[&b, &c])));
    }

    #[test]
    fn a_node_that_is_called_just_before_its_decision_leaves_the_founding_to_the_caller() {
        let [a, b, c] = nodes(["a", "b", "c"]);
        let (of_b, of_a) = (b.ask(&[&c]), a.ask(&[&b, &c]));
        assert!(!b.founds_after(&of_b) && a.founds_after(&of_a));
    }

    #[test]
    fn a_node_founds_nothing_alone_or_after_a_call_from_a_member() {
        let [a, b] = nodes(["a", "b"]);
        assert!(!a.founds_after(&a.ask(&[])));
        a.callers.add_member("b".into(), String::new());
        assert!(!a.founds_after(&a.ask(&[&b])));
    }
}
