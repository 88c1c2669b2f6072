//! Decides what goes into a backup, from which node each queue is read, and what the reachable nodes cannot supply.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::blocks::BLOCK_BYTES;
use super::logs::Inventory;
use super::record::BackupRecord;
use super::summary::describe;
use crate::broker::outlives_restart;
use crate::catalog::{Catalog, Definition, Members, QueuePlacement};
use crate::id::{Millis, NodeId, QueueId};

/// The start of a backup, and the queues whose messages follow it.
pub struct BackupPlan {
    /// The records that a backup begins with.
    head: Vec<BackupRecord>,
    /// The MQTT sessions and retained messages, which follow. There may be millions, so each is encoded only in its turn.
    of_mqtt: Vec<Definition>,
    /// The queues that each node is to read. A node outside a cluster has the default id.
    pub queues: BTreeMap<NodeId, Vec<QueueId>>,
}

impl BackupPlan {
    /// `inventories` has an entry for each node that can be read.
    pub fn new(catalog: &Catalog, inventories: &BTreeMap<NodeId, Inventory>, now: Millis) -> Self {
        let start = BackupRecord::Start { created_at: now, springhare_version: env!("CARGO_PKG_VERSION").into() };
        let of_mqtt = catalog.mqtt_definitions().filter(|it| outlives_restart(it, catalog)).collect();
        let mut plan = Self { head: vec![start], of_mqtt, queues: BTreeMap::new() };
        let mut definitions = Vec::from_iter(catalog.definitions_without_mqtt());
        definitions.sort_by_cached_key(|it| (it.rank(), it.identity(), it.encode()));
        for definition in definitions {
            let is_kept = outlives_restart(&definition, catalog);
            if is_kept {
                plan.head.push(record_of(&definition));
            }
            let Definition::Queue(queue) = definition else { continue };
            match catalog
                .membership()
                .and_then(|membership| Some((membership.placement(queue.handle.id)?, membership.members())))
            {
                // Exclusive and deleted queues are skipped without a note, since nobody expects them in a backup.
                _ if !is_kept && (queue.definition.owner.is_some() || queue.definition.is_deleted()) => {}
                _ if !is_kept => {
                    plan.head
                        .push(BackupRecord::LeftOut(format!("{}, which is not durable", describe(&queue.definition))));
                }
                Some((placement, members)) => plan.choose_node(placement, members, inventories),
                None => plan.queues.entry(NodeId::default()).or_default().push(queue.handle.id),
            }
        }
        if catalog.membership().is_some_and(|membership| 2 * inventories.len() <= membership.members().nodes.len()) {
            plan.note_missing(
                "perhaps the latest changes to definitions, if a majority of other nodes made any".into(),
            );
        }
        for (node, _) in inventories.iter().filter(|(_, inventory)| inventory.lacks_transient_messages) {
            let node = catalog.membership().map_or("the broker", |membership| membership.members().name(*node));
            plan.note_missing(format!("transient messages that {node} had no disk space or no time to write"));
        }
        plan
    }

    /// Chooses the node whose replica has the most up-to-date log. Among a majority of replicas, that one has every
    /// committed entry.
    fn choose_node(
        &mut self,
        placement: &QueuePlacement,
        members: &Members,
        inventories: &BTreeMap<NodeId, Inventory>,
    ) {
        let id = placement.queue.handle.id;
        let queue = describe(&placement.queue.definition);
        let hosts = Vec::from_iter(placement.hosts.all().map(|replica| replica.node()));
        let last_entry = |node: &NodeId| match inventories.get(node)? {
            inventory if placement.is_replicated => inventory.replicas.get(&id.0).copied(),
            _ => Some((0, 0)),
        };
        let found = Vec::from_iter(hosts.iter().filter_map(|node| Some((last_entry(node)?, *node))));
        let absent =
            Vec::from_iter(hosts.iter().filter(|it| !inventories.contains_key(it)).map(|it| members.name(*it)));
        let at_hand = hosts.iter().copied().find(|node| inventories.contains_key(node));
        // A queue that a single node had is without a Raft log until that node has founded its cluster.
        if let Some(node) = found.iter().max().map(|(_, node)| *node).or(at_hand) {
            self.queues.entry(node).or_default().push(id);
        }
        if absent.is_empty() || 2 * found.len() > hosts.len() {
            return;
        }
        let others = absent.join(", ");
        self.note_missing(match (placement.is_replicated, found.is_empty()) {
            (false, _) => format!("the messages of {queue}, a classic queue on node {others}"),
            (true, true) => format!("the messages of {queue}, whose replicas are on {others}"),
            (true, false) => format!("perhaps the latest messages of {queue}, if its replicas on {others} have more"),
        });
    }

    pub(super) fn note_missing(&mut self, what: String) {
        self.head.push(BackupRecord::Missing(what));
    }

    /// The blocks that come before the first queue's.
    pub fn head_blocks(&self) -> impl Iterator<Item = Vec<u8>> + Send {
        let of_mqtt = self.of_mqtt.iter().map(|definition| record_of(definition).to_block());
        let mut records = self.head.iter().map(BackupRecord::to_block).chain(of_mqtt);
        std::iter::from_fn(move || {
            let mut block = records.next()?;
            while block.len() < BLOCK_BYTES
                && let Some(record) = records.next()
            {
                block.extend(record);
            }
            Some(block)
        })
    }
}

fn record_of(definition: &Definition) -> BackupRecord {
    BackupRecord::Definition(Bytes::copy_from_slice(definition.encode().as_table().as_bytes()))
}
