//! The publishers and subscriptions of one connection, and the session that serves its requests.

mod arguments;
mod outcomes;
mod requests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use slab::Slab;
use wire::stream::{OffsetSpecification, PublishedEntries, ResponseCode, ServerCommand};

use self::outcomes::PendingRequest;
use super::deferred_offsets::DeferredOffsets;
use super::error::{Result, StreamEnding};
use super::publisher::{StreamPublisher, send_errors};
use super::resources::StreamResources;
use super::subscription::StreamSubscription;
use super::{StreamConnectionFacts, StreamPortSettings};
use crate::catalog::Right;
use crate::client::{ClientContext, Completion, Session, SessionEvent, SessionFacts};
use crate::command::{DeliveryRun, ToSession};
use crate::id::{Millis, Name, QueueHandle, SessionId};
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

/// The number of the session that serves the requests. The others follow it, by their keys.
const CONTROL: u16 = 1;

fn number_of(key: usize) -> u16 {
    CONTROL + 1 + key as u16
}

fn key_of(number: u16) -> usize {
    usize::from(number).wrapping_sub(usize::from(CONTROL) + 1)
}

#[derive(Debug)]
enum StreamRole {
    Publisher(StreamPublisher),
    Subscription(StreamSubscription),
}

/// A publisher or a subscription, with its session and its stream.
#[derive(Debug)]
struct StreamSession {
    session: Session,
    stream: Name,
    handle: QueueHandle,
    role: StreamRole,
}

#[derive(Debug)]
pub struct StreamSessions {
    settings: Arc<StreamPortSettings>,
    /// Opened by the first request that needs it.
    control: Option<Session>,
    pending: Option<PendingRequest>,
    table: Slab<StreamSession>,
    /// The keys in `table`, by the client's ids. A session that is listed here is idle, and any other is starting or
    /// closing.
    publishers: BTreeMap<u8, usize>,
    subscriptions: BTreeMap<u8, usize>,
    /// The keys of the publishers that may have confirms to send.
    confirming: Vec<usize>,
    /// The ids of the new subscriptions, each with the time at which its stream gets the credit of Subscribe.
    first_credits: VecDeque<(Millis, u8)>,
    deferred_offsets: DeferredOffsets,
    last_correlation_id: u32,
    /// The version of the catalog in which all the streams were last found.
    checked_catalog_version: u64,
}

impl StreamSessions {
    pub fn new(settings: Arc<StreamPortSettings>) -> Self {
        Self {
            settings,
            control: None,
            pending: None,
            table: Slab::new(),
            publishers: BTreeMap::new(),
            subscriptions: BTreeMap::new(),
            confirming: Vec::new(),
            first_credits: VecDeque::new(),
            deferred_offsets: DeferredOffsets::default(),
            last_correlation_id: 0,
            checked_catalog_version: 0,
        }
    }

    /// Whether a request waits for an answer. The client's later frames must wait too.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.control.is_none() && self.table.is_empty()
    }

    /// The connection has moved to another shard before it used any stream, so no queue knows its session.
    pub fn forget_control_session(&mut self) {
        debug_assert!(!self.is_busy() && self.table.is_empty(), "a connection moves before it uses a stream");
        self.control = None;
    }

    fn listed(&self) -> impl Iterator<Item = &StreamSession> {
        self.publishers.values().chain(self.subscriptions.values()).map(|key| &self.table[*key])
    }

    pub fn core_facts(&self) -> Vec<SessionFacts> {
        self.listed().filter_map(|listed| listed.session.facts()).collect()
    }

    pub fn facts(&self) -> StreamConnectionFacts {
        let mut facts = StreamConnectionFacts::default();
        for StreamSession { session, stream, handle, role } in self.listed() {
            match role {
                StreamRole::Publisher(it) => facts.publishers.push(it.facts(stream)),
                StreamRole::Subscription(it) => facts.subscriptions.push(it.facts(stream, *handle, session.id())),
            }
        }
        facts
    }

    /// Returns the new session's key. It is not listed under its id yet.
    fn add(
        &mut self,
        stream: Name,
        handle: QueueHandle,
        role: StreamRole,
        connection: &StreamResources,
        core: &mut ClientContext<'_>,
    ) -> std::result::Result<usize, Refusal> {
        if self.table.len() >= limits::STREAM_SESSIONS {
            return Err(RefusalKind::Unavailable.because("too many publishers and subscriptions are still closing"));
        }
        let mut session = Session::open_uncounted(number_of(self.table.vacant_key()), &connection.client, core)?;
        if let StreamRole::Publisher(_) = role {
            session.enable_confirms()?;
        }
        // The stream may have been deleted since it was looked up.
        self.checked_catalog_version = 0;
        Ok(self.table.insert(StreamSession { session, stream, handle, role }))
    }

    /// Frees the id of a listed session, and begins to close the session. It stays in the table until that is done.
    fn remove(&mut self, key: usize, connection: &mut StreamResources) {
        let StreamSession { session, role, .. } = &mut self.table[key];
        let listed_key = match role {
            StreamRole::Publisher(publisher) => {
                publisher.send_confirms(session, connection);
                self.confirming.retain(|other| *other != key);
                self.publishers.remove(&publisher.id())
            }
            StreamRole::Subscription(subscription) => {
                self.first_credits.retain(|(_, id)| *id != subscription.id());
                self.subscriptions.remove(&subscription.id())
            }
        };
        debug_assert_eq!(listed_key, Some(key));
        session.close(&mut connection.client);
    }

    fn keys_where(&self, fits: impl Fn(&StreamSession) -> bool) -> Vec<usize> {
        self.listed().filter(|listed| fits(listed)).map(|listed| key_of(listed.session.id().number)).collect()
    }

    /// Removes all publishers and subscriptions of a stream, and tells the client so.
    fn drop_stream(&mut self, stream: &Name, connection: &mut StreamResources) {
        let keys = self.keys_where(|listed| listed.stream == *stream);
        for key in &keys {
            self.remove(*key, connection);
        }
        if !keys.is_empty() {
            connection.send(ServerCommand::MetadataUpdate { code: ResponseCode::StreamNotAvailable, stream });
        }
    }

    /// Drops the streams that have been deleted.
    #[inline]
    pub fn follow_catalog(&mut self, connection: &mut StreamResources, core: &mut ClientContext<'_>) -> Result {
        if std::mem::replace(&mut self.checked_catalog_version, core.catalog.version()) != core.catalog.version() {
            let topology = connection.client.topology(core.catalog)?;
            core.outbox.charge(self.table.len() / 16);
            let deleted = self.listed().filter(|listed| topology.queue_by_id(listed.handle.id).is_none());
            for stream in Vec::from_iter(deleted.map(|listed| listed.stream.clone())) {
                self.drop_stream(&stream, connection);
            }
        }
        Ok(())
    }

    /// Drops the streams that the user may no longer use as the connection does.
    pub fn review_permissions(&mut self, connection: &mut StreamResources) {
        let refused = self.listed().filter_map(|StreamSession { stream, role, .. }| {
            let right = if let StreamRole::Publisher(_) = role { Right::Write } else { Right::Read };
            Some((stream.clone(), connection.client.review_stream_access(right, stream).err()?))
        });
        for (stream, refusal) in Vec::from_iter(refused) {
            tracing::warn!(peer = %connection.client.origin().peer, reason = %refusal, "taking a stream from a client");
            self.drop_stream(&stream, connection);
        }
    }

    /// When [`StreamSessions::tick`] has work that cannot wait for the shard's next regular call.
    pub fn next_deadline(&self) -> Option<Millis> {
        self.first_credits.front().map(|(due, _)| *due)
    }

    /// `last_held_up` is when a throttle has last kept the client's answers from being read.
    pub fn tick(
        &mut self,
        last_held_up: Millis,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        while let Some((_, id)) = self.first_credits.pop_front_if(|(due, _)| *due <= core.now) {
            self.add_credit(id, 0, connection, core)?;
        }
        let mut cancelled = Vec::new();
        for key in self.publishers.values().chain(self.subscriptions.values()) {
            let StreamSession { stream, role, .. } = &mut self.table[*key];
            match role {
                StreamRole::Publisher(publisher) => publisher.shrink(),
                StreamRole::Subscription(subscription) if subscription.is_update_overdue(core.now, last_held_up) => {
                    return Err(StreamEnding::silent("the client has not answered a ConsumerUpdate in time"));
                }
                StreamRole::Subscription(subscription) if subscription.is_cancellation_overdue(core.now) => {
                    cancelled.push(stream.clone());
                }
                StreamRole::Subscription(_) => {}
            }
        }
        for stream in cancelled {
            self.drop_stream(&stream, connection);
        }
        self.follow_catalog(connection, core)
    }

    #[inline]
    pub fn publish(
        &mut self,
        publisher_id: u8,
        entries: PublishedEntries<'_>,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) {
        match self.publishers.get(&publisher_id).map(|key| &mut self.table[*key]) {
            Some(StreamSession { session, handle, role: StreamRole::Publisher(publisher), .. }) => {
                publisher.publish(entries, *handle, session, connection, core);
            }
            _ => {
                let ids = Vec::from_iter(entries.flatten().map(|entry| entry.publishing_id));
                core.outbox.charge(ids.len() / 64);
                send_errors(publisher_id, &ids, ResponseCode::PublisherDoesNotExist, connection);
            }
        }
    }

    pub fn send_confirms(&mut self, connection: &mut StreamResources) {
        for key in self.confirming.drain(..) {
            if let StreamSession { session, role: StreamRole::Publisher(publisher), .. } = &mut self.table[key] {
                publisher.send_confirms(session, connection);
            }
        }
    }

    pub fn add_credit(
        &mut self,
        subscription_id: u8,
        credit: u16,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        match self.subscriptions.get(&subscription_id).map(|key| &mut self.table[*key]) {
            Some(StreamSession { session, role: StreamRole::Subscription(subscription), .. }) => {
                subscription.add_credit(credit, session, core.outbox)?
            }
            _ => connection.send(ServerCommand::CreditResponse {
                code: ResponseCode::SubscriptionIdDoesNotExist,
                subscription_id,
            }),
        }
        Ok(())
    }

    /// An answer for a subscription that has ended meanwhile has no effect.
    pub fn take_update_answer(
        &mut self,
        correlation_id: u32,
        offset: OffsetSpecification,
        core: &mut ClientContext<'_>,
    ) {
        core.outbox.charge(self.subscriptions.len() / 16);
        for key in self.subscriptions.values() {
            if let StreamSession { session, role: StreamRole::Subscription(subscription), .. } = &mut self.table[*key] {
                subscription.take_update_answer(correlation_id, offset, session, core.outbox);
            }
        }
    }

    #[inline]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, connection: &mut StreamResources, core: &mut ClientContext<'_>) {
        if let Some(StreamSession { session, role: StreamRole::Subscription(subscription), .. }) =
            self.table.get_mut(key_of(run.session.number)).filter(|it| it.session.id() == run.session)
        {
            subscription.deliver(run, session, connection, core);
        }
    }

    /// The output is no longer congested.
    pub fn return_byte_credit(&mut self, connection: &mut StreamResources, core: &mut ClientContext<'_>) {
        connection.client.stop_withholding_credit();
        for key in self.subscriptions.values() {
            self.table[*key].session.return_all_byte_credit(&mut connection.client, core.outbox);
        }
    }

    fn session(&mut self, number: u16) -> Option<&mut Session> {
        match number {
            CONTROL => self.control.as_mut(),
            _ => self.table.get_mut(key_of(number)).map(|it| &mut it.session),
        }
    }

    /// Takes any command except a delivery and a throttle.
    pub fn handle(
        &mut self,
        to: SessionId,
        command: ToSession,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        let Some(session) = self.session(to.number).filter(|session| session.id() == to) else { return Ok(()) };
        let event = session.handle(command, &mut connection.client, core);
        let key = key_of(to.number);
        if !session.is_busy() && session.take_confirm_notice() {
            self.confirming.push(key);
        }
        match event {
            Ok(None | Some(SessionEvent::Drained { .. })) => {}
            Ok(Some(SessionEvent::Completed(completion))) => self.take_outcome(Ok(completion), connection, core)?,
            Err(refusal) => self.take_outcome(Err(refusal), connection, core)?,
            Ok(Some(SessionEvent::Cancelled { .. })) => {
                if let StreamRole::Subscription(subscription) = &mut self.table[key].role {
                    subscription.note_cancellation(core.now);
                }
            }
            Ok(Some(SessionEvent::ConsumerUpdate { is_active, .. })) => {
                if let StreamRole::Subscription(subscription) = &mut self.table[key].role {
                    self.last_correlation_id = self.last_correlation_id.wrapping_add(1);
                    subscription.send_update(self.last_correlation_id, is_active, core.now, connection);
                }
            }
        }
        Ok(())
    }

    /// Lets closing sessions work until the outbox's effort has reached `until`.
    pub fn do_jobs(&mut self, until: usize, connection: &mut StreamResources, core: &mut ClientContext<'_>) {
        while let most @ 1.. = until.saturating_sub(core.outbox.effort())
            && let Some(number) = connection.client.next_due_job()
        {
            core.outbox.charge(1);
            let session = self.session(number).expect("a session is kept until it has closed");
            match (session.work(most, &mut connection.client, core.outbox), number) {
                (Some(Completion::Closed), CONTROL) => self.control = None,
                (Some(Completion::Closed), _) => {
                    self.table.remove(key_of(number));
                    self.finish_unsubscribing(key_of(number), connection);
                }
                _ => {}
            }
        }
    }

    /// Whether [`StreamSessions::write_offsets`] has something to write.
    #[inline]
    pub fn has_deferred_offsets(&self) -> bool {
        !self.deferred_offsets.is_empty()
    }

    pub fn can_defer_offset(&self) -> bool {
        !self.deferred_offsets.is_full()
    }

    pub fn write_offsets(&mut self, connection: &mut StreamResources, core: &mut ClientContext<'_>) {
        if let Some(control) = &mut self.control {
            self.deferred_offsets.write_all(control, &mut connection.client, core.outbox);
        }
    }

    /// Begins to close all sessions. No request may be pending.
    pub fn close_all(&mut self, connection: &mut StreamResources, core: &mut ClientContext<'_>) {
        self.write_offsets(connection, core);
        for key in self.keys_where(|_| true) {
            self.remove(key, connection);
        }
        if let Some(control) = &mut self.control {
            control.close(&mut connection.client);
        }
    }
}
