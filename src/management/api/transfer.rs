//! The routes that move messages to another queue, and that replay dead letters to the queues in which they died.
//!
//! A message is acked in its source only after its target has synced it.
//!
//! A target refuses messages that would exceed its length limit, whatever its overflow setting, so a move never drops
//! the target's own messages.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use wire::amqp091::Properties;
use wire::value::{TableBuf, Value};

use crate::catalog::{DEFAULT_EXCHANGE, PlacedQueue, QueueKind, QueueSettings, Right};
use crate::client::{DeliveryTags, GotMessage};
use crate::command::Settlement;
use crate::id::Name;
use crate::management::call::{ApiCall, ApiReply, reply};
use crate::management::error::{ApiError, Result};
use crate::management::forwarding;
use crate::management::internal_client::InternalClient;
use crate::message::{DELIVERY_COUNT_HEADER, Message};
use crate::queue::MessageCount;

/// Messages are moved in batches that share one sync. A batch ends when it reaches either limit.
const BATCH_MESSAGES: usize = 256;
const BATCH_BYTES: usize = 4 << 20;
/// The most reasons that an answer gives for messages that were not moved.
const MAX_REASONS: usize = 10;

pub async fn move_all(call: ApiCall) -> ApiReply {
    let source = call.queue_to_take_from()?.definition;
    let destination = call.fields()?.name("destination")?;
    call.vhost(&call.node.catalog())?.topology.queue(&destination)?;
    if destination == source.name {
        return Err(ApiError::bad("'destination' must be another queue"));
    }
    MessageTransfer::new(&call, TransferRoute::To(destination)).run().await
}

pub async fn replay(call: ApiCall) -> ApiReply {
    MessageTransfer::new(&call, TransferRoute::ToLastDeath).run().await
}

/// Where the messages go: to one named queue, or each to the queue of its most recent death.
enum TransferRoute {
    To(Name),
    ToLastDeath,
}

impl TransferRoute {
    /// The name of the message's target queue, and the message as it is to be stored there.
    fn of(&self, message: &Message) -> Option<(Name, Message)> {
        if let Self::To(destination) = self {
            return Some((destination.clone(), readdressed(message, message.address())));
        }
        let death = message.deaths().next()?;
        let Value::Array(keys) = death.get("routing-keys")? else { return None };
        let address = (death.get("exchange")?.as_string()?, keys.iter().next()?.as_string()?);
        Some((death.get("queue")?.as_text()?.into(), readdressed(message, address)))
    }
}

/// A copy with the given exchange and routing key. It keeps its `x-death` history, so that later deaths add to the
/// counts, and loses the delivery count that `basic.get` has added.
fn readdressed(message: &Message, address: (&[u8], &[u8])) -> Message {
    let properties = message.properties();
    let is_kept = |name: &[u8]| name != DELIVERY_COUNT_HEADER.as_bytes();
    let headers = properties.headers.map(|it| TableBuf::from_iter(it.iter().filter(|(name, _)| is_kept(name))));
    let message =
        message.rewritten(address, &Properties { headers: headers.as_ref().map(TableBuf::as_table), ..properties });
    let has_deaths = message.deaths().next().is_some();
    if has_deaths { message.into_dead(false) } else { message }
}

/// A message that has been taken from the source and not yet acked there.
struct PendingMessage {
    delivery_tag: u64,
    message: Message,
}

/// One request to move or replay messages, and its progress.
struct MessageTransfer<'a> {
    call: &'a ApiCall,
    route: TransferRoute,
    moved: u64,
    /// The targets that have refused a message. They are offered no more, so that the messages stay in order.
    stopped: BTreeSet<Name>,
    reasons: BTreeSet<String>,
}

impl<'a> MessageTransfer<'a> {
    fn new(call: &'a ApiCall, route: TransferRoute) -> Self {
        Self { call, route, moved: 0, stopped: BTreeSet::new(), reasons: BTreeSet::new() }
    }

    async fn run(mut self) -> ApiReply {
        let call = self.call;
        let mut wanted = self.call.fields()?.count("count")?.unwrap_or(u64::MAX);
        call.check_permission(|it| it.check_exchange(Right::Write, DEFAULT_EXCHANGE.as_bytes())).await?;
        match self.transfer(&mut wanted).await {
            Err(error) if self.moved == 0 => return Err(error),
            Err(error) => self.note(error.to_string()),
            Ok(()) => {}
        }
        let mut answer = json!({ "moved": self.moved, "left": wanted - self.moved });
        if !self.reasons.is_empty() {
            answer["reason"] = Vec::from_iter(self.reasons).join("; ").into();
        }
        reply(answer)
    }

    /// Moves up to `wanted` messages, and lowers `wanted` to the number that were ready at the start.
    async fn transfer(&mut self, wanted: &mut u64) -> Result<()> {
        let source = self.call.queue_to_take_from()?.definition;
        let mut client = InternalClient::open(self.call).await?;
        let mut seen = 0;
        while seen < *wanted && !matches!(&self.route, TransferRoute::To(only) if self.stopped.contains(only)) {
            let mut batch = Vec::new();
            let mut bytes = 0;
            while seen < *wanted && batch.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
                let got = client.get(&source.name).await?;
                // Messages that arrive later are not moved: they may be replayed messages that have died again.
                *wanted = (*wanted).min(seen + got.as_ref().map_or(0, |got| 1 + u64::from(got.messages_left)));
                let Some(got) = got else { break };
                seen += 1;
                bytes += got.message.weight();
                batch.push(got);
            }
            for (target, messages) in self.by_target(batch) {
                self.offer(target, messages, &mut client).await?;
            }
        }
        client.close().await
    }

    fn by_target(&mut self, batch: Vec<GotMessage>) -> BTreeMap<Name, Vec<PendingMessage>> {
        let mut targets = BTreeMap::<_, Vec<_>>::new();
        for got in batch {
            match self.route.of(&got.message) {
                Some((target, _)) if self.stopped.contains(&target) => {}
                Some((target, message)) => {
                    targets.entry(target).or_default().push(PendingMessage { delivery_tag: got.delivery_tag, message });
                }
                None => self.note("some messages are not dead letters".into()),
            }
        }
        targets
    }

    /// Offers the messages to the target, and acks in the source those that the target has taken.
    async fn offer(
        &mut self,
        target: Name,
        mut messages: Vec<PendingMessage>,
        client: &mut InternalClient,
    ) -> Result<()> {
        let Some((queue, settings)) = self.find(&target) else {
            self.stop(target, "does not exist");
            return Ok(());
        };
        while !messages.is_empty() {
            let fitting = self.count_fitting(&queue, &settings, &messages).await?;
            if fitting == 0 {
                self.stop(target, "has reached its length limit");
                break;
            }
            let (tags, offered): (Vec<_>, _) =
                messages.drain(..fitting).map(|it| (it.delivery_tag, (queue.handle.id, it.message))).unzip();
            let put = self.call.node.request(queue.handle.shard, |mut shard, tell| shard.put(offered, tell));
            let accepted = put.await.ok_or_else(ApiError::stopping)?;
            for (delivery_tag, _) in tags.into_iter().zip(&accepted).filter(|(_, is_taken)| **is_taken) {
                client.settle(DeliveryTags::One(delivery_tag), Settlement::Ack);
                self.moved += 1;
            }
            if !accepted.contains(&false) {
                continue;
            }
            if settings.deduplication_window.is_none() {
                self.stop(target, "has refused a message: it is full, down, or short of memory or disk");
                break;
            }
            self.note(format!("queue '{target}' has refused messages, as it does duplicates"));
            if !accepted.contains(&true) && matches!(self.route, TransferRoute::To(_)) {
                self.stopped.insert(target);
                break;
            }
        }
        Ok(())
    }

    fn find(&self, name: &Name) -> Option<(PlacedQueue, QueueSettings)> {
        let catalog = self.call.node.catalog();
        let topology = &self.call.vhost(&catalog).ok()?.topology;
        // A publisher can forge `x-death`, which must not give access to the broker's hidden queues.
        let queue = topology.find_queue(name.as_bytes()).filter(|it| it.definition.is_listed())?;
        Some((queue.clone(), QueueSettings::of(&queue.definition, &topology.policies().for_queue(&queue.definition))))
    }

    /// How many messages from the start of `messages` fit into the queue. The queue enforces its limit itself, but
    /// could take a small message after it has refused a large one, which would change their order.
    async fn count_fitting(
        &self,
        queue: &PlacedQueue,
        settings: &QueueSettings,
        messages: &[PendingMessage],
    ) -> Result<usize> {
        // The size limit of a stream is its retention, which never refuses a message.
        if queue.definition.kind() == QueueKind::Stream || settings.max_length.or(settings.max_length_bytes).is_none() {
            return Ok(messages.len());
        }
        let mut length = self.length_of(queue).await?;
        let fits = |pending: &&PendingMessage| {
            length = length + MessageCount { count: 1, body_bytes: pending.message.body().len() as u64 };
            !settings.is_exceeded_by(length.count, length.body_bytes)
        };
        Ok(messages.iter().take_while(fits).count())
    }

    async fn length_of(&self, PlacedQueue { handle, definition }: &PlacedQueue) -> Result<MessageCount> {
        let id = handle.id;
        if let Some(facts) = self.call.node.ask(handle.shard, move |shard| shard.queue(id)).await? {
            return Ok(facts.ready + facts.waiting);
        }
        let rows = self.call.remote_rows_at(&forwarding::path(&["queues", &definition.vhost, &definition.name])).await;
        let figure = |name| rows.first().and_then(|row| row[name].as_u64()).unwrap_or(0);
        let count = figure("messages_ready") + figure("messages_delayed");
        Ok(MessageCount { count, body_bytes: figure("message_bytes_ready") })
    }

    fn stop(&mut self, target: Name, why: &str) {
        self.note(format!("queue '{target}' {why}"));
        self.stopped.insert(target);
    }

    fn note(&mut self, reason: String) {
        if self.reasons.len() < MAX_REASONS {
            self.reasons.insert(reason);
        }
    }
}
