//! Management on the other nodes of a cluster. Each node knows only its own connections and the queues that it runs, so
//! the one that is asked passes the request on in its caller's name, and puts the answers together.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::call::Call;
use super::caller::RequestPeer;
use crate::id::{Name, NodeId};

/// A node that takes longer is left out.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForwardedRequest {
    method: String,
    uri: String,
    /// `None` for the broker's own system user.
    user: Option<Name>,
    reason: Option<Vec<u8>>,
}

/// The status and the body, if the node has answered.
pub type ForwardedResponse = Pin<Box<dyn Future<Output = Option<(u16, Bytes)>> + Send>>;

pub trait OtherNodes: Send + Sync {
    fn ask(self: Arc<Self>, node: NodeId, question: ForwardedRequest) -> ForwardedResponse;
}

/// For another node that asks.
pub async fn answer(router: Router, ForwardedRequest { method, uri, user, reason }: ForwardedRequest) -> (u16, Bytes) {
    let request = Request::builder().method(&*method).uri(uri).extension(RequestPeer::Node(user));
    let request = reason.into_iter().fold(request, |request, reason| request.header("x-reason", reason));
    let Ok(request) = request.body(Body::empty()) else { return (StatusCode::BAD_REQUEST.as_u16(), Bytes::new()) };
    let Ok(response) = TowerToHyperService::new(router).call(request).await;
    (response.status().as_u16(), axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default())
}

/// The path below `/api` that has these parts.
pub fn path(parts: &[&str]) -> String {
    parts.iter().fold("/api".into(), |path, part| format!("{path}/{}", utf8_percent_encode(part, NON_ALPHANUMERIC)))
}

impl Call {
    /// Whether another node has passed it on. It is then answered from this node alone.
    pub fn is_passed_on(&self) -> bool {
        matches!(self.peer, RequestPeer::Node(_))
    }

    fn question(&self, method: &Method, uri: &str) -> ForwardedRequest {
        let reason = self.headers.get("x-reason").map(|reason| reason.as_bytes().into());
        ForwardedRequest { method: method.to_string(), uri: uri.into(), user: self.caller.name().cloned(), reason }
    }

    /// The status and the body of one node's answer, however long that takes.
    pub async fn ask_node(&self, node: NodeId, method: &Method, uri: &str) -> Option<(u16, Bytes)> {
        self.node.others()?.clone().ask(node, self.question(method, uri)).await
    }

    /// The answers of the nodes within reach, in the order of their ids.
    async fn ask_others(&self, method: &Method, uri: &str) -> Vec<(u16, Bytes)> {
        let Some((others, standing)) = self.node.others().zip(self.node.standing().await) else { return Vec::new() };
        let question = self.question(method, uri);
        let (me, mut asked) = (self.node.catalog().membership().map(|membership| membership.me()), JoinSet::new());
        for node in standing.reachable.into_iter().filter(|node| Some(*node) != me) {
            let answered = others.clone().ask(node, question.clone());
            asked.spawn(async move { (node, tokio::time::timeout(PATIENCE, answered).await.ok().flatten()) });
        }
        let mut answers = asked.join_all().await;
        answers.sort_by_key(|(node, _)| *node);
        answers.into_iter().filter_map(|(_, answer)| answer).collect()
    }

    /// What the other nodes have at this path, be it a list or one thing. Asked even for a call that was passed on.
    pub async fn rows_at(&self, path: &str) -> Vec<Value> {
        let answers =
            self.ask_others(&Method::GET, path).await.into_iter().filter(|(status, _)| *status == StatusCode::OK);
        let found = answers.filter_map(|(_, body)| serde_json::from_slice(&body).ok());
        found.flat_map(|found| if let Value::Array(rows) = found { rows } else { vec![found] }).collect()
    }

    /// What the other nodes have at the call's own path, whole and unsorted.
    pub async fn rows_elsewhere(&self) -> Vec<Value> {
        if self.is_passed_on() { Vec::new() } else { self.rows_at(self.uri.path()).await }
    }

    /// Passes the call on as it is. Returns the answer of a node that has what it names.
    pub async fn pass_on(&self, method: &Method) -> Option<Response> {
        let answers =
            if self.is_passed_on() { Vec::new() } else { self.ask_others(method, &self.uri.to_string()).await };
        let (status, body) = answers.into_iter().find(|(status, _)| *status != StatusCode::NOT_FOUND)?;
        Some((StatusCode::from_u16(status).ok()?, [(CONTENT_TYPE, "application/json")], body).into_response())
    }

    /// Adds to each vhost's or exchange's row what the other nodes have counted of it.
    pub async fn add_figures_from_elsewhere(&self, rows: &mut [Value]) {
        let key = |row: &Value| [&row["vhost"], &row["name"]].map(Value::to_string);
        let others = self.rows_elsewhere().await;
        let places = foldhash::HashMap::from_iter(rows.iter().take_while(|_| !others.is_empty()).map(key).zip(0..));
        for (other, place) in others.iter().filter_map(|other| Some((other, *places.get(&key(other))?))) {
            let figures = other.as_object().into_iter().flatten();
            for (name, figure) in figures.filter(|(name, _)| name.starts_with("message") || *name == "cluster_state") {
                add(&mut rows[place][name], figure);
            }
        }
    }
}

/// Sums numbers and joins lists, at any depth.
pub fn add(sum: &mut Value, part: &Value) {
    match (&mut *sum, part) {
        (Value::Object(_), Value::Object(parts)) => parts.iter().for_each(|(name, part)| add(&mut sum[name], part)),
        (Value::Array(items), Value::Array(more)) => items.extend_from_slice(more),
        (Value::Number(one), Value::Number(other)) => {
            *sum = match one.as_u64().zip(other.as_u64()) {
                Some((one, other)) => json!(one + other),
                None => json!(one.as_f64().unwrap_or_default() + other.as_f64().unwrap_or_default()),
            }
        }
        (Value::Null, _) => *sum = part.clone(),
        _ => {}
    }
}
