//! Coordinates a backup: sends each step to all nodes, and streams their blocks to the client. Only a few blocks are in
//! memory at a time.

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

use super::participant::{BackupParticipant, BackupStep, IDLE_LIMIT};
use crate::backup::{self, BackupPlan, BackupRecord, BlockWriter};
use crate::id::NodeId;
use crate::management::call::{ApiCall, ApiReply};
use crate::management::error::{ApiError, Result};

/// How long a node may take to page out its transient messages, to open its logs or to read a block.
const TIMEOUT: Duration = Duration::from_secs(300);
/// How long a node may take for any other step.
const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many queues one request to a node names.
const QUEUES_PER_STEP: usize = 256;

pub async fn download(call: ApiCall) -> ApiReply {
    let backup = BackupCoordinator::new(call).await?;
    let plan = match backup.while_keeping_alive(backup.prepare()).await {
        Ok(plan) => plan,
        Err(error) => {
            backup.end().await;
            return Err(error);
        }
    };
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::spawn(backup.stream(plan, BackupResponse { block_writer: BlockWriter::default(), sender }));
    let blocks = futures_lite::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|block| block.map(Ok::<_, Infallible>))
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(blocks)).into_response())
}

/// The body of the HTTP response, to which the blocks of the backup are written.
struct BackupResponse {
    block_writer: BlockWriter,
    sender: mpsc::Sender<Vec<u8>>,
}

impl BackupResponse {
    async fn write(&mut self, block: &[u8]) -> Result<()> {
        self.sender
            .send(self.block_writer.frame(block))
            .await
            .map_err(|_| ApiError::Unavailable("the client has left".into()))
    }
}

/// One backup in progress, on the node that the client has asked.
#[derive(Clone)]
struct BackupCoordinator {
    call: ApiCall,
    id: u64,
    /// This node. Outside a cluster it has the default id.
    me: NodeId,
    nodes: Vec<NodeId>,
}

impl BackupCoordinator {
    async fn new(call: ApiCall) -> Result<Self> {
        let id = getrandom::u64().map_err(|error| ApiError::Unavailable(error.to_string()))?;
        let me = call.node.catalog().membership().map(|membership| membership.me()).unwrap_or_default();
        let reachable =
            call.node.cluster_status().await.map(|cluster_status| cluster_status.reachable).unwrap_or_default();
        let nodes = reachable.into_iter().filter(|node| *node != me).chain([me]).collect();
        Ok(Self { call, id, me, nodes })
    }

    /// Has every node take a snapshot, and plans which node reads each queue. All nodes pause before the first takes
    /// its snapshot, and none resumes before the last has taken one.
    async fn prepare(&self) -> Result<BackupPlan> {
        self.ask_all(BackupStep::Begin { format: backup::VERSION }).await?;
        self.ask_all(BackupStep::Pause).await?;
        // A queue that is deleted between this and the snapshots comes out empty.
        let catalog = self.call.node.catalog().duplicate();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.ask_all(BackupStep::Snapshot).await?;
        self.ask_all(BackupStep::Resume).await?;
        let mut inventories = BTreeMap::new();
        for (node, json) in self.ask_all(BackupStep::Open).await? {
            inventories.insert(node, serde_json::from_slice(&json).map_err(|error| self.failure(node, error))?);
        }
        let plan = tokio::task::spawn_blocking(move || BackupPlan::new(&catalog, &inventories, now));
        plan.await.map_err(|_| ApiError::stopping())
    }

    async fn stream(self, plan: BackupPlan, mut output: BackupResponse) {
        let last = match self.while_keeping_alive(self.write_blocks(&plan, &mut output)).await {
            Ok(()) => BackupRecord::End,
            Err(error) => {
                tracing::warn!(reason = error.to_string(), "a backup has failed");
                BackupRecord::Abandoned(error.to_string())
            }
        };
        // Ending first lets the client start another backup as soon as it has this one.
        self.end().await;
        let _ = output.write(&last.to_block()).await;
    }

    async fn write_blocks(&self, plan: &BackupPlan, output: &mut BackupResponse) -> Result<()> {
        for block in plan.head_blocks() {
            output.write(&block).await?;
        }
        for (node, queues) in &plan.queues {
            for some in queues.chunks(QUEUES_PER_STEP) {
                let mut block =
                    self.ask(*node, BackupStep::Read { queues: some.iter().map(|id| id.0).collect() }).await?;
                while !block.is_empty() {
                    output.write(&block).await?;
                    block = self.ask(*node, BackupStep::Read { queues: Vec::new() }).await?;
                }
            }
        }
        Ok(())
    }

    async fn end(&self) {
        // A node that misses this step ends the backup when it has been idle for long enough.
        let _ = self.ask_all(BackupStep::End).await;
    }

    async fn while_keeping_alive<T>(&self, work: impl Future<Output = T>) -> T {
        let keep_alive = async {
            loop {
                tokio::time::sleep(IDLE_LIMIT / 6).await;
                // A failure is ignored here. It matters only if the node has more steps to take, and then the next one
                // fails.
                let _ = self.ask_all(BackupStep::KeepAlive).await;
            }
        };
        futures_lite::future::or(work, keep_alive).await
    }

    /// Sends a step to all nodes, and waits for every answer even if one node has failed.
    async fn ask_all(&self, step: BackupStep) -> Result<Vec<(NodeId, Bytes)>> {
        let mut asked = JoinSet::new();
        for node in self.nodes.iter().copied() {
            let backup = self.clone();
            let step = step.clone();
            asked.spawn(async move { Ok((node, backup.ask(node, step).await?)) });
        }
        asked.join_all().await.into_iter().collect()
    }

    async fn ask(&self, node: NodeId, step: BackupStep) -> Result<Bytes> {
        let is_long = matches!(step, BackupStep::Begin { .. } | BackupStep::Open | BackupStep::Read { .. });
        let answer = async {
            if node == self.me {
                BackupParticipant::take(&self.call.node, self.id, step).await
            } else {
                self.send(node, step).await
            }
        };
        match tokio::time::timeout(if is_long { TIMEOUT } else { SHORT_TIMEOUT }, answer).await {
            Ok(answer) => answer.map_err(|error| self.failure(node, error)),
            Err(_) => Err(self.failure(node, "it has not answered in time")),
        }
    }

    async fn send(&self, node: NodeId, step: BackupStep) -> Result<Bytes> {
        let step = serde_json::to_string(&step).expect("plain data can be encoded");
        let uri = format!("/api/backup/{}?step={}", self.id, utf8_percent_encode(&step, NON_ALPHANUMERIC));
        // This is a GET because nodes log all other requests, and there is one request for each block.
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
