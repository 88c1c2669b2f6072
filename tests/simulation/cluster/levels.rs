//! Nodes of two format levels in one cluster. A node that meets an entry above its level fails the run.

use springhare::catalog::{Change, ClusterChange, FormatLevel};
use springhare::cluster::AdmissionRefusal;
use springhare::command::Answer;
use springhare::id::NodeId;

use super::message_ledger::Check;
use super::nodes::Crash;
use super::run::Run;

impl Run {
    pub fn level(&mut self) -> FormatLevel {
        let running = self.nodes.all.values_mut().filter(|node| node.is_running());
        running.map(|node| node.membership(|membership| membership.level())).max().unwrap_or_default()
    }

    /// Restarts the nodes of the first level as the latest version, one at a time.
    pub fn upgrade(&mut self) -> Check {
        while let Some(node) = self.nodes.any(|node| node.node_start.level < FormatLevel::LATEST) {
            if self.level() > FormatLevel::FIRST {
                return Err("the cluster has a level that a member lacks".into());
            }
            self.nodes.crash(node, Crash::Noticed);
            self.nodes.node(node).node_start.level = FormatLevel::LATEST;
            self.heal()?;
        }
        self.wait_until("the cluster has the latest level", |run| run.level() == FormatLevel::LATEST)
    }
}

#[test]
fn a_feature_of_a_new_level_begins_when_the_last_node_has_it_and_an_older_node_is_then_refused() {
    let mut run = Run::of_level(1, 3, FormatLevel::FIRST).unwrap();
    let of_level_2 = || Change::Cluster(ClusterChange::AllowReplacement(NodeId(3)));
    let answer = run.nodes.node(NodeId(2)).propose(of_level_2());
    run.pass(2000).unwrap();
    assert!(matches!(answer.try_recv(), Ok(Answer::Refused(refusal)) if refusal.reason.contains("newer springhare")));

    run.upgrade().and_then(|()| run.settle()).unwrap();
    run.decide(NodeId(2), of_level_2()).unwrap();
    let mut older = run.nodes.node(NodeId(3)).introduction.clone().unwrap();
    older.level = FormatLevel::FIRST;
    let refusal = run.nodes.node(NodeId(2)).world.shards[0].broker.operator().admission_refusal(&older);
    assert_eq!(refusal, Some(AdmissionRefusal::OlderVersion(FormatLevel::LATEST)));
}

#[test]
fn a_node_stops_at_an_entry_that_it_cannot_decode_and_does_not_skip_it() {
    let mut run = Run::of_level(1, 3, FormatLevel::FIRST).unwrap();
    let older = run.nodes.node(NodeId(1));
    older.may_fail = true;
    let _answer = older.propose(Change::Cluster(ClusterChange::RaiseLevel(FormatLevel::LATEST)));
    run.wait_until("it fails", |run| run.nodes.node(NodeId(1)).failure.is_some()).unwrap();
    assert!(
        run.nodes.node(NodeId(1)).failure.as_ref().unwrap().contains(&format!("format level {}", FormatLevel::LATEST))
    );
}
