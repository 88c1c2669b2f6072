//! The routes that show what a node uses its memory for.

use axum::http::Method;
use serde_json::{Value, json};

use crate::management::call::{ApiCall, ApiReply, reply};
use crate::management::error::ApiError;
use crate::management::export::merged;
use crate::management::memory_breakdown::MemoryBreakdown;

/// RabbitMQ's further uses of memory. They are parts of the Erlang runtime, or of features that springhare does not
/// have, and so take none here. Monitoring agents read them by name.
const ABSENT_USES: [&str; 15] = [
    "allocated_unused",
    "atom",
    "metadata_store",
    "metadata_store_ets",
    "metrics",
    "mnesia",
    "msg_index",
    "other_ets",
    "other_proc",
    "plugins",
    "queue_slave_procs",
    "quorum_queue_dlx_procs",
    "reserved_unallocated",
    "stream_queue_coordinator_procs",
    "stream_queue_replica_reader_procs",
];

fn by_use(memory: &MemoryBreakdown, show: impl Fn(u64) -> u64) -> Value {
    let measured = memory.uses.iter().map(|it| (it.key, show(it.bytes)));
    measured.chain(ABSENT_USES.map(|key| (key, 0))).collect()
}

pub fn in_bytes(memory: &MemoryBreakdown) -> Value {
    // RabbitMQ's tools take `erlang` for the memory that the runtime has allocated.
    let total =
        json!({ "rss": memory.resident_bytes, "allocated": memory.allocated_bytes, "erlang": memory.allocated_bytes });
    merged(by_use(memory, |bytes| bytes), json!({ "strategy": "rss", "total": total }))
}

/// As in RabbitMQ, a use that takes any memory at all gets at least one per cent.
fn in_per_cent(memory: &MemoryBreakdown) -> Value {
    let per_cent = |bytes: u64| (100.0 * bytes as f64 / memory.resident_bytes.max(1) as f64).round() as u64;
    merged(by_use(memory, |bytes| per_cent(bytes).max(bytes.min(1))), json!({ "total": 100 }))
}

pub async fn absolute(call: ApiCall) -> ApiReply {
    show(&call, in_bytes).await
}

pub async fn relative(call: ApiCall) -> ApiReply {
    show(&call, in_per_cent).await
}

async fn show(call: &ApiCall, format: fn(&MemoryBreakdown) -> Value) -> ApiReply {
    let name = call.name("node");
    if name.as_str() == call.node.name() {
        return reply(json!({ "memory": format(&MemoryBreakdown::measure(&call.node).await?) }));
    }
    call.node.members().find(&name).filter(|_| !call.is_forwarded()).ok_or(ApiError::NotFound)?;
    match call.forward(&Method::GET).await {
        Some(answer) => Ok(answer),
        None => reply(json!({ "memory": "not_available" })),
    }
}
