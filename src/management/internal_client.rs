//! An in-process client connection for the management API, served by [`crate::frontend::internal`]. Its requests are
//! subject to the HTTP caller's permissions, and to every rule and limit that applies to a network client.

use std::time::Duration;

use tokio::sync::mpsc;

use super::call::{ApiCall, no_access_to_vhost};
use super::error::{ApiError, Result};
use crate::client::{Completion, CreditChange, DeliveryTags, GotMessage, Operation};
use crate::command::Settlement;
use crate::frontend::internal::{EventSink, InternalEvent, InternalLogin, InternalRequest};
use crate::id::{ConnectionId, Name, QueueHandle, ShardId};
use crate::limits;
use crate::message::Message;
use crate::shard::ShardHandles;

/// How long to wait for a shard's answer. Only a blocked publish or a failing disk takes this long.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A connection that an HTTP request opens to declare, publish or get as its caller.
pub struct InternalClient {
    connection: ConnectionGuard,
    events: mpsc::UnboundedReceiver<InternalEvent>,
}

/// Closes the connection when it is dropped, even if the HTTP request is abandoned while the connection is being
/// opened.
struct ConnectionGuard {
    id: ConnectionId,
    shards: ShardHandles,
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        let id = self.id;
        self.shards.operate(id.shard, move |mut shard| shard.hang_up(id));
    }
}

impl InternalClient {
    /// Connects to the vhost in the call's path.
    pub async fn open(call: &ApiCall) -> Result<Self> {
        let vhost = call.name("vhost");
        match call.node.catalog().vhost(&vhost) {
            Ok(vhost) if call.caller.may_connect_to(vhost) => {}
            Ok(_) => return Err(no_access_to_vhost()),
            Err(_) => return Err(ApiError::Missing("vhost_not_found".into())),
        }
        let login = InternalLogin { principal: call.caller.principal().clone(), origin: call.peer.origin(), vhost };
        let (sender, events) = mpsc::unbounded_channel();
        let sink = EventSink::new(move |event| _ = sender.send(event));
        let shards = call.node.shard_handles.clone();
        let opened = call
            .node
            .ask(ShardId::WRITER, move |mut shard| shard.connect(login, sink).map(|id| ConnectionGuard { id, shards }));
        Ok(Self { connection: opened.await??, events })
    }

    /// Opens a connection for one operation.
    pub async fn run(call: &ApiCall, operation: Operation) -> Result<Completion> {
        Self::open(call).await?.call(operation).await
    }

    pub async fn call(&mut self, operation: Operation) -> Result<Completion> {
        self.submit(InternalRequest::Operation(operation));
        match self.next_event().await? {
            InternalEvent::Completed(completion) => Ok(completion),
            event => Err(unexpected(&event)),
        }
    }

    /// Publishes a message and waits for its confirm. Returns whether it was routed to a queue.
    pub async fn publish(&mut self, message: Message) -> Result<bool> {
        if message.property_bytes().len() > limits::PROPERTY_BYTES {
            return Err(ApiError::bad(format!("the properties are larger than {} bytes", limits::PROPERTY_BYTES)));
        }
        self.submit(InternalRequest::Publish(message));
        let mut is_routed = true;
        loop {
            match self.next_event().await? {
                InternalEvent::Returned(_) => is_routed = false,
                InternalEvent::Confirmed(confirm) if confirm.is_accepted => return Ok(is_routed),
                InternalEvent::Confirmed(_) => {
                    return Err(ApiError::bad("Unable to publish message. Check queue limits."));
                }
                event => return Err(unexpected(&event)),
            }
        }
    }

    /// Takes the next message, and leaves it unacked.
    pub async fn get(&mut self, queue: &Name) -> Result<Option<GotMessage>> {
        match self.call(Operation::Get { queue: queue.clone(), no_ack: false }).await? {
            Completion::Got(got) => Ok(Some(got)),
            _ => Ok(None),
        }
    }

    /// Takes up to `count` messages for a consumer, as far as they are there now.
    pub async fn drain(&mut self, consumer_tag: &Name, count: u32) -> Result<Vec<Message>> {
        for change in [CreditChange::Set(count), CreditChange::Drain] {
            self.submit(InternalRequest::ChangeCredit { consumer_tag: consumer_tag.clone(), change });
        }
        let mut messages = Vec::new();
        loop {
            match self.next_event().await? {
                InternalEvent::Delivered { message, .. } => messages.push(message),
                InternalEvent::Drained { .. } => return Ok(messages),
                InternalEvent::Cancelled { .. } => return Err(ApiError::NotFound),
                event => return Err(unexpected(&event)),
            }
        }
    }

    /// Stores an offset in a stream that this connection has opened, and waits until that is safe.
    pub async fn store_offset(&mut self, stream: QueueHandle, name: Name, offset: u64) -> Result<()> {
        self.submit(InternalRequest::StoreOffset { stream, name, offset });
        match self.next_event().await? {
            InternalEvent::Confirmed(confirm) if confirm.is_accepted => Ok(()),
            InternalEvent::Confirmed(_) => Err(ApiError::Unavailable("the stream has not taken the offset".into())),
            event => Err(unexpected(&event)),
        }
    }

    pub fn settle(&mut self, tags: DeliveryTags, settlement: Settlement) {
        self.submit(InternalRequest::Settle(tags, settlement));
    }

    /// Closes the connection. Returns once the queues have applied every ack and reject, and have requeued the messages
    /// that are still unacked.
    pub async fn close(mut self) -> Result<()> {
        self.submit(InternalRequest::Close);
        self.next_event().await.map(drop)
    }

    fn submit(&self, request: InternalRequest) {
        let id = self.connection.id;
        self.connection.shards.operate(id.shard, move |mut shard| shard.submit(id, request));
    }

    /// Waits for the next event. If a refusal has closed the connection, it is returned as the error.
    async fn next_event(&mut self) -> Result<InternalEvent> {
        match tokio::time::timeout(TIMEOUT, self.events.recv()).await {
            Ok(Some(InternalEvent::Closed(Err(refusal)))) => Err(refusal.into()),
            Ok(Some(event)) => Ok(event),
            Ok(None) => Err(ApiError::stopping()),
            Err(_) => Err(ApiError::Unavailable(
                "the broker has not answered in time; it may be short of memory or disk".into(),
            )),
        }
    }
}

fn unexpected(event: &InternalEvent) -> ApiError {
    ApiError::Unavailable(format!("the shard has answered out of turn: {event:?}"))
}
