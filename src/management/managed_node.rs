//! What all handlers share: a copy of the catalog, handles to the shards, and the node's settings.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::oneshot;

use super::api::node_settings::LogLevelSetter;
use super::backup::BackupParticipant;
use super::error::{ApiError, Result};
use super::figures::Histories;
use super::forwarding::OtherNodes;
use super::restrictions::Restrictions;
use super::sign_on::SignOn;
use crate::auth_backends::BackendChain;
use crate::broker::{FactsPage, Operator};
use crate::catalog::{
    Catalog, Change, ChangeOutcome, Definition, Effect, Members, PasswordHashing, QueueKind, VhostDefaults,
};
use crate::client::{Churn, ClientSettings};
use crate::cluster::{ClusterStatus, GroupFacts, format};
use crate::command::{Answer, Callback};
use crate::frontend::mqtt::MqttSettings;
use crate::id::{NodeId, ShardId};
use crate::shard::{CatalogFeed, Descriptors, ShardHandles};

/// How many changes a shard applies in one step.
const BATCH_CHANGES: usize = 256;
/// A batch ends with the change that brings it to this size. In a cluster, lease renewals wait behind each batch, so it
/// must stay small.
const BATCH_BYTES: usize = 64 << 10;

/// The settings that management reports or enforces.
#[derive(Clone, Debug, Default)]
pub struct ManagementOptions {
    pub settings: ClientSettings,
    pub mqtt: MqttSettings,
    pub data_dir: PathBuf,
    /// What a limit that is given as a share refers to.
    pub total_memory_bytes: u64,
    /// The keys and flags that the broker has started with, without secrets.
    pub applied_settings: BTreeMap<String, String>,
    pub config_files: Vec<String>,
    pub log_files: Vec<String>,
    pub enabled_plugins: Vec<&'static str>,
    pub log_level: Option<LogLevelSetter>,
    /// The default queue type of new vhosts.
    pub default_queue_type: QueueKind,
    pub hashing: PasswordHashing,
    pub vhost_defaults: VhostDefaults,
    pub restrictions: Restrictions,
    /// `None` if only the catalog's own users can log in.
    pub backends: Option<BackendChain>,
    pub sign_on: Option<Arc<SignOn>>,
    pub metrics_need_login: bool,
    /// Whether `/metrics` is `/metrics/per-object`.
    pub metrics_are_per_object: bool,
}

/// An open port, as the API shows it.
#[derive(Clone, Debug)]
pub struct ListenerFacts {
    /// RabbitMQ's name, such as `amqp`, `mqtt/ssl`, `https`, `http/web-stomp` or `clustering`.
    pub protocol: &'static str,
    pub address: SocketAddr,
    pub certificate: Option<CertificateFacts>,
}

/// A listener's own certificate.
#[derive(Clone, Debug)]
pub struct CertificateFacts {
    pub subject: String,
    pub issuer: String,
    pub expiry: SystemTime,
}

/// Management's copy of the catalog, and the changes that it has yet to apply.
pub(super) struct CatalogCopy {
    catalog: Catalog,
    changes: mpsc::Receiver<Arc<Change>>,
    pub queue_churn: Churn,
}

impl Deref for CatalogCopy {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

/// This node as management sees it. One instance is shared by all requests.
pub struct ManagedNode {
    pub(super) options: ManagementOptions,
    pub(super) shard_handles: ShardHandles,
    pub(super) started: Instant,
    pub(super) backup: BackupParticipant,
    catalog_copy: Mutex<CatalogCopy>,
    histories: Mutex<Histories>,
    listeners: Mutex<Vec<ListenerFacts>>,
    /// Held while a request reads the catalog and makes its changes, so that two requests do not interleave.
    editing: tokio::sync::Mutex<()>,
    others: OnceLock<Arc<dyn OtherNodes>>,
    has_started: AtomicBool,
    /// Whether a node outside a cluster has been drained. For a member, the catalog says so.
    is_drained: AtomicBool,
}

impl ManagedNode {
    pub fn new(shard_handles: ShardHandles, (catalog, changes): CatalogFeed, options: ManagementOptions) -> Arc<Self> {
        let catalog_copy = Mutex::new(CatalogCopy { catalog, changes, queue_churn: Churn::default() });

        Arc::new(Self {
            options,
            shard_handles,
            started: Instant::now(),
            backup: BackupParticipant::default(),
            catalog_copy,
            histories: Mutex::default(),
            listeners: Mutex::default(),
            editing: tokio::sync::Mutex::default(),
            others: OnceLock::new(),
            has_started: AtomicBool::new(false),
            is_drained: AtomicBool::new(false),
        })
    }

    pub fn descriptors(&self) -> Descriptors {
        self.shard_handles.descriptors()
    }

    pub fn set_listeners(&self, listeners: Vec<ListenerFacts>) {
        *lock(&self.listeners) = listeners;
    }

    pub fn add_listeners(&self, listeners: impl Iterator<Item = ListenerFacts>) {
        lock(&self.listeners).extend(listeners);
    }

    /// Records that the node has opened all its ports.
    pub fn note_start(&self) {
        self.has_started.store(true, Ordering::Release);
    }

    /// Whether this is a member that is still waiting for a majority. It answers only some requests meanwhile.
    pub(super) fn is_waiting_for_cluster(&self) -> bool {
        self.others().is_some() && !self.has_started.load(Ordering::Acquire)
    }

    /// Gives a member of a cluster its way to forward requests to the other nodes.
    pub fn set_others(&self, others: Arc<dyn OtherNodes>) {
        self.others.get_or_init(|| others);
    }

    pub(super) fn others(&self) -> Option<&Arc<dyn OtherNodes>> {
        self.others.get()
    }

    /// This node's view of the cluster, or `None` outside a cluster.
    pub(super) async fn cluster_status(&self) -> Option<ClusterStatus> {
        self.others()?;
        self.ask(ShardId::WRITER, |shard| shard.cluster_status()).await.ok()?
    }

    /// The list is empty outside a cluster.
    pub(super) async fn reachable_nodes(&self) -> Vec<NodeId> {
        self.cluster_status().await.map(|status| status.reachable).unwrap_or_default()
    }

    /// The Raft groups of the queues of which this node has a replica.
    pub(super) async fn groups(&self) -> Result<Vec<GroupFacts>> {
        if self.others().is_some() { self.gather(|shard, from| shard.groups(from)).await } else { Ok(Vec::new()) }
    }

    /// The members of the cluster. The list is empty outside a cluster.
    pub(super) fn members(&self) -> Members {
        self.catalog().membership().map(|membership| membership.members().clone()).unwrap_or_default()
    }

    pub(super) fn is_drained(&self) -> bool {
        let members = self.members();
        members.find(self.name()).map_or(self.is_drained.load(Ordering::Relaxed), |me| members.is_drained(me))
    }

    /// Drains or revives a node that is in no cluster. Returns when every shard has followed.
    pub(super) async fn set_drained(&self, is_drained: bool) -> Result<()> {
        let _editing = self.editing.lock().await;
        self.is_drained.store(is_drained, Ordering::Relaxed);
        for shard in self.shard_handles.shards() {
            self.shard_handles.operate(shard, move |mut operator| operator.set_drained(is_drained));
        }
        self.shards().await.map(drop)
    }

    /// Takes the samples for rates, and ends abandoned backups. It never returns, and must run for as long as the
    /// shards do.
    pub async fn keep_current(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;

            // This also catches up with the catalog. It fails only while the broker stops.
            let _ = self.sample_if_stale().await;
            self.backup.end_if_idle().await;
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.options.settings.node_name
    }

    pub(super) fn cluster_name(&self) -> String {
        self.catalog().cluster_name().unwrap_or(&self.options.settings.cluster_name).into()
    }

    pub(super) fn listeners(&self) -> Vec<ListenerFacts> {
        lock(&self.listeners).clone()
    }

    pub(super) fn histories(&self) -> MutexGuard<'_, Histories> {
        lock(&self.histories)
    }

    /// The catalog, with every change that any client has been told of. Changes are applied only here, when they are
    /// needed, so a change does not wake this thread.
    pub(super) fn catalog(&self) -> MutexGuard<'_, CatalogCopy> {
        let mut catalog_copy = lock(&self.catalog_copy);
        while let Ok(change) = catalog_copy.changes.try_recv() {
            let (_, effects) =
                catalog_copy.catalog.apply(&change).expect("every copy takes what the writer's catalog took");
            for effect in effects {
                match effect {
                    Effect::Added(Definition::Queue(it)) if it.definition.is_listed() => {
                        catalog_copy.queue_churn.opened += 1
                    }
                    Effect::Removed(Definition::Queue(it)) if it.definition.is_listed() => {
                        catalog_copy.queue_churn.closed += 1
                    }
                    _ => {}
                }
            }
        }
        catalog_copy
    }

    /// Makes the changes that `plan` returns. Returns when they are durable and every shard has applied them.
    pub(super) async fn edit(&self, plan: impl FnOnce(&Catalog) -> Result<Vec<Change>>) -> Result<()> {
        let _editing = self.editing.lock().await;
        let mut changes = plan(&self.catalog())?.into_iter();
        while let Some(batch) = next_batch(&mut changes) {
            let answer = self.request(ShardId::WRITER, |mut shard, answer| shard.propose(batch, answer)).await;
            match answer.ok_or_else(ApiError::stopping)? {
                Answer::Changed(ChangeOutcome::PartlyRefused(refusal)) => return Err(ApiError::bad(refusal.reason)),
                Answer::Refused(refusal) => return Err(refusal.into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// Runs `step` on a shard, and waits until it calls its callback. Returns `None` if the shard drops the callback.
    pub(super) async fn request<T: Send + 'static>(
        &self,
        shard: ShardId,
        step: impl FnOnce(Operator<'_>, Callback<T>) + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = oneshot::channel();
        self.shard_handles.operate(shard, |operator| step(operator, Callback::new(|value| _ = sender.send(value))));
        answer.await.ok()
    }

    /// Runs `question` on a shard, and returns its result.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        shard: ShardId,
        question: impl FnOnce(Operator<'_>) -> T + Send + 'static,
    ) -> Result<T> {
        self.request(shard, |operator, answer| answer.call(question(operator))).await.ok_or_else(ApiError::stopping)
    }

    /// Passes each item of a list on all shards to `take`. A shard returns one bounded part of the list at a time.
    pub(super) async fn visit<T: Send + 'static>(
        &self,
        part: fn(Operator<'_>, usize) -> FactsPage<T>,
        mut take: impl FnMut(T),
    ) -> Result<()> {
        for shard in self.shard_handles.shards() {
            let mut next = Some(0);
            while let Some(from) = next {
                let (found, resume_at) = self.ask(shard, move |operator| part(operator, from)).await?;
                next = resume_at;
                for item in found {
                    take(item);
                }
            }
        }
        Ok(())
    }

    pub(super) async fn gather<T: Send + 'static>(
        &self,
        part: fn(Operator<'_>, usize) -> FactsPage<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.visit(part, |item| all.push(item)).await.map(|()| all)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn next_batch(changes: &mut impl Iterator<Item = Change>) -> Option<Change> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while batch.len() < BATCH_CHANGES
        && bytes < BATCH_BYTES
        && let Some(change) = changes.next()
    {
        bytes += format::encode(&change).len();
        batch.push(change);
    }
    (!batch.is_empty()).then_some(Change::Batch(batch))
}
