//! The bytes in which the log keeps an MQTT session, apart from its names. `docs/storage.md` describes them.

use std::num::NonZeroU32;

use wire::codec::{Reader, Writer};
use wire::mqtt::Qos;

use super::{
    DeliveryStage, InFlight, MqttSession, Presence, ReceivedRun, RetainedMessage, SentMessage, SessionExtras,
    SharedSubscription, SubscriptionTerms, Will,
};
use crate::id::{ConnectionId, Name, NodeId, ShardId};
use crate::message::mqtt::ExactlyOnceId;

const STAGES: [DeliveryStage; 4] =
    [DeliveryStage::Published, DeliveryStage::Released, DeliveryStage::Completed, DeliveryStage::Synced];
const LEVELS: [Qos; 3] = [Qos::AtMostOnce, Qos::AtLeastOnce, Qos::ExactlyOnce];

impl MqttSession {
    pub(in crate::catalog) fn encode_state(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.u64(self.id);
        out.u32(self.expiry_seconds);
        out.extend([self.is_stored, self.was_present, self.has_queue[0], self.has_queue[1]].map(u8::from));
        match self.presence {
            Presence::Disconnected { since } => {
                out.push(0);
                out.u64(since);
            }
            Presence::Connected { connection, node, boot } => {
                out.push(1);
                out.u16(node.0);
                out.u64(boot);
                out.u16(connection.shard.0);
                out.u32(connection.slot);
                out.u64(connection.serial);
            }
        }
        if let Some(extras) = &self.extras {
            put_list(&mut out, extras.will.as_slice(), Will::encode);
            put_list(&mut out, &extras.shared_subscriptions, SharedSubscription::encode);
            extras.in_flight.encode(&mut out);
        }
        out
    }

    pub(in crate::catalog) fn decode(vhost: Name, client_id: Name, state: &[u8]) -> Option<Self> {
        let state = &mut Reader::new(state);
        let (id, expiry_seconds) = (state.u64().ok()?, state.u32().ok()?);
        let [is_stored, was_present, has_queue @ ..] = state.array::<4>().ok()?.map(|flag| flag != 0);
        let presence = if flag(state)? {
            let (node, boot) = (NodeId(state.u16().ok()?), state.u64().ok()?);
            let (shard, slot, serial) = (ShardId(state.u16().ok()?), state.u32().ok()?, state.u64().ok()?);
            Presence::Connected { connection: ConnectionId { shard, slot, serial }, node, boot }
        } else {
            Presence::Disconnected { since: state.u64().ok()? }
        };
        let mut extras = None;
        if !state.rest().is_empty() {
            extras = Some(Box::new(SessionExtras {
                will: list(state, |state| Will::decode(&vhost, state))?.pop(),
                shared_subscriptions: list(state, SharedSubscription::decode)?,
                in_flight: InFlight::decode(state)?,
            }));
        }
        let session =
            Self { vhost, client_id, id, presence, expiry_seconds, is_stored, was_present, has_queue, extras };
        state.rest().is_empty().then_some(session)
    }
}

impl Will {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.is_retained.into());
        out.u32(self.delay_seconds);
        out.long(self.message.stored());
    }

    fn decode(vhost: &Name, state: &mut Reader<'_>) -> Option<Self> {
        let (is_retained, delay_seconds) = (flag(state)?, state.u32().ok()?);
        let message = RetainedMessage::from_stored(vhost.clone(), state.long().ok()?)?.into();
        Some(Self { message, is_retained, delay_seconds })
    }
}

impl SharedSubscription {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.short(self.queue.as_bytes());
        out.extend([self.terms.qos as u8, self.terms.retain_as_published.into()]);
        out.u32(self.terms.identifier.map_or(0, NonZeroU32::get));
    }

    pub(crate) fn decode(state: &mut Reader<'_>) -> Option<Self> {
        let (queue, qos) = (state.text().ok()?.into(), *LEVELS.get(usize::from(state.u8().ok()?))?);
        let (retain_as_published, identifier) = (flag(state)?, NonZeroU32::new(state.u32().ok()?));
        Some(Self { queue, terms: SubscriptionTerms { qos, no_local: false, retain_as_published, identifier } })
    }
}

impl InFlight {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.u64(self.last_sequence);
        put_list(out, &self.received, |run, out| {
            out.u16(run.first_packet_id);
            out.u64(run.first_sequence);
            out.u16(run.count);
            out.push(run.is_confirmed.into());
        });
        put_list(out, &self.sent, |sent, out| {
            out.u16(sent.packet_id);
            out.extend([sent.stage as u8, sent.message.is_some().into()]);
            if let Some(id) = sent.message {
                id.encode(out);
            }
        });
        put_list(out, &self.unacknowledged, |packet_id, out| out.u16(*packet_id));
    }

    pub(crate) fn decode(state: &mut Reader<'_>) -> Option<Self> {
        let last_sequence = state.u64().ok()?;
        let received = list(state, |state| {
            let (first_packet_id, first_sequence) = (state.u16().ok()?, state.u64().ok()?);
            Some(ReceivedRun { first_packet_id, first_sequence, count: state.u16().ok()?, is_confirmed: flag(state)? })
        })?;
        let sent = list(state, |state| {
            let (packet_id, stage) = (state.u16().ok()?, *STAGES.get(usize::from(state.u8().ok()?))?);
            let message = if flag(state)? { Some(ExactlyOnceId::decode(state)?) } else { None };
            Some(SentMessage { packet_id, message, stage })
        })?;
        Some(Self { last_sequence, received, sent, unacknowledged: list(state, |state| state.u16().ok())? })
    }
}

fn flag(state: &mut Reader<'_>) -> Option<bool> {
    Some(state.u8().ok()? != 0)
}

fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&T, &mut Vec<u8>)) {
    out.u32(items.len() as u32);
    for item in items {
        put(item, out);
    }
}

fn list<T>(state: &mut Reader<'_>, read: impl Fn(&mut Reader<'_>) -> Option<T>) -> Option<Vec<T>> {
    (0..state.u32().ok()?).map(|_| read(state)).collect()
}
