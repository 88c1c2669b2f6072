//! One node's part in a backup. A node takes part in one backup at a time, and forgets one whose coordinator is gone.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::response::IntoResponse;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::preparation::{self, Unanswered};
use crate::backup::{self, Inventory, LogSnapshot, StoredLogs};
use crate::id::QueueId;
use crate::management::call::{Call, Reply};
use crate::management::error::{ApiError, Result};
use crate::management::node::ManagedNode;

/// A backup is given up after this long without a step.
pub const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// Forwarding resumes by itself after this long.
pub const PAUSE_LIMIT: Duration = Duration::from_secs(20);

/// In the order in which they are taken. Nodes send these to each other as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Begin {
        format: u32,
    },
    Pause,
    Snapshot,
    Resume,
    /// Answered with the node's [`Inventory`].
    Open,
    /// Adds these to the queues that are read, and is answered with the next block. An empty block ends them.
    Read {
        queues: Vec<u64>,
    },
    KeepAlive,
    End,
}

#[derive(Default)]
enum Files {
    #[default]
    None,
    Linked(LogSnapshot),
    Open(Box<StoredLogs>),
}

struct Session {
    id: u64,
    last_step: Instant,
    paused_at: Option<Instant>,
    /// What was still on its way between queues when the snapshots began.
    unanswered: Unanswered,
    lacks_transient_messages: bool,
    /// Used and dropped only on threads that may block.
    files: Arc<Mutex<Files>>,
}

#[derive(Default)]
pub struct Participant(Mutex<Option<Session>>);

/// The route by which a coordinator reaches the other nodes.
pub async fn serve_step(call: Call) -> Reply {
    let id = call.name("id").parse().ok().filter(|_| call.is_passed_on()).ok_or(ApiError::NotFound)?;
    let step = serde_json::from_str(call.query.get("step").ok_or(ApiError::NotFound)?);
    let step = step.map_err(|_| ApiError::bad("its springhare does not know this step of a backup"))?;
    Ok(Participant::take(&call.node, id, step).await?.into_response())
}

impl Participant {
    pub(super) async fn take(node: &ManagedNode, id: u64, step: Step) -> Result<Bytes> {
        let participant = &node.backup;
        if let Step::Begin { format } = step {
            participant.begin(id, format)?;
        }
        participant.change(id, |session| session.last_step = Instant::now())?;
        match step {
            Step::Begin { .. } => _ = preparation::page_out_transient_messages(node).await?,
            Step::Pause => {
                participant.change(id, |session| session.paused_at = Some(Instant::now()))?;
                preparation::pause_forwarding(node, PAUSE_LIMIT).await?;
                let unanswered = preparation::await_forwarded(node).await?;
                participant.change(id, |session| session.unanswered = unanswered)?;
            }
            Step::Snapshot => participant.snapshot(node, id).await?,
            Step::Resume => participant.resume(node, id).await?,
            Step::Open => return participant.open(id).await,
            Step::Read { queues } => return participant.read(id, queues).await,
            Step::KeepAlive => {}
            Step::End => {
                preparation::pause_forwarding(node, Duration::ZERO).await?;
                participant.end_if(|session| session.id == id).await;
            }
        }
        Ok(Bytes::new())
    }

    /// To be called every so often.
    pub async fn end_if_idle(&self) {
        self.end_if(|session| session.last_step.elapsed() > IDLE_LIMIT).await;
    }

    async fn end_if(&self, is_meant: impl FnOnce(&mut Session) -> bool) {
        let session = lock(&self.0).take_if(is_meant);
        if let Some(session) = session {
            // This fails only while the broker stops, and its next start removes the snapshot.
            let _ = spawn_blocking(move || *lock(&session.files) = Files::None).await;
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
        let (paused_at, unanswered, lacks_transient_messages, files) = Default::default();
        *session =
            Some(Session { id, last_step: Instant::now(), paused_at, unanswered, lacks_transient_messages, files });
        Ok(())
    }

    fn change<T>(&self, id: u64, change: impl FnOnce(&mut Session) -> T) -> Result<T> {
        let is_gone =
            || ApiError::Unavailable("it has restarted, or has waited too long for the backup to go on".into());
        lock(&self.0).as_mut().filter(|session| session.id == id).map(change).ok_or_else(is_gone)
    }

    async fn with_files<T: Send + 'static>(
        &self,
        id: u64,
        work: impl FnOnce(&mut Files) -> std::result::Result<T, backup::BackupError> + Send + 'static,
    ) -> Result<T> {
        let files = self.change(id, |session| session.files.clone())?;
        let result = spawn_blocking(move || work(&mut lock(&files))).await.map_err(|_| ApiError::stopping())?;
        result.map_err(|error| ApiError::Unavailable(error.to_string()))
    }

    async fn snapshot(&self, node: &ManagedNode, id: u64) -> Result<()> {
        // The first round has left little to do, so the pause stays short.
        let has_all = preparation::page_out_transient_messages(node).await?;
        preparation::sync_logs(node).await?;
        let (data_dir, logs) = (node.options.data_dir.clone(), node.remote.shards().count());
        let link = move |files: &mut Files| {
            *files = Files::Linked(LogSnapshot::take(&data_dir, logs)?);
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

    /// A message that a target has taken while the snapshots were made may have reached the target after the target's
    /// snapshot, and have left its source before the source's.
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
        let open = |files: &mut Files| {
            let Files::Linked(snapshot) = std::mem::take(files) else { return Err(out_of_order()) };
            let logs = StoredLogs::of_snapshot(snapshot)?;
            let inventory = logs.inventory();
            *files = Files::Open(logs.into());
            Ok(inventory)
        };
        let lacks_transient_messages = self.change(id, |session| session.lacks_transient_messages)?;
        let inventory = Inventory { lacks_transient_messages, ..self.with_files(id, open).await? };
        Ok(serde_json::to_vec(&inventory).expect("plain data can be encoded").into())
    }

    async fn read(&self, id: u64, queues: Vec<u64>) -> Result<Bytes> {
        let read = |files: &mut Files| {
            let Files::Open(logs) = files else { return Err(out_of_order()) };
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
