//! Where the consumers of streams are, and how far they lag.
//!
//! A consumer is listed by the node of its connection, but only its stream's leader knows its position.

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::call::{ApiCall, ApiReply, reply};
use super::error::Result;
use super::managed_node::ManagedNode;
use crate::catalog::QueueKind;
use crate::client::{ConsumerFacts, SessionFacts};
use crate::id::QueueHandle;

/// The position of one consumer, as nodes tell it to each other.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ReaderPosition {
    /// The serial number of the consumer's session, which is unique in a cluster, and its key in that session.
    consumer: (u64, u64),
    /// The offset before that of the next message that it will be sent.
    pub offset: Option<u64>,
    pub offset_lag: u64,
}

impl ManagedNode {
    /// The positions of a stream's active consumers, or `None` if this node does not lead the stream.
    pub(super) async fn reader_positions(&self, stream: QueueHandle) -> Result<Option<Vec<ReaderPosition>>> {
        let found = self
            .ask(stream.shard, move |shard| Some((shard.queue(stream.id)?.stream?, shard.stream_readers(stream.id)?)));
        let Some((facts, readers)) = found.await? else { return Ok(None) };
        let positions = readers.into_iter().filter_map(|(session, key, next_offset)| {
            // Messages that retention has removed will never be sent, so they do not count.
            let offset_lag = facts.bounds.end_offset.saturating_sub(next_offset?.max(facts.bounds.first_offset));
            Some(ReaderPosition {
                consumer: (session.serial, key.0.into()),
                offset: next_offset?.checked_sub(1),
                offset_lag,
            })
        });
        Ok(Some(positions.collect()))
    }
}

/// The positions of the consumers of some streams, wherever those are led.
pub struct ReaderPositions(HashMap<(u64, u64), ReaderPosition>);

impl ReaderPositions {
    /// Finds the positions of those consumers that read streams.
    pub async fn of(call: &ApiCall, consumers: &[&ConsumerFacts]) -> Result<Self> {
        let streams = HashSet::from_iter(consumers.iter().filter(|it| it.options.read.is_some()).map(|it| it.queue));
        let (mut found, mut elsewhere) = (Vec::new(), Vec::new());
        for stream in streams {
            match call.node.reader_positions(stream).await? {
                Some(positions) => found.extend(positions),
                None => elsewhere.push(stream.id.0),
            }
        }
        let rows = match elsewhere[..] {
            [] => Vec::new(),
            [only] => call.remote_rows_at(&format!("/api/stream/readers?id={only}")).await,
            _ => call.remote_rows_at("/api/stream/readers").await,
        };
        found.extend(rows.into_iter().filter_map(|row| serde_json::from_value::<ReaderPosition>(row).ok()));
        Ok(Self(found.into_iter().map(|position| (position.consumer, position)).collect()))
    }

    /// The fields `offset` and `offset_lag` of a consumer's row.
    pub fn fields(&self, session: &SessionFacts, consumer: &ConsumerFacts) -> serde_json::Value {
        let position = self.0.get(&(session.id.serial, consumer.key.0.into()));
        serde_json::json!({ "offset": position.and_then(|it| it.offset), "offset_lag": position.map(|it| it.offset_lag) })
    }
}

/// Answers another node with the positions in the streams that this node leads, or in the one with the given `id`.
pub async fn serve(call: ApiCall) -> ApiReply {
    let only: Option<u64> = call.option("id")?;
    let streams = {
        let catalog = call.node.catalog();
        let queues = call.vhosts(&catalog)?.into_iter().flat_map(|vhost| vhost.topology.queues());
        let wanted = queues.filter(|it| only.is_none_or(|id| id == it.handle.id.0));
        Vec::from_iter(wanted.filter(|it| it.definition.kind() == QueueKind::Stream).map(|it| it.handle))
    };
    let mut positions = Vec::new();
    for stream in streams {
        positions.extend(call.node.reader_positions(stream).await?.unwrap_or_default());
    }
    reply(positions)
}
