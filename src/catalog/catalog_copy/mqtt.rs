//! Applying the changes to MQTT sessions and retained messages.
//!
//! A session is logged before its queues and erased after them, so no crash leaves a queue that no session would end.

use std::sync::Arc;

use super::Catalog;
use crate::catalog::mqtt::{
    MqttAction, MqttChange, MqttSession, Presence, RetainedMessage, SessionClaim, SessionExtras, SessionQueue,
    SharedSubscription, Will,
};
use crate::catalog::{Change, ChangeOutcome, Definition, Effect, PlacedQueue, Topology};
use crate::id::{Millis, Name};
use crate::limits;
use crate::message::mqtt::with_expiry_from;
use crate::refusal::{Refusal, RefusalKind};

impl Catalog {
    pub(super) fn execute_mqtt(
        &mut self,
        MqttChange { vhost, now, action, resulting_session }: &MqttChange,
        effects: &mut Vec<Effect>,
    ) -> Result<ChangeOutcome, Refusal> {
        self.topology(vhost)?;
        let mut edit =
            MqttEdit { catalog: self, vhost, now: *now, effects, shared: resulting_session.get(), last_put: None };
        let outcome = edit.execute(action);
        if let Some(session) = edit.last_put {
            resulting_session.get_or_init(|| session);
        }
        outcome
    }
}

/// One change in a vhost that exists.
struct MqttEdit<'a> {
    catalog: &'a mut Catalog,
    vhost: &'a Name,
    now: Millis,
    effects: &'a mut Vec<Effect>,
    /// See [`MqttChange::resulting_session`].
    shared: Option<&'a Arc<MqttSession>>,
    last_put: Option<Arc<MqttSession>>,
}

impl MqttEdit<'_> {
    fn execute(&mut self, action: &MqttAction) -> Result<ChangeOutcome, Refusal> {
        match action {
            MqttAction::Connect { by, new_id, is_clean_start, expiry_seconds, will } => {
                self.connect(by, *new_id, *is_clean_start, *expiry_seconds, will)?;
            }
            MqttAction::Subscribe { by, changes, joined, left } => return self.subscribe(by, changes, joined, left),
            MqttAction::Save { by, in_flight, retained } => {
                let mut session = self.claimed(by)?;
                if let Some(in_flight) = in_flight {
                    session.change_extras(|extras| extras.in_flight = in_flight.clone());
                    self.put_session(session);
                }
                return Ok(self.retain(retained));
            }
            MqttAction::Disconnect { by, expiry_seconds, keeps_will, in_flight } => {
                let presence = Presence::Disconnected { since: self.now };
                let mut session = MqttSession { presence, expiry_seconds: *expiry_seconds, ..self.claimed(by)? };
                session.change_extras(|extras| {
                    extras.will.take_if(|_| !keeps_will);
                    if let Some(in_flight) = in_flight {
                        extras.in_flight = in_flight.clone();
                    }
                });
                self.put_or_end(session);
            }
            MqttAction::ExpireSession { client_id } => {
                if let Some(session) = self.session(client_id) {
                    self.put_or_end(session);
                }
            }
            MqttAction::EndSession { client_id } => {
                if let Some(session) = self.session(client_id) {
                    let presence = Presence::Disconnected { since: self.now };
                    self.put_or_end(MqttSession { presence, expiry_seconds: 0, ..session });
                }
            }
            MqttAction::ExpireRetained { topic } => {
                if let Some(message) = self.topology().retained.get(topic).filter(|it| it.expires_at() <= self.now) {
                    self.apply(Change::Remove(Definition::Retained(message.clone())));
                }
            }
        }
        Ok(ChangeOutcome::Done)
    }

    fn topology(&self) -> &Topology {
        self.catalog.topology(self.vhost).expect("no change of MQTT removes its vhost")
    }

    fn apply(&mut self, change: Change) {
        self.catalog.execute(&change, self.effects).expect("only a missing vhost would refuse this");
    }

    fn session(&self, client_id: &str) -> Option<MqttSession> {
        self.topology().mqtt_sessions.get(client_id).map(|session| MqttSession::clone(session))
    }

    fn claimed(&self, by: &SessionClaim) -> Result<MqttSession, Refusal> {
        let session = self.session(&by.client_id).filter(|session| session.connection() == Some(by.connection));
        session.ok_or_else(|| RefusalKind::Locked.because("another connection has taken the session over"))
    }

    fn put_session(&mut self, session: MqttSession) {
        let session = self.shared.filter(|shared| ***shared == session).cloned().unwrap_or_else(|| session.into());
        self.last_put = Some(session.clone());
        self.apply(Change::Put(Definition::MqttSession(session)));
    }

    fn connect(
        &mut self,
        by: &SessionClaim,
        new_id: u64,
        is_clean_start: bool,
        expiry_seconds: u32,
        will: &Option<Will>,
    ) -> Result<(), Refusal> {
        match self.session(&by.client_id) {
            Some(mut earlier) => {
                if earlier.connection().is_some() {
                    earlier.presence = Presence::Disconnected { since: self.now };
                }
                if is_clean_start {
                    earlier.expiry_seconds = 0;
                    earlier.presence = Presence::Disconnected { since: self.now };
                }
                // Only the timers end a session that has waited too long, since they know of a step of the clock.
                if earlier.expiry_seconds > 0 {
                    earlier.expiry_seconds = MqttSession::FOR_EVER;
                }
                self.end_what_is_due(&mut earlier);
            }
            None if self.topology().mqtt_sessions.count() >= limits::MQTT_SESSIONS => {
                let reason = format!("vhost '{}' has {} MQTT sessions", self.vhost, limits::MQTT_SESSIONS);
                return Err(RefusalKind::OverQuota.because(reason));
            }
            None if is_clean_start => self.delete_queues(&by.client_id),
            None => {}
        }
        let earlier = self.session(&by.client_id);
        // Queues without a session have been imported, and are adopted.
        let has_queue = self.find_queues(&by.client_id).map(|queue| queue.is_some());
        let mut extras = earlier.as_ref().and_then(|it| it.extras.as_deref()).cloned().unwrap_or_default();
        let shared_count = extras.shared_subscriptions.len();
        extras.shared_subscriptions.retain(|it| self.topology().find_queue(it.queue.as_bytes()).is_some());
        // If a queue has been deleted, the client must be told to subscribe again. It then forgets what is in flight.
        let whole = earlier.as_ref().filter(|earlier| {
            let has_lost_queue = earlier.has_queue.iter().zip(has_queue).any(|(had, has)| *had && !has);
            !has_lost_queue && extras.shared_subscriptions.len() == shared_count
        });
        let in_flight = if whole.is_some() { extras.in_flight } else { Default::default() };
        let (node, boot) = self.catalog.membership().map(|membership| membership.proposing_run()).unwrap_or_default();
        let mut session = MqttSession {
            vhost: self.topology().name().clone(),
            client_id: by.client_id.clone(),
            id: whole.map_or(new_id, |earlier| earlier.id),
            presence: Presence::Connected { connection: by.connection, node, boot },
            expiry_seconds,
            is_stored: expiry_seconds > 0 || earlier.is_some() || has_queue.contains(&true),
            was_present: whole.is_some() || earlier.is_none() && has_queue.contains(&true),
            has_queue,
            extras: None,
        };
        let shared_subscriptions = extras.shared_subscriptions;
        session.change_extras(|it| *it = SessionExtras { will: will.clone(), shared_subscriptions, in_flight });
        self.put_session(session);
        Ok(())
    }

    fn subscribe(
        &mut self,
        by: &SessionClaim,
        changes: &[Change],
        joined: &[SharedSubscription],
        left: &[Name],
    ) -> Result<ChangeOutcome, Refusal> {
        let mut session = self.claimed(by)?;
        session.change_extras(|SessionExtras { shared_subscriptions: all, .. }| {
            all.retain(|old| !left.contains(&old.queue) && joined.iter().all(|new| new.queue != old.queue));
            all.extend_from_slice(joined);
        });
        session.is_stored |= !joined.is_empty();
        self.put_session(session.clone());
        let outcome = self.catalog.execute_all(changes, self.effects);
        session.has_queue = self.find_queues(&by.client_id).map(|queue| queue.is_some());
        session.change_extras(|extras| {
            extras.shared_subscriptions.retain(|it| self.topology().find_queue(it.queue.as_bytes()).is_some());
        });
        self.put_session(session);
        for queue in left {
            self.delete_shared_queue(queue, 0);
        }
        Ok(outcome)
    }

    fn put_or_end(&mut self, mut session: MqttSession) {
        if !self.end_what_is_due(&mut session) {
            self.put_session(session);
        }
    }

    /// Publishes the will and ends the session, as far as their times have come. Returns whether the session has ended.
    fn end_what_is_due(&mut self, session: &mut MqttSession) -> bool {
        if session.will_is_due_at() <= self.now
            && let Some(will) = session.change_extras(|extras| extras.will.take())
        {
            self.publish(will);
        }
        let has_ended = session.ends_at() <= self.now;
        if has_ended {
            self.delete_queues(&session.client_id);
            for subscription in session.shared_subscriptions() {
                self.delete_shared_queue(&subscription.queue, 1);
            }
            self.apply(Change::Remove(Definition::MqttSession(session.clone().into())));
        }
        has_ended
    }

    fn publish(&mut self, will: Will) {
        let message = with_expiry_from(will.message.message(), self.now);
        let message = Arc::new(RetainedMessage::new(self.vhost.clone(), &message));
        if will.is_retained {
            self.retain(std::slice::from_ref(&message));
        }
        self.effects.push(Effect::WillIsDue(message));
    }

    fn retain(&mut self, messages: &[Arc<RetainedMessage>]) -> ChangeOutcome {
        let has_room = self.topology().retained.have_room_for(messages);
        for message in messages {
            if message.is_removal() {
                self.apply(Change::Remove(Definition::Retained(message.clone())));
            } else if has_room {
                self.apply(Change::Put(Definition::Retained(message.clone())));
            }
        }
        if has_room {
            return ChangeOutcome::Done;
        }
        let (most_messages, most_bytes) = (limits::RETAINED_MESSAGES, limits::RETAINED_BYTES);
        let reason = format!("a vhost retains at most {most_messages} messages and {most_bytes} bytes");
        ChangeOutcome::PartlyRefused(RefusalKind::OverLimit.because(reason))
    }

    /// The session's queues. One that is exclusive to another client is not the session's, whatever its name.
    fn find_queues(&self, client_id: &str) -> [Option<PlacedQueue>; 2] {
        let connection = self.topology().mqtt_sessions.get(client_id).and_then(|session| session.connection());
        SessionQueue::BOTH.map(|queue| {
            let found = self.topology().find_queue(queue.name(client_id).as_bytes());
            found.filter(|found| found.definition.check_access(connection).is_ok()).cloned()
        })
    }

    fn delete_queues(&mut self, client_id: &str) {
        for queue in self.find_queues(client_id).into_iter().flatten() {
            self.apply(Change::ForgetQueue(queue));
        }
    }

    /// Deletes the queue of a shared subscription, unless it has more members than the `leaving` ones.
    fn delete_shared_queue(&mut self, name: &Name, leaving: usize) {
        if self.topology().mqtt_sessions.members_of(name) <= leaving
            && let Some(queue) = self.topology().find_queue(name.as_bytes())
        {
            self.apply(Change::ForgetQueue(queue.clone()));
        }
    }
}
