//! What a shard hands to a link, and how a packet is split among the shards at the other end.
//!
//! In a packet each peer message follows its queue's id and its length, both little-endian.

use std::collections::BTreeMap;
use std::io;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::link_event::LinkEvent;
use super::message::PeerMessage;
use crate::catalog::Membership;
use crate::cluster::encoding::{FormatError, decode, encode_into};
use crate::collections::GatherBuffer;
use crate::id::{NodeId, QueueId, ShardId};

/// The first byte of an encoded [`PeerMessage::Raft`]. Its length and its bytes follow.
const RAFT_VARIANT: u8 = 0;

/// The two kinds of traffic between nodes, each on a connection of its own. Peer messages keep their order within a
/// class, and may overtake those of the other class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TrafficClass {
    /// What must arrive soon however busy the link is: leases, votes, heartbeats, acknowledgements and the catalog's
    /// log.
    Control,
    /// All that carries messages or snapshots, and all that must stay in order with those.
    Bulk,
}

impl TrafficClass {
    pub const ALL: [Self; 2] = [Self::Control, Self::Bulk];
}

/// What a link must know of a bulk packet, to tell its shard when the packet has left the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BulkTag {
    pub shard: ShardId,
    /// Counts the bulk packets from this shard to one node.
    pub number: u64,
    /// The shard's window is filling, so the other node should acknowledge the packet at once.
    pub awaits_acknowledgement: bool,
}

/// Encoded peer messages from one shard to one node.
#[derive(Debug)]
pub struct PeerPacket {
    pub to: NodeId,
    /// `None` for a control packet.
    pub bulk: Option<BulkTag>,
    pub messages: GatherBuffer,
}

impl PeerPacket {
    pub fn class(&self) -> TrafficClass {
        if self.bulk.is_some() { TrafficClass::Bulk } else { TrafficClass::Control }
    }
}

/// Adds a peer message about `queue` to the bytes of a packet, which shares its entries and its large payloads.
pub fn append_message(queue: QueueId, message: &PeerMessage, packet: &mut GatherBuffer) {
    packet.copied().put_u64_le(queue.0);
    let length_at = packet.copied().len();
    packet.copied().put_u64_le(0);
    let start = packet.len();
    if let PeerMessage::RaftAppend(append) = message {
        encode_into(&(RAFT_VARIANT, append.len()), packet.copied());
        packet.append(append);
    } else {
        encode_into(message, SharingWriter { packet, payloads: &message.large_payloads() });
    }
    let length = (packet.len() - start) as u64;
    packet.copied()[length_at..][..8].copy_from_slice(&length.to_le_bytes());
}

/// Writes to a packet, and recognises the `payloads` by their addresses as they come by in order.
struct SharingWriter<'a> {
    packet: &'a mut GatherBuffer,
    payloads: &'a [Bytes],
}

impl io::Write for SharingWriter<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.payloads {
            [next, later @ ..] if std::ptr::eq(&next[..], bytes) => {
                self.packet.share(next);
                self.payloads = later;
            }
            _ => self.packet.copied().extend_from_slice(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Decodes a peer message. A long Raft message is not copied, so its entries stay in the packet.
pub fn decode_message(encoded: &Bytes) -> Result<PeerMessage, FormatError> {
    match postcard::take_from_bytes::<(u8, &[u8])>(encoded) {
        Ok(((RAFT_VARIANT, raft), [])) if raft.len() >= GatherBuffer::LEAST_SHARED_BYTES => {
            Ok(PeerMessage::Raft(encoded.slice_ref(raft)))
        }
        _ => decode(encoded),
    }
}

/// Splits a packet among the shards of the node that has received it.
pub fn split_by_shard(from: NodeId, mut packet: Bytes, shards: usize) -> impl Iterator<Item = (ShardId, LinkEvent)> {
    let mut sorted = BTreeMap::<_, Vec<_>>::new();
    // The entries of a long Raft message keep its memory alive, which must not be that of a much larger packet.
    let worth_copying = GatherBuffer::LEAST_SHARED_BYTES..packet.len() / 4;
    while let (Ok(queue), Ok(length)) = (packet.try_get_u64_le().map(QueueId), packet.try_get_u64_le()) {
        let mut message = packet.split_to(packet.len().min(length as usize));
        if worth_copying.contains(&message.len()) && message[0] == RAFT_VARIANT {
            message = Bytes::copy_from_slice(&message);
        }
        sorted.entry(Membership::usual_shard(queue, shards)).or_default().push((queue, message));
    }
    sorted.into_iter().map(move |(shard, messages)| (shard, LinkEvent::Messages(from, messages)))
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;
    use crate::cluster::encoding::encode;
    use crate::cluster::peer::{ProxyCommand, ToHost};
    use crate::command::SenderRole;
    use crate::message::Message;

    /// Sends `message`, checks that its packet has no copy of `shared`, and returns the bytes that arrive.
    fn pass(message: &PeerMessage, shared: &[u8]) -> Bytes {
        let mut packet = GatherBuffer::default();
        append_message(QueueId(1), message, &mut packet);
        assert!(packet.slices().iter().any(|slice| slice.as_ptr_range().end == shared.as_ptr_range().end));
        match split_by_shard(NodeId(1), packet.slices().concat().into(), 1).next() {
            Some((_, LinkEvent::Messages(_, mut messages))) => messages.remove(0).1,
            other => panic!("{other:?} has arrived"),
        }
    }

    #[test]
    fn an_append_arrives_as_a_raft_message_and_is_copied_at_neither_end() {
        let entries = Bytes::from(vec![7; GatherBuffer::LEAST_SHARED_BYTES]);
        let mut append = GatherBuffer::default();
        append.share(&entries);
        let arrived = pass(&PeerMessage::RaftAppend(append), &entries);
        assert_eq!(arrived, encode(&PeerMessage::Raft(entries.clone())));
        let Ok(PeerMessage::Raft(raft)) = decode_message(&arrived) else { panic!("it is no Raft message") };
        assert_eq!((&raft, raft.as_ptr_range().end), (&entries, arrived.as_ptr_range().end));
    }

    #[test]
    fn an_append_that_is_a_small_part_of_its_packet_does_not_keep_the_packet_alive() {
        let mut packet = GatherBuffer::default();
        for queue in 0..5 {
            let append = PeerMessage::Raft(vec![7; GatherBuffer::LEAST_SHARED_BYTES].into());
            append_message(QueueId(queue), &append, &mut packet);
        }
        let packet = Bytes::from(packet.slices().concat());
        let events = Vec::from_iter(split_by_shard(NodeId(1), packet.clone(), 1));
        assert!(matches!(&events[..], [(_, LinkEvent::Messages(_, messages))] if messages.len() == 5));
        assert!(packet.is_unique());
    }

    #[test]
    fn a_large_publish_is_sent_without_a_copy() {
        let message = Message::new(b"", b"key", &[0, 0], &[7; GatherBuffer::LEAST_SHARED_BYTES]).unwrap();
        let commands = vec![ProxyCommand::Publish(NonZeroU64::MIN, SenderRole::Plain, message.clone())];
        let publish = PeerMessage::ToHost(1, ToHost::Commands(2, commands));
        assert_eq!(pass(&publish, message.body()), encode(&publish));
    }
}
