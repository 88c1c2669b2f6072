//! The PUBACKs, PUBRECs and PUBCOMPs that a client is owed, each kind in the order of the client's packets.

use std::collections::VecDeque;

use wire::mqtt::{AckKind, Qos, ReasonCode, Version};

use super::unreleased::UnreleasedMessages;
use crate::client::Confirm;
use crate::frontend::mqtt::packet_output::PacketOutput;
use crate::frontend::mqtt::saves::{SaveNumber, Saves};

/// What it takes to answer a PUBLISH.
#[derive(Clone, Copy, Debug)]
pub struct PublishTicket {
    pub qos: Qos,
    pub packet_id: u16,
}

#[derive(Clone, Copy, Debug)]
struct OwedReply {
    ticket: PublishTicket,
    /// An error means that the message was not routed, so no confirm will come for it.
    code: ReasonCode,
}

#[derive(Debug, Default)]
pub struct OwedReplies {
    pub unreleased: UnreleasedMessages,
    /// Once the session confirms, it confirms every publish, so QoS 0 has entries here too.
    to_publishes: VecDeque<OwedReply>,
    /// The replies that let the client use a packet identifier for a new message, which a crash must not then take
    /// for the old one.
    after_save: VecDeque<(SaveNumber, AckKind, u16, ReasonCode)>,
}

impl OwedReplies {
    pub fn is_empty(&self) -> bool {
        self.to_publishes.is_empty() && self.after_save.is_empty()
    }

    /// Frees the buffers, which must be empty.
    pub fn shrink(&mut self) {
        (self.to_publishes, self.after_save) = Default::default();
    }

    /// How many wait for a save.
    pub fn unsaved_count(&self) -> usize {
        self.after_save.len()
    }

    #[inline]
    pub fn expect_confirm(&mut self, ticket: PublishTicket, is_routed: bool) {
        let code = if is_routed { ReasonCode::Success } else { ReasonCode::NoMatchingSubscribers };
        self.to_publishes.push_back(OwedReply { ticket, code });
    }

    pub fn refuse(&mut self, ticket: PublishTicket, code: ReasonCode) {
        debug_assert!(code.is_error());
        if ticket.qos != Qos::AtMostOnce {
            self.to_publishes.push_back(OwedReply { ticket, code });
        }
    }

    /// Takes a PUBREL.
    pub fn release(&mut self, packet_id: u16, saves: &mut Saves) {
        let code =
            if self.unreleased.release(packet_id) { ReasonCode::Success } else { ReasonCode::PacketIdentifierNotFound };
        self.after_save.push_back((saves.request_for_in_flight(), AckKind::PubComp, packet_id, code));
    }

    #[inline]
    pub fn take_confirm(&mut self, confirm: Confirm, is_closing: bool, saves: &mut Saves, output: &mut PacketOutput) {
        for _ in 0..confirm.count {
            self.send_refusals(saves, output);
            let OwedReply { ticket, code } = self.to_publishes.pop_front().expect("each publish is confirmed once");
            if confirm.is_accepted {
                self.send(OwedReply { ticket, code }, saves, output);
            } else if is_closing {
                // A node that stops refuses messages that their queues may well have. The client sends them again.
            } else if output.version == Version::V5 {
                self.send(OwedReply { ticket, code: ReasonCode::ImplementationSpecificError }, saves, output);
            } else if ticket.qos == Qos::ExactlyOnce {
                // Older versions cannot be told, and send the message again when they reconnect. It is then a new one.
                self.unreleased.release(ticket.packet_id);
                saves.request_for_in_flight();
            }
        }
    }

    /// Sends the replies that wait for no confirm and no save any more.
    #[inline]
    pub fn send_due(&mut self, saves: &mut Saves, output: &mut PacketOutput) {
        self.send_refusals(saves, output);
        while let Some((_, kind, packet_id, code)) =
            self.after_save.pop_front_if(|(save, ..)| saves.has_finished(*save))
        {
            output.ack(kind, packet_id, code);
        }
    }

    #[inline]
    fn send_refusals(&mut self, saves: &mut Saves, output: &mut PacketOutput) {
        while let Some(reply) = self.to_publishes.pop_front_if(|reply| reply.code.is_error()) {
            self.send(reply, saves, output);
        }
    }

    #[inline]
    fn send(&mut self, OwedReply { ticket, code }: OwedReply, saves: &mut Saves, output: &mut PacketOutput) {
        match ticket.qos {
            Qos::AtMostOnce => {}
            Qos::AtLeastOnce => output.ack(AckKind::PubAck, ticket.packet_id, code),
            Qos::ExactlyOnce if code.is_error() => {
                self.unreleased.release(ticket.packet_id);
                self.after_save.push_back((saves.request_for_in_flight(), AckKind::PubRec, ticket.packet_id, code));
            }
            Qos::ExactlyOnce => {
                self.unreleased.confirm(ticket.packet_id);
                output.ack(AckKind::PubRec, ticket.packet_id, code);
            }
        }
    }
}
