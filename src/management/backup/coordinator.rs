//! Takes the nodes through a backup, and streams the result. It holds only a few blocks at a time.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::participant::{IDLE_LIMIT, Participant, Step};
use crate::backup::{self, BackupPlan, BackupRecord, BlockWriter};
use crate::id::NodeId;
use crate::management::call::{Call, Reply};
use crate::management::error::{ApiError, Result};

/// How long a node may take to page out its transient messages, to open its logs or to read a block.
const PATIENCE: Duration = Duration::from_secs(300);
/// The same for the steps that take no time on a sound node.
const SHORT_PATIENCE: Duration = Duration::from_secs(10);
/// How many queues one request to a node names.
const QUEUES_PER_STEP: usize = 256;

pub async fn download(call: Call) -> Reply {
    let backup = Backup::new(call).await?;
    let plan = match backup.while_keeping_alive(backup.prepare()).await {
        Ok(plan) => plan,
        Err(error) => {
            backup.end().await;
            return Err(error);
        }
    };
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::spawn(backup.stream(plan, Output { framer: BlockWriter::default(), sender }));
    let blocks = futures_lite::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|block| block.map(Ok::<_, Infallible>))
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(blocks)).into_response())
}

struct Output {
    framer: BlockWriter,
    sender: mpsc::Sender<Vec<u8>>,
}

impl Output {
    async fn write(&mut self, block: &[u8]) -> Result<()> {
        self.sender
            .send(self.framer.frame(block))
            .await
            .map_err(|_| ApiError::Unavailable("the client has left".into()))
    }
}

#[derive(Clone)]
struct Backup {
    call: Call,
    id: u64,
    /// Outside a cluster, the one node has the default id.
    me: NodeId,
    nodes: Vec<NodeId>,
}

impl Backup {
    async fn new(call: Call) -> Result<Self> {
        let id = getrandom::u64().map_err(|error| ApiError::Unavailable(error.to_string()))?;
        let me = call.node.catalog().membership().map(|membership| membership.me()).unwrap_or_default();
        let reachable = call.node.standing().await.map(|standing| standing.reachable).unwrap_or_default();
        let nodes = reachable.into_iter().filter(|node| *node != me).chain([me]).collect();
        Ok(Self { call, id, me, nodes })
    }

    /// Every node has paused before any takes its snapshot, and none resumes before all have theirs.
    async fn prepare(&self) -> Result<BackupPlan> {
        self.ask_all(Step::Begin { format: backup::VERSION }).await?;
        self.ask_all(Step::Pause).await?;
        // A queue that is deleted between this and the snapshots comes out empty.
        let catalog = self.call.node.catalog().duplicate();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.ask_all(Step::Snapshot).await?;
        self.ask_all(Step::Resume).await?;
        let mut inventories = BTreeMap::new();
        for (node, json) in self.ask_all(Step::Open).await? {
            inventories.insert(node, serde_json::from_slice(&json).map_err(|error| self.failure(node, error))?);
        }
        let plan = tokio::task::spawn_blocking(move || BackupPlan::new(&catalog, &inventories, now));
        plan.await.map_err(|_| ApiError::stopping())
    }

    async fn stream(self, plan: BackupPlan, mut output: Output) {
        let last = match self.while_keeping_alive(self.write_blocks(&plan, &mut output)).await {
            Ok(()) => BackupRecord::End,
            Err(error) => {
                tracing::warn!(reason = error.to_string(), "a backup has failed");
                BackupRecord::Abandoned(error.to_string())
            }
        };
        // The nodes are free for another backup by the time that the client has this one.
        self.end().await;
        let _ = output.write(&last.to_block()).await;
    }

    async fn write_blocks(&self, plan: &BackupPlan, output: &mut Output) -> Result<()> {
        for block in plan.head_blocks() {
            output.write(&block).await?;
        }
        for (node, queues) in &plan.queues {
            for some in queues.chunks(QUEUES_PER_STEP) {
                let mut block = self.ask(*node, Step::Read { queues: some.iter().map(|id| id.0).collect() }).await?;
                while !block.is_empty() {
                    output.write(&block).await?;
                    block = self.ask(*node, Step::Read { queues: Vec::new() }).await?;
                }
            }
        }
        Ok(())
    }

    async fn end(&self) {
        // A node that does not hear this gives the backup up by itself.
        let _ = self.ask_all(Step::End).await;
    }

    async fn while_keeping_alive<T>(&self, work: impl Future<Output = T>) -> T {
        let keep_alive = async {
            loop {
                tokio::time::sleep(IDLE_LIMIT / 6).await;
                // A node that has had its turn may go down without harm. Any other fails its next step.
                let _ = self.ask_all(Step::KeepAlive).await;
            }
        };
        futures_lite::future::or(work, keep_alive).await
    }

    /// Waits for every node, even if one has failed.
    async fn ask_all(&self, step: Step) -> Result<Vec<(NodeId, Bytes)>> {
        let mut asked = JoinSet::new();
        for node in self.nodes.iter().copied() {
            let (backup, step) = (self.clone(), step.clone());
            asked.spawn(async move { Ok((node, backup.ask(node, step).await?)) });
        }
        asked.join_all().await.into_iter().collect()
    }

    async fn ask(&self, node: NodeId, step: Step) -> Result<Bytes> {
        let is_long = matches!(step, Step::Begin { .. } | Step::Open | Step::Read { .. });
        let answer = async {
            if node == self.me {
                Participant::take(&self.call.node, self.id, step).await
            } else {
                self.send(node, step).await
            }
        };
        match tokio::time::timeout(if is_long { PATIENCE } else { SHORT_PATIENCE }, answer).await {
            Ok(answer) => answer.map_err(|error| self.failure(node, error)),
            Err(_) => Err(self.failure(node, "it has not answered in time")),
        }
    }

    async fn send(&self, node: NodeId, step: Step) -> Result<Bytes> {
        let step = serde_json::to_string(&step).expect("plain data can be encoded");
        let uri = format!("/api/backup/{}?step={}", self.id, utf8_percent_encode(&step, NON_ALPHANUMERIC));
        // A node logs every request but a GET, and there is one for each block.
        match self.call.ask_node(node, &Method::GET, &uri).await {
            Some((status, body)) if status == StatusCode::OK => Ok(body),
            Some((status, body)) => {
                let answer = serde_json::from_slice::<Value>(&body).unwrap_or_default();
                Err(ApiError::Unavailable(answer["reason"].as_str().map_or(format!("status {status}"), String::from)))
            }
            None => Err(ApiError::Unavailable("it cannot be reached".into())),
        }
    }

    fn failure(&self, node: NodeId, reason: impl std::fmt::Display) -> ApiError {
        let members = self.call.node.members();
        let name = if node == self.me { self.call.node.name() } else { members.name(node) };
        ApiError::Unavailable(format!("cannot back up node {name}: {reason}"))
    }
}
