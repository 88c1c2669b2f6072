//! Forwards requests to the other nodes of a cluster.
//!
//! Each node knows only its own connections and the queues that it runs. The node that a client asks therefore forwards
//! the request in its caller's name, and combines the answers.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::task::JoinSet;

use super::call::ApiCall;
use super::caller::{ForwardedCaller, RequestPeer};
use crate::id::NodeId;

/// A node that takes longer than this to answer is left out of the result.
const TIMEOUT: Duration = Duration::from_secs(10);

/// An HTTP request without a body, as one node sends it to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForwardedRequest {
    method: String,
    uri: String,
    caller: ForwardedCaller,
    reason: Option<Vec<u8>>,
}

/// Resolves to the status and the body of the answer, or to `None` if the node cannot be reached.
pub type ForwardedResponse = Pin<Box<dyn Future<Output = Option<(u16, Bytes)>> + Send>>;

/// Sends requests to the other nodes. The network layer implements this.
pub trait OtherNodes: Send + Sync {
    fn ask(self: Arc<Self>, node: NodeId, question: ForwardedRequest) -> ForwardedResponse;
}

/// Answers a request that another node has forwarded.
pub async fn answer(
    router: Router,
    ForwardedRequest { method, uri, caller, reason }: ForwardedRequest,
) -> (u16, Bytes) {
    let mut request = Request::builder().method(&*method).uri(uri);
    if let ForwardedCaller::Credentials { authorization, .. } = &caller {
        request = request.header(AUTHORIZATION, &authorization[..]);
    }
    let request = request.extension(RequestPeer::Node(caller));
    let request = reason.into_iter().fold(request, |request, reason| request.header("x-reason", reason));
    let Ok(request) = request.body(Body::empty()) else { return (StatusCode::BAD_REQUEST.as_u16(), Bytes::new()) };
    let Ok(response) = TowerToHyperService::new(router).call(request).await;
    (response.status().as_u16(), axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default())
}

/// The path below `/api` that has these parts.
pub fn path(parts: &[&str]) -> String {
    parts.iter().fold("/api".into(), |path, part| format!("{path}/{}", utf8_percent_encode(part, NON_ALPHANUMERIC)))
}

impl ApiCall {
    /// Whether another node has forwarded this request. It is then answered from this node alone.
    pub fn is_forwarded(&self) -> bool {
        matches!(self.peer, RequestPeer::Node(_))
    }

    fn question(&self, method: &Method, uri: &str) -> ForwardedRequest {
        let reason = self.headers.get("x-reason").map(|reason| reason.as_bytes().into());
        ForwardedRequest {
            method: method.to_string(),
            uri: uri.into(),
            caller: self.caller.forwarded(&self.peer, &self.headers),
            reason,
        }
    }

    /// The status and the body of one node's answer, however long that takes.
    pub async fn ask_node(&self, node: NodeId, method: &Method, uri: &str) -> Option<(u16, Bytes)> {
        self.node.others()?.clone().ask(node, self.question(method, uri)).await
    }

    /// The answers of all other reachable nodes, in the order of their ids.
    async fn ask_others(&self, method: &Method, uri: &str) -> Vec<(u16, Bytes)> {
        let Some((others, cluster_status)) = self.node.others().zip(self.node.cluster_status().await) else {
            return Vec::new();
        };
        let question = self.question(method, uri);
        let me = self.node.catalog().membership().map(|membership| membership.me());
        let mut asked = JoinSet::new();
        for node in cluster_status.reachable.into_iter().filter(|node| Some(*node) != me) {
            let answered = others.clone().ask(node, question.clone());
            asked.spawn(async move { (node, tokio::time::timeout(TIMEOUT, answered).await.ok().flatten()) });
        }
        let mut answers = asked.join_all().await;
        answers.sort_by_key(|(node, _)| *node);
        answers.into_iter().filter_map(|(_, answer)| answer).collect()
    }

    /// The rows that the other nodes return for this path, whether it names a list or one object. They are asked even
    /// if this request was itself forwarded.
    pub async fn remote_rows_at(&self, path: &str) -> Vec<Value> {
        let answers =
            self.ask_others(&Method::GET, path).await.into_iter().filter(|(status, _)| *status == StatusCode::OK);
        let found = answers.filter_map(|(_, body)| serde_json::from_slice(&body).ok());
        found.flat_map(|found| if let Value::Array(rows) = found { rows } else { vec![found] }).collect()
    }

    /// The rows that the other nodes return for this request's path, without its filters or sorting.
    pub async fn remote_rows(&self) -> Vec<Value> {
        if self.is_forwarded() { Vec::new() } else { self.remote_rows_at(self.uri.path()).await }
    }

    /// Forwards the request unchanged, and returns the first answer that is not a 404.
    pub async fn forward(&self, method: &Method) -> Option<Response> {
        let answers =
            if self.is_forwarded() { Vec::new() } else { self.ask_others(method, &self.uri.to_string()).await };
        let (status, body) = answers.into_iter().find(|(status, _)| *status != StatusCode::NOT_FOUND)?;
        Some((StatusCode::from_u16(status).ok()?, [(CONTENT_TYPE, "application/json")], body).into_response())
    }
}
