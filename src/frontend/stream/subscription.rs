//! One subscription: what its properties ask for, its credit, and the chunks that it is sent.

use std::collections::VecDeque;

use bytes::Bytes;
use wire::stream::{OffsetSpecification, ServerCommand, StringMap, put_deliver_head};

use super::StreamSubscriptionFacts;
use super::resources::StreamResources;
use crate::catalog::Topology;
use crate::client::{ClientContext, ConsumerOptions, CreditChange, DeliveredChunk, Session, partition_index};
use crate::command::{DeliveryRun, GroupMembership, Outbox, ReadFrom, ReadOptions, ReadUnit};
use crate::frontend::SocketOutput;
use crate::frontend::output::UNCOPIED_BODY_BYTES;
use crate::id::{Millis, Name, QueueHandle, SessionId};
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

/// A ConsumerUpdate that the client has yet to answer.
#[derive(Clone, Copy, Debug)]
struct AwaitedUpdate {
    correlation_id: u32,
    is_active: bool,
    deadline: Millis,
}

#[derive(Debug)]
pub struct StreamSubscription {
    id: u8,
    /// Its name in the core, which is also the consumer tag that an operator sees.
    tag: Name,
    from: ReadFrom,
    properties: Vec<(Box<str>, Box<str>)>,
    is_in_group: bool,
    is_active: bool,
    awaited_updates: VecDeque<AwaitedUpdate>,
    credits: u32,
    /// The credit of Subscribe, until the stream has been given it.
    withheld_credit: u32,
    cancelled_at: Option<Millis>,
    consumed: u64,
    last_offset: Option<u64>,
}

impl StreamSubscription {
    /// Checks a Subscribe, and returns the subscription with the consumer to start for it.
    pub fn new(
        id: u8,
        stream: Name,
        offset: OffsetSpecification,
        credit: u16,
        properties: StringMap<'_>,
        topology: &Topology,
    ) -> Result<(Self, ConsumerOptions), Refusal> {
        let from = start_at(offset).ok_or_else(|| RefusalKind::Invalid.because("a subscription needs an offset"))?;
        let read = read_options(from, &stream, properties, topology)?;
        // A member of a group gets no chunk before it has answered a ConsumerUpdate.
        let withheld_credit = if read.group.is_none() { credit.into() } else { 0 };
        let subscription = Self {
            id,
            tag: format!("stream.subid-{id}").as_str().into(),
            from,
            properties: properties.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            is_in_group: read.group.is_some(),
            is_active: read.group.is_none(),
            awaited_updates: VecDeque::new(),
            credits: credit.into(),
            withheld_credit,
            cancelled_at: None,
            consumed: 0,
            last_offset: None,
        };
        let options = ConsumerOptions {
            tag: subscription.tag.clone(),
            queue: stream,
            no_ack: true,
            credit: Some(u32::from(credit) - withheld_credit),
            read: Some(read.into()),
            ..ConsumerOptions::default()
        };
        Ok((subscription, options))
    }

    pub fn id(&self) -> u8 {
        self.id
    }

    pub fn facts(&self, stream: &Name, queue: QueueHandle, session: SessionId) -> StreamSubscriptionFacts {
        StreamSubscriptionFacts {
            id: self.id,
            stream: stream.clone(),
            queue,
            session,
            credits: self.credits,
            consumed: self.consumed,
            offset: self.last_offset,
            properties: self.properties.clone(),
            is_active: self.is_active,
            activity_status: match (self.is_in_group, self.is_active) {
                (false, _) => "up",
                (true, true) => "single_active",
                (true, false) => "waiting",
            },
        }
    }

    /// Also gives the stream the credit of Subscribe, the first time.
    pub fn add_credit(&mut self, credit: u16, session: &mut Session, outbox: &mut Outbox) -> Result<(), Refusal> {
        self.credits = self.credits.saturating_add(credit.into());
        let added = u32::from(credit) + std::mem::take(&mut self.withheld_credit);
        session.change_credit(&self.tag, CreditChange::Add(added), outbox)
    }

    /// The stream is being deleted. A client that is told so asks for its metadata at once, and must not find it there.
    pub fn note_cancellation(&mut self, now: Millis) {
        self.cancelled_at = Some(now);
    }

    /// Whether the client must be told of the cancellation, although the catalog still has the stream.
    pub fn is_cancellation_overdue(&self, now: Millis) -> bool {
        self.cancelled_at.is_some_and(|then| now > then + limits::CANCELLED_SUBSCRIPTION_MILLIS)
    }

    pub fn deliver(
        &mut self,
        run: DeliveryRun<'_>,
        session: &mut Session,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) {
        let StreamResources { client, output, wants_committed_chunk, .. } = connection;
        session.deliver_chunks(run, client, core, |chunk| {
            self.credits = self.credits.saturating_sub(1);
            self.consumed += u64::from(chunk.header.records);
            self.last_offset = chunk.header.end_offset().checked_sub(1);
            send_chunk(self.id, chunk, wants_committed_chunk.then_some(chunk.committed_chunk_offset), output);
            output.congestion()
        });
    }

    /// Tells the client that this member of a group is to become active, or to stop.
    pub fn send_update(&mut self, correlation_id: u32, is_active: bool, now: Millis, connection: &mut StreamResources) {
        self.is_active = is_active;
        let deadline = now + limits::CONSUMER_UPDATE_MILLIS;
        self.awaited_updates.push_back(AwaitedUpdate { correlation_id, is_active, deadline });
        connection.send(ServerCommand::ConsumerUpdate { correlation_id, subscription_id: self.id, active: is_active });
    }

    /// Does nothing unless the answer is for this subscription. One without an offset leaves that of Subscribe.
    pub fn take_update_answer(
        &mut self,
        correlation_id: u32,
        offset: OffsetSpecification,
        session: &mut Session,
        outbox: &mut Outbox,
    ) {
        let index = self.awaited_updates.iter().position(|update| update.correlation_id == correlation_id);
        if let Some(update) = index.and_then(|index| self.awaited_updates.remove(index)) {
            let from = update.is_active.then(|| start_at(offset).unwrap_or(self.from));
            session.answer_consumer_update(&self.tag, from, outbox);
        }
    }

    /// Whether the client holds up its group by not answering. The time starts anew while the broker is not reading.
    pub fn is_update_overdue(&self, now: Millis, last_held_up: Millis) -> bool {
        let excused_until = last_held_up + limits::CONSUMER_UPDATE_MILLIS;
        self.awaited_updates.front().is_some_and(|update| now > update.deadline.max(excused_until))
    }
}

#[inline]
fn send_chunk(id: u8, chunk: DeliveredChunk<'_>, committed_chunk_id: Option<u64>, output: &mut SocketOutput) {
    let bytes = chunk.message.body();
    put_deliver_head(output.buffer(), id, committed_chunk_id, bytes.len());
    if bytes.len() < UNCOPIED_BODY_BYTES {
        output.buffer().extend_from_slice(bytes);
    } else {
        output.push_shared(chunk.message.shared_body());
    }
}

fn start_at(offset: OffsetSpecification) -> Option<ReadFrom> {
    Some(match offset {
        OffsetSpecification::None => return None,
        OffsetSpecification::First => ReadFrom::First,
        OffsetSpecification::Last => ReadFrom::Last,
        OffsetSpecification::Next => ReadFrom::Next,
        OffsetSpecification::Offset(offset) => ReadFrom::Offset(offset),
        OffsetSpecification::Timestamp(millis) => ReadFrom::Time(millis.try_into().unwrap_or(0)),
    })
}

fn read_options(
    from: ReadFrom,
    stream: &Name,
    properties: StringMap<'_>,
    topology: &Topology,
) -> Result<ReadOptions, Refusal> {
    let filters = properties.iter().filter(|(name, _)| name.starts_with("filter."));
    let property_bytes: usize = properties.iter().map(|(name, value)| 4 + name.len() + value.len()).sum();
    if property_bytes > limits::SUBSCRIPTION_PROPERTY_BYTES || filters.clone().count() > limits::FILTER_VALUES {
        let (bytes, values) = (limits::SUBSCRIPTION_PROPERTY_BYTES, limits::FILTER_VALUES);
        let reason = format!("a subscription has at most {bytes} bytes of properties, and {values} filter values");
        return Err(RefusalKind::OverLimit.because(reason));
    }
    let is_on = |name| properties.get(name) == Some("true");
    let group = match properties.get("name") {
        Some(name) if name.len() > limits::NAME_BYTES => {
            return Err(RefusalKind::Invalid.because(format!("a name has at most {} bytes", limits::NAME_BYTES)));
        }
        _ if !is_on("single-active-consumer") => None,
        None => return Err(RefusalKind::Invalid.because("a single active consumer needs a name")),
        Some(name) => {
            let partition = properties.get("super-stream").and_then(|it| partition_index(topology, it, stream));
            Some(GroupMembership { name: name.into(), partition: partition.unwrap_or(0), is_resuming: false })
        }
    };
    Ok(ReadOptions {
        from,
        unit: ReadUnit::Chunk,
        filter_values: filters.map(|(_, value)| Bytes::copy_from_slice(value.as_bytes())).collect(),
        match_unfiltered: is_on("match-unfiltered"),
        group,
        ..ReadOptions::default()
    })
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr};

    use wire::stream::List;

    use super::*;
    use crate::auth::Origin;
    use crate::catalog::{Catalog, Definition};
    use crate::client::{Client, ClientKind};
    use crate::id::{ConnectionId, ShardId};

    #[test]
    fn an_update_is_overdue_after_a_minute_in_which_the_client_was_read() {
        let mut catalog = Catalog::new(1, 1);
        assert!(Definition::defaults().iter().all(|definition| catalog.restore(definition)));
        let (properties, topology) =
            ([("single-active-consumer", "true"), ("name", "g")], catalog.topology("/").unwrap());
        let wanted =
            StreamSubscription::new(0, "s".into(), OffsetSpecification::First, 1, List::new(&properties), topology);
        let (mut member, _) = wanted.unwrap();
        assert!(!member.is_update_overdue(100_000, 0));

        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 1));
        let id = ConnectionId { shard: ShardId(0), slot: 0, serial: 1 };
        let client = Client::new(id, Origin::new(address, address), ClientKind::Network, 0);
        member.send_update(1, true, 1000, &mut StreamResources::new(client, 4096));
        assert_eq!([61_000, 61_001].map(|now| member.is_update_overdue(now, 0)), [false, true]);
        assert_eq!([90_000, 90_001].map(|now| member.is_update_overdue(now, 30_000)), [false, true]);
    }
}
