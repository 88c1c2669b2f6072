//! One node's part in a backup. A node takes part in one backup at a time, and forgets one whose coordinator is gone.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::response::IntoResponse;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::preparation::{self, UnansweredForwards};
use crate::backup::{self, Inventory, LogSnapshot, StoredLogs};
use crate::id::QueueId;
use crate::management::call::{ApiCall, ApiReply};
use crate::management::error::{ApiError, Result};
use crate::management::managed_node::ManagedNode;

/// A backup is given up after this long without a step.
pub const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// Forwarding resumes by itself after this long.
pub const PAUSE_LIMIT: Duration = Duration::from_secs(20);

/// The steps of a backup, in the order in which they are taken. Nodes send them to each other as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BackupStep {
    Begin {
        format: u32,
    },
    Pause,
    Snapshot,
    Resume,
    /// Answered with the node's [`Inventory`].
    Open,
    /// Adds to the queues to read, and is answered with the next block. An empty block means that all have been read.
    Read {
        queues: Vec<u64>,
    },
    KeepAlive,
    End,
}

/// How far this node has got with its snapshot: not yet taken, taken as hard links, or opened for reading.
#[derive(Default)]
enum SnapshotFiles {
    #[default]
    None,
    Linked(LogSnapshot),
    Open(Box<StoredLogs>),
}

/// The state of the backup in which this node is taking part.
struct BackupProgress {
    id: u64,
    last_step: Instant,
    paused_at: Option<Instant>,
    /// The messages that were still being forwarded between queues when the snapshots began.
    unanswered: UnansweredForwards,
    lacks_transient_messages: bool,
    /// Used and dropped only on threads that may block.
    files: Arc<Mutex<SnapshotFiles>>,
}

/// Carries out the steps of a backup on this node.
#[derive(Default)]
pub struct BackupParticipant(Mutex<Option<BackupProgress>>);

/// The route by which a coordinator reaches the other nodes.
pub async fn serve_step(call: ApiCall) -> ApiReply {
    let id = call.name("id").parse().ok().filter(|_| call.is_forwarded()).ok_or(ApiError::NotFound)?;
    let step = serde_json::from_str(call.query.get("step").ok_or(ApiError::NotFound)?);
    let step = step.map_err(|_| ApiError::bad("its springhare does not know this step of a backup"))?;
    Ok(BackupParticipant::take(&call.node, id, step).await?.into_response())
}

impl BackupParticipant {
    pub(super) async fn take(node: &ManagedNode, id: u64, step: BackupStep) -> Result<Bytes> {
        let participant = &node.backup;
        if let BackupStep::Begin { format } = step {
            participant.begin(id, format)?;
        }
        participant.change(id, |session| session.last_step = Instant::now())?;
        match step {
            BackupStep::Begin { .. } => _ = preparation::page_out_transient_messages(node).await?,
            BackupStep::Pause => {
                participant.change(id, |session| session.paused_at = Some(Instant::now()))?;
                preparation::pause_forwarding(node, PAUSE_LIMIT).await?;
                let unanswered = preparation::await_forwarded(node).await?;
                participant.change(id, |session| session.unanswered = unanswered)?;
            }
            BackupStep::Snapshot => participant.snapshot(node, id).await?,
            BackupStep::Resume => participant.resume(node, id).await?,
            BackupStep::Open => return participant.open(id).await,
            BackupStep::Read { queues } => return participant.read(id, queues).await,
            BackupStep::KeepAlive => {}
            BackupStep::End => {
                preparation::pause_forwarding(node, Duration::ZERO).await?;
                participant.end_if(|session| session.id == id).await;
            }
        }
        Ok(Bytes::new())
    }

    /// Ends a backup whose coordinator has gone silent. Must be called periodically.
    pub async fn end_if_idle(&self) {
        self.end_if(|session| session.last_step.elapsed() > IDLE_LIMIT).await;
    }

    async fn end_if(&self, matches: impl FnOnce(&mut BackupProgress) -> bool) {
        let session = lock(&self.0).take_if(matches);
        if let Some(session) = session {
            // This fails only while the broker stops, and its next start removes the snapshot.
            let _ = spawn_blocking(move || *lock(&session.files) = SnapshotFiles::None).await;
        }
    }

    fn begin(&self, id: u64, format: u32) -> Result<()> {
        let mut session = lock(&self.0);
        if format != backup::VERSION {
            return Err(ApiError::Unavailable("its springhare writes another format of backup".into()));
        }
        if session.is_some() {
            return Err(ApiError::Unavailable("another backup is under way".into()));
        }
        *session = Some(BackupProgress {
            id,
            last_step: Instant::now(),
            paused_at: None,
            unanswered: Vec::new(),
            lacks_transient_messages: false,
            files: Arc::default(),
        });
        Ok(())
    }

    fn change<T>(&self, id: u64, change: impl FnOnce(&mut BackupProgress) -> T) -> Result<T> {
        let is_gone =
            || ApiError::Unavailable("it has restarted, or has waited too long for the backup to go on".into());
        lock(&self.0).as_mut().filter(|session| session.id == id).map(change).ok_or_else(is_gone)
    }

    async fn with_files<T: Send + 'static>(
        &self,
        id: u64,
        work: impl FnOnce(&mut SnapshotFiles) -> std::result::Result<T, backup::BackupError> + Send + 'static,
    ) -> Result<T> {
        let files = self.change(id, |session| session.files.clone())?;
        let result = spawn_blocking(move || work(&mut lock(&files))).await.map_err(|_| ApiError::stopping())?;
        result.map_err(|error| ApiError::Unavailable(error.to_string()))
    }

    async fn snapshot(&self, node: &ManagedNode, id: u64) -> Result<()> {
        // `Begin` has already paged out most messages, so this round is quick and the pause stays short.
        let has_all = preparation::page_out_transient_messages(node).await?;
        preparation::sync_logs(node).await?;
        let data_dir = node.options.data_dir.clone();
        let logs = node.shard_handles.shards().count();
        let link = move |files: &mut SnapshotFiles| {
            *files = SnapshotFiles::Linked(LogSnapshot::take(&data_dir, logs)?);
            Ok(())
        };
        self.with_files(id, link).await?;
        let paused_at = self.change(id, |session| {
            session.lacks_transient_messages = !has_all;
            session.paused_at
        })?;
        match paused_at {
            Some(at) if at.elapsed() < PAUSE_LIMIT / 2 => Ok(()),
            _ => Err(ApiError::Unavailable("its snapshot has taken too long; its disk may be overloaded".into())),
        }
    }

    /// Resumes forwarding, and fails if a target took a forwarded message during the pause. That message could be in no
    /// snapshot: too late for the target's, and already gone from the source's.
    async fn resume(&self, node: &ManagedNode, id: u64) -> Result<()> {
        let unanswered = preparation::unanswered_forwards(node).await?;
        preparation::pause_forwarding(node, Duration::ZERO).await?;
        match self.change(id, |session| session.unanswered == unanswered)? {
            true => Ok(()),
            false => {
                Err(ApiError::Unavailable("a slow queue has taken messages during the snapshots; try again".into()))
            }
        }
    }

    async fn open(&self, id: u64) -> Result<Bytes> {
        let open = |files: &mut SnapshotFiles| {
            let SnapshotFiles::Linked(snapshot) = std::mem::take(files) else { return Err(out_of_order()) };
            let logs = StoredLogs::of_snapshot(snapshot)?;
            let inventory = logs.inventory();
            *files = SnapshotFiles::Open(logs.into());
            Ok(inventory)
        };
        let lacks_transient_messages = self.change(id, |session| session.lacks_transient_messages)?;
        let inventory = Inventory { lacks_transient_messages, ..self.with_files(id, open).await? };
        Ok(serde_json::to_vec(&inventory).expect("plain data can be encoded").into())
    }

    async fn read(&self, id: u64, queues: Vec<u64>) -> Result<Bytes> {
        let read = |files: &mut SnapshotFiles| {
            let SnapshotFiles::Open(logs) = files else { return Err(out_of_order()) };
            logs.want(queues.into_iter().map(QueueId));
            logs.next_block()
        };
        Ok(self.with_files(id, read).await?.into())
    }
}

fn out_of_order() -> backup::BackupError {
    backup::BackupError::Abandoned("its steps came out of order".into())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
