//! The metrics of a cluster's members and of its Raft groups.

use super::prometheus::{Metric, MetricsPage, labels};
use crate::cluster::{ClusterStatus, GroupFacts};
use crate::management::managed_node::ManagedNode;

const OF_GROUPS: &[Metric<GroupFacts>] = &[
    ("rabbitmq_raft_term", "The replica's Raft term", |it| it.term),
    ("rabbitmq_raft_last_written_index", "The last entry that the replica has synced", |it| it.last_written_index),
    ("rabbitmq_raft_commit_index", "The last entry that the replica knows to be committed", |it| it.commit_index),
    ("rabbitmq_raft_last_applied", "The last entry that the replica has applied", |it| it.applied_index),
    ("rabbitmq_raft_snapshot_index", "The last entry that the replica's snapshot covers", |it| it.snapshot_index),
];

pub fn add_members(page: &mut MetricsPage, node: &ManagedNode, status: Option<&ClusterStatus>, groups: &[GroupFacts]) {
    let members = node.members();
    let unreachable = members.nodes.keys().filter(|id| status.is_some_and(|it| !it.reachable.contains(id))).count();
    page.single("rabbitmq_unreachable_cluster_peers_count", "Members that are out of reach", unreachable);
    let Some(status) = status else { return };
    let each = || members.nodes.iter().map(|(id, member)| (labels(&[("node", &member.name)]), *id));
    let reachable = each().map(|(labels, id)| (labels, u8::from(status.reachable.contains(&id))));
    page.metric("springhare_cluster_node_reachable", "1 while this node and that one hear each other", reachable);
    page.single("springhare_cluster_lease", "1 while this node may serve clients", u8::from(status.has_lease));
    let leads_catalog = status.catalog.leader == members.find(node.name());
    page.single("springhare_catalog_leader", "1 while this node leads the catalog", u8::from(leads_catalog));
    page.single("springhare_queue_replicas", "Replicas on this node", groups.len());
    let led_by = |leader| groups.iter().filter(|group| group.leader == leader).count();
    let leaders = each().map(|(labels, id)| (labels, led_by(Some(id))));
    page.metric("springhare_queue_leaders", "Those of their queues that a node leads", leaders);
    page.single("springhare_queues_without_leader", "Those that have none", led_by(None));
    let peers = || groups.iter().flat_map(|group| &group.peers);
    let lag = |id| peers().filter(|peer| peer.node == id).filter_map(|peer| peer.lag).sum::<u64>();
    let help = "Entries that a node lacks of the queues that this one leads";
    page.metric("springhare_node_replication_lag", help, each().map(|(labels, id)| (labels, lag(id))));
}

/// The catalog's group has the label that RabbitMQ gives to its metadata store. Unless the page is per object, the
/// queues' groups share one line, with the sum of their indexes and the highest of their latencies.
pub fn add_raft(page: &mut MetricsPage, node: &ManagedNode, of_catalog: &GroupFacts, groups: &[GroupFacts]) {
    if !page.wants("ra_metrics") {
        return;
    }
    let catalog = node.catalog();
    let named = groups.iter().filter_map(|it| Some((&catalog.membership()?.placement(it.queue)?.queue.definition, it)));
    let shown = named.filter(|(queue, _)| queue.is_listed() && page.shows(&queue.vhost));
    let queues = page.labelled(shown, |it| labels(&[("vhost", &it.vhost), ("queue", &it.name)]));
    let all_queues = labels(&[("ra_system", "quorum_queues")]);
    let mut lines = vec![(labels(&[("ra_system", "coordination")]), vec![of_catalog])];
    if page.is_per_object() {
        lines.extend(queues.iter().map(|(labels, group)| (labels.clone(), vec![*group])));
    } else {
        lines.push((all_queues.clone(), queues.iter().map(|(_, group)| *group).collect()));
    }
    for (name, help, read) in OF_GROUPS {
        page.metric(name, help, lines.iter().map(|(labels, it)| (labels, it.iter().copied().map(read).sum::<u64>())));
    }
    let latencies = lines.iter().map(|(labels, groups)| (labels, highest_latency(groups.iter().copied())));
    page.metric("rabbitmq_raft_commit_latency_seconds", "How long the leader took to commit a recent entry", latencies);
    let highest = highest_latency(queues.iter().map(|(_, group)| *group));
    page.metric("rabbitmq_raft_max_commit_latency_seconds", "The highest among the queues", [(all_queues, highest)]);
    const LAG: Metric<GroupFacts> =
        ("springhare_queue_replication_lag", "Entries that the slowest follower lacks, if this node leads", |it| {
            it.peers.iter().filter_map(|peer| peer.lag).max().unwrap_or(0)
        });
    page.objects(&[("ra_metrics", &[LAG])], &queues);
}

fn highest_latency<'a>(groups: impl Iterator<Item = &'a GroupFacts>) -> f64 {
    groups.map(|group| group.commit_latency).max().unwrap_or(0) as f64 / 1000.0
}
