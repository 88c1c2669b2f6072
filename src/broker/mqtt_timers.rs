//! What must happen to MQTT sessions and retained messages while no connection looks after them: wills are published,
//! and sessions and messages expire.
//!
//! The first shard of every node keeps these timers. The catalog decides whether a time has come, so it does no harm if
//! several nodes propose the same change.

use std::collections::BTreeSet;

use crate::catalog::mqtt::{MqttAction, MqttChange, MqttSession, Presence, RetainedMessage, SessionClaim};
use crate::catalog::{Catalog, Change, Definition, Effect, Membership, RouteTargets};
use crate::command::{Outbox, Proposer, PublishSource, Sender};
use crate::id::{ConnectionId, Millis, NEVER, Name};

const CHANGES_PER_TURN: usize = 256;
/// Each node of a cluster waits this much longer than the one before it, so that usually only one proposes a change.
const STAGGER_MILLIS: u64 = 500;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Expiring {
    Session { client_id: Name },
    Retained { topic: Name },
}

/// A time of the wall clock, a vhost, and what expires there.
type MqttTimer = (Millis, Name, Expiring);

#[derive(Default)]
pub struct MqttTimers {
    timers: BTreeSet<MqttTimer>,
    /// The sessions whose connections have ended with their node, each with its vhost.
    abandoned: Vec<(Name, SessionClaim)>,
    delay_millis: u64,
}

impl MqttTimers {
    pub fn new(catalog: &Catalog) -> Self {
        let mut timers = Self::default();
        for topology in catalog.vhosts().map(|vhost| &vhost.topology) {
            timers.timers.extend(topology.mqtt_sessions.iter().filter_map(|session| session_timer(session)));
            timers.timers.extend(topology.retained.iter().filter_map(|message| retained_timer(message)));
        }
        timers.review_members(catalog);
        timers
    }

    /// Must be shown every effect of the catalog's changes.
    pub fn follow(&mut self, effect: &Effect, catalog: &Catalog, outbox: &mut Outbox) {
        // An entry is removed after its successor has been added, so the timer is taken from the catalog as it is now.
        let (former, current) = match effect {
            Effect::Added(Definition::MqttSession(it)) | Effect::Removed(Definition::MqttSession(it)) => {
                let current = catalog.topology(&it.vhost).ok().and_then(|vhost| vhost.mqtt_sessions.get(&it.client_id));
                (session_timer(it), current.and_then(|session| session_timer(session)))
            }
            Effect::Added(Definition::Retained(it)) | Effect::Removed(Definition::Retained(it))
                if it.expires_at() != NEVER =>
            {
                let current = catalog.topology(&it.vhost).ok().and_then(|vhost| vhost.retained.get(&it.topic()));
                (retained_timer(it), current.and_then(|message| retained_timer(message)))
            }
            Effect::WillIsDue(will) if catalog.has_proposed_last_change() => return publish(will, catalog, outbox),
            Effect::PlacementChanged(None) => return self.review_members(catalog),
            _ => return,
        };
        if let Some(former) = former {
            self.timers.remove(&former);
        }
        self.timers.extend(current);
    }

    /// Finds the sessions whose nodes have stopped. Outside a cluster this runs only at the start, and finds all that
    /// were connected.
    fn review_members(&mut self, catalog: &Catalog) {
        let membership = catalog.membership();
        self.delay_millis = membership.map_or(0, |membership| STAGGER_MILLIS * nodes_before_this(membership));
        let sessions = catalog.vhosts().flat_map(|vhost| vhost.topology.mqtt_sessions.iter());
        self.abandoned = Vec::from_iter(sessions.filter_map(|session| {
            let connection = abandoned_connection(session, membership)?;
            Some((session.vhost.clone(), SessionClaim { client_id: session.client_id.clone(), connection }))
        }));
    }

    /// The wall clock has been set forward from `former_time`, as after the start of a machine without a battery. That
    /// must not shorten the wait of the sessions that were disconnected by the former clock. A timer that becomes stale
    /// by this fires without an effect.
    pub fn postpone_sessions(&mut self, millis: u64, former_time: Millis, catalog: &Catalog) {
        for session in catalog.vhosts().flat_map(|vhost| vhost.topology.mqtt_sessions.iter()) {
            if matches!(session.presence, Presence::Disconnected { since } if since <= former_time)
                && let Some((deadline, vhost, expiring)) = session_timer(session).and_then(|it| self.timers.take(&it))
            {
                self.timers.insert((deadline.saturating_add(millis), vhost, expiring));
            }
        }
    }

    /// A time of the wall clock.
    pub fn next_deadline(&self) -> Option<Millis> {
        if !self.abandoned.is_empty() {
            return Some(0);
        }
        self.timers.first().map(|(deadline, ..)| deadline.saturating_add(self.delay_millis))
    }

    /// `now` is the time of the wall clock.
    pub fn propose_what_is_due(&mut self, now: Millis, catalog: &Catalog, outbox: &mut Outbox) {
        let mut changes = Vec::new();
        while changes.len() < CHANGES_PER_TURN && self.next_deadline().is_some_and(|deadline| deadline <= now) {
            let (vhost, action) = match self.abandoned.pop() {
                Some((vhost, by)) => {
                    let session = catalog.topology(&vhost).ok().and_then(|it| it.mqtt_sessions.get(&by.client_id));
                    let expiry_seconds = session.map_or(0, |session| session.expiry_seconds);
                    (vhost, MqttAction::Disconnect { by, expiry_seconds, keeps_will: true, in_flight: None })
                }
                None => match self.timers.pop_first().expect("a deadline belongs to a timer") {
                    (_, vhost, Expiring::Session { client_id }) => (vhost, MqttAction::ExpireSession { client_id }),
                    (_, vhost, Expiring::Retained { topic }) => (vhost, MqttAction::ExpireRetained { topic }),
                },
            };
            changes.push(MqttChange::new(vhost, now, action).into());
        }
        outbox.propose(Change::Batch(changes), Proposer::Broker);
    }
}

fn session_timer(session: &MqttSession) -> Option<MqttTimer> {
    let deadline = Some(session.next_deadline()).filter(|deadline| *deadline != NEVER)?;
    Some((deadline, session.vhost.clone(), Expiring::Session { client_id: session.client_id.clone() }))
}

fn retained_timer(message: &RetainedMessage) -> Option<MqttTimer> {
    let deadline = Some(message.expires_at()).filter(|deadline| *deadline != NEVER)?;
    Some((deadline, message.vhost.clone(), Expiring::Retained { topic: message.topic().as_str().into() }))
}

fn abandoned_connection(session: &MqttSession, membership: Option<&Membership>) -> Option<ConnectionId> {
    let Presence::Connected { connection, node, boot } = session.presence else { return None };
    membership.is_none_or(|membership| !membership.may_have_clients_from(node, boot)).then_some(connection)
}

fn nodes_before_this(membership: &Membership) -> u64 {
    let earlier = membership.members().nodes.range(..membership.me());
    earlier.filter(|(node, _)| membership.may_have_clients(**node)).count() as u64
}

fn publish(will: &RetainedMessage, catalog: &Catalog, outbox: &mut Outbox) {
    let (message, mut targets) = (will.message(), RouteTargets::default());
    if let Ok(topology) = catalog.topology(&will.vhost) {
        topology.route_forwarded(None, &message, &mut targets);
    }
    outbox.publish(&message, targets.queues(), PublishSource { sender: Sender::Broker, number: None }, |_, _| ());
}
