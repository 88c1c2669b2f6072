//! Cuts a connection's input into packets, and passes each to the handshake or the session.

use bytes::Bytes;
use wire::mqtt::{
    Ack, AckKind, FixedHeader, Packet, PacketError, PacketKind, Property, Publish, RawPacket, Reason, ReasonCode,
};

use super::{MqttConnection, MqttPhase};
use crate::client::ClientContext;
use crate::frontend::mqtt::ending::{MqttEnding, Result};
use crate::frontend::mqtt::session::ConnectedSession;
use crate::frontend::mqtt::subscribing::Subscribing;
use crate::frontend::mqtt::task::TaskKind;
use crate::limits;

/// How many bytes of a packet other than PUBLISH count as one unit of effort.
const BYTES_PER_EFFORT: usize = 64;

impl MqttConnection {
    #[inline]
    pub(super) fn can_parse(&self) -> bool {
        let may_retry =
            !self.client().is_throttled() && self.session.as_ref().is_none_or(ConnectedSession::holds_no_publish);
        self.input.has_frames(may_retry)
            && (matches!(self.phase, MqttPhase::Closing(_) | MqttPhase::Lingering)
                || !self.input.awaits_turn() && self.may_take_packet())
    }

    /// The conditions of [`Self::can_parse`] that a packet can change.
    #[inline]
    fn may_take_packet(&self) -> bool {
        let output = &self.resources.output;
        match (&self.phase, &self.session) {
            (MqttPhase::AwaitingConnect, _) => true,
            (MqttPhase::Open, Some(session)) => {
                session.takes_packets()
                    && self.client().held_up_batch().is_none()
                    && !(output.has_too_many_unread_replies() || self.input.awaits_reader(&output.socket))
            }
            _ => false,
        }
    }

    #[inline]
    fn largest_packet(&self) -> usize {
        let settings = self.resources.settings();
        if self.is_open() { settings.max_packet_bytes_authenticated } else { settings.max_packet_bytes_unauthenticated }
    }

    pub(super) fn parse(&mut self, until: usize, core: &mut ClientContext<'_>) -> Result {
        core.outbox.charge(1);
        if matches!(self.phase, MqttPhase::Closing(_) | MqttPhase::Lingering) {
            self.input.discard();
            return Ok(());
        }
        let largest = self.largest_packet();
        let received = match self.input.take_stalled() {
            Some(packet) => Some(packet),
            None => self.input.frames.take_frame_with_open_head(|head| {
                FixedHeader::parse(head, largest).map(|header| header.map(FixedHeader::packet_size))
            })?,
        };
        let result = received.map_or(Ok(()), |received| self.take_packets(&received, until, core));
        // The messages before a bad packet are still routed.
        self.session.as_mut().map_or(Ok(()), |session| session.end_publishes(&mut self.resources, core)).and(result)
    }

    #[inline(always)]
    fn take_packets(&mut self, received: &Bytes, until: usize, core: &mut ClientContext<'_>) -> Result {
        let (mut at, largest) = (0, self.largest_packet());
        while let rest @ [_, ..] = &received[at..] {
            let Some(raw) = RawPacket::parse(rest, largest)? else {
                self.input.frames.keep_partial(rest);
                return Ok(());
            };
            at += raw.size();
            if !self.take_packet(raw, core)? {
                self.input.stall(received.slice(at - raw.size()..at));
                break;
            }
            if core.outbox.effort() >= until || !self.may_take_packet() {
                break;
            }
        }
        self.input.frames.give_back(received.slice(at..));
        Ok(())
    }

    /// Returns `false` if the packet has to wait.
    #[inline(always)]
    fn take_packet(&mut self, raw: RawPacket<'_>, core: &mut ClientContext<'_>) -> Result<bool> {
        let Some(session) = &mut self.session else { return self.take_connect(raw, core).map(|()| true) };
        let (version, connection) = (self.resources.output.version, &mut self.resources);
        if raw.kind() == PacketKind::Publish {
            if connection.client.is_throttled() {
                return Ok(false);
            }
            session.take_publish(Publish::decode(raw, version)?, connection, core)?;
        } else if raw.size() > limits::MQTT_REQUEST_BYTES {
            return Err(
                PacketError::TooLarge { size: raw.size() as u32, limit: limits::MQTT_REQUEST_BYTES as u32 }.into()
            );
        } else if let Some(kind) = AckKind::of(raw.kind()) {
            core.outbox.charge(raw.size() / BYTES_PER_EFFORT);
            session.take_ack(Ack::decode(kind, raw, version)?, connection, core);
        } else {
            return self.take_request(raw, core);
        }
        Ok(true)
    }

    #[inline(never)]
    fn take_request(&mut self, raw: RawPacket<'_>, core: &mut ClientContext<'_>) -> Result<bool> {
        let (session, connection) = (self.session.as_mut().expect("the caller has found it"), &mut self.resources);
        core.outbox.charge(1 + raw.size() / BYTES_PER_EFFORT);
        session.end_publishes(connection, core)?;
        match Packet::decode(raw, connection.output.version)? {
            // A client may take the answer as a sign that its retained QoS 0 messages have been stored.
            Packet::PingReq if !session.holds_no_publish() => return Ok(false),
            Packet::PingReq => connection.output.send(Packet::PingResp),
            Packet::Subscribe(packet) => {
                let subscribing = Subscribing::subscribe(&packet, &session.state, connection)?;
                session.begin_task(TaskKind::Subscribing(subscribing));
            }
            Packet::Unsubscribe(packet) => {
                session.begin_task(TaskKind::Subscribing(Subscribing::unsubscribe(&packet, connection)?));
            }
            Packet::Disconnect(Reason { code, properties }) => {
                for property in properties.iter() {
                    if let Property::SessionExpiryInterval(seconds) = property {
                        session.change_expiry(seconds, connection.settings().max_session_expiry_seconds)?;
                    }
                }
                return Err(MqttEnding::Requested { keeps_will: code != ReasonCode::Success }.into());
            }
            other => {
                let reason = format!("{} on an open connection", other.kind());
                return Err(MqttEnding::refused(ReasonCode::ProtocolError, reason));
            }
        }
        Ok(true)
    }
}
