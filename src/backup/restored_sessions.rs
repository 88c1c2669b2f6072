//! Makes the MQTT sessions of a backup fit the queues and the broker that they are restored with.

use foldhash::HashMap;

use crate::catalog::mqtt::{MqttSession, Presence};
use crate::id::Millis;
use crate::message::mqtt::ExactlyOnceId;

#[derive(Default)]
pub struct RestoredSessions {
    /// The highest sequence number that any queue has taken from each session, by the session's id.
    highest_taken: HashMap<u64, u64>,
}

impl RestoredSessions {
    pub fn note_taken(&mut self, id: ExactlyOnceId) {
        let highest = self.highest_taken.entry(id.publisher).or_default();
        *highest = id.sequence.max(*highest);
    }

    /// Must be called after all queues have been read.
    pub fn adjust(&self, session: &mut MqttSession, now: Millis) {
        // A node of a new cluster could take a connection of the old one for its own.
        if session.connection().is_some() {
            session.presence = Presence::Disconnected { since: now };
        }
        // A running broker's sessions are copied before its queues. If a session gave out a number again that a queue
        // has taken in between, the queue would drop the new message as a duplicate.
        if let Some(highest) = self.highest_taken.get(&session.id) {
            let last_sequence = &mut session.extras.get_or_insert_default().in_flight.last_sequence;
            *last_sequence = (*last_sequence).max(*highest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::{ConnectionId, NodeId, ShardId};

    #[test]
    fn a_session_comes_back_disconnected_and_numbers_its_messages_above_those_in_its_queues() {
        let connection = ConnectionId { shard: ShardId(0), slot: 1, serial: 2 };
        let mut session = MqttSession {
            vhost: "/".into(),
            client_id: "sensor".into(),
            id: 7,
            presence: Presence::Connected { connection, node: NodeId(1), boot: 1 },
            expiry_seconds: 60,
            is_stored: true,
            was_present: false,
            has_queue: [false; 2],
            extras: None,
        };
        let mut sessions = RestoredSessions::default();
        for (publisher, sequence) in [(7, 12), (7, 9), (8, 99)] {
            sessions.note_taken(ExactlyOnceId { publisher, sequence });
        }
        sessions.adjust(&mut session, 1000);
        assert_eq!(session.ends_at(), 61_000);
        assert_eq!(session.extras.unwrap().in_flight.last_sequence, 12);
    }
}
