//! The bulk traffic from one shard to one node.
//!
//! Only a window of bytes is on the link at a time, so nothing queues up in sockets or threads. The rest waits here,
//! where the queues take turns: a quiet queue waits for one peer message of each busy queue, and not for their
//! backlogs. The senders keep the waiting messages few: a leader has at most one append waiting for a follower, a proxy
//! throttles its publishers, and deliveries need their consumer's credit.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::collections::GatherBuffer;
use crate::id::{Millis, NEVER, QueueId};

/// A packet takes no further peer message once it has this part of the window, so that several are on the link at a
/// time.
const PACKETS_PER_WINDOW: usize = 4;

/// Encoded peer messages that leave in one packet.
struct EncodedMessages {
    bytes: GatherBuffer,
    /// When the oldest of them was sent.
    sent_at: Millis,
}

/// A packet that the link has been given, and that has not been acknowledged.
struct PacketInFlight {
    number: u64,
    bytes: usize,
    sent_at: Millis,
}

/// Bounds the bulk bytes that one shard has on the link to one node, and shares the link fairly among queues.
pub struct SendWindow {
    window_bytes: usize,
    /// The size of `packets` and `in_flight`. If it is below the window, no peer message waits.
    used_bytes: usize,
    /// The packets that the link has yet to be given.
    packets: VecDeque<EncodedMessages>,
    in_flight: VecDeque<PacketInFlight>,
    last_number: u64,
    waiting: HashMap<QueueId, VecDeque<EncodedMessages>>,
    /// The keys of `waiting`, in the order in which they are served.
    turns: VecDeque<QueueId>,
    waiting_bytes: usize,
    /// When the oldest peer message was sent that has not been acknowledged, or `NEVER`.
    oldest: Millis,
}

impl SendWindow {
    pub fn new(window_bytes: usize) -> Self {
        Self {
            window_bytes: window_bytes.max(1),
            used_bytes: 0,
            packets: VecDeque::new(),
            in_flight: VecDeque::new(),
            last_number: 0,
            waiting: HashMap::default(),
            turns: VecDeque::new(),
            waiting_bytes: 0,
            oldest: NEVER,
        }
    }

    /// All that `write` appends leaves in one packet.
    pub fn push(&mut self, queue: QueueId, now: Millis, write: impl FnOnce(&mut GatherBuffer)) {
        self.oldest = self.oldest.min(now);
        if self.used_bytes < self.window_bytes {
            return self.admit(now, write);
        }
        let mut bytes = GatherBuffer::default();
        write(&mut bytes);
        self.waiting_bytes += bytes.len();
        let waiting = self.waiting.entry(queue).or_default();
        if waiting.is_empty() {
            self.turns.push_back(queue);
        }
        waiting.push_back(EncodedMessages { bytes, sent_at: now });
    }

    fn admit(&mut self, sent_at: Millis, write: impl FnOnce(&mut GatherBuffer)) {
        let open = self.packets.pop_back_if(|last| last.bytes.len() < self.window_bytes / PACKETS_PER_WINDOW);
        let mut packet = open.unwrap_or(EncodedMessages { bytes: GatherBuffer::default(), sent_at });
        let before = packet.bytes.len();
        write(&mut packet.bytes);
        self.used_bytes += packet.bytes.len() - before;
        packet.sent_at = packet.sent_at.min(sent_at);
        self.packets.push_back(packet);
    }

    /// Returns the next packet for the link, with its number.
    pub fn next_packet(&mut self) -> Option<(u64, GatherBuffer)> {
        let EncodedMessages { bytes, sent_at } = self.packets.pop_front()?;
        self.last_number += 1;
        self.in_flight.push_back(PacketInFlight { number: self.last_number, bytes: bytes.len(), sent_at });
        Some((self.last_number, bytes))
    }

    /// The packets up to `number` have arrived or are lost. Returns the queues whose peer messages take their room.
    pub fn acknowledge(&mut self, number: u64) -> Vec<QueueId> {
        while let Some(packet) = self.in_flight.pop_front_if(|packet| packet.number <= number) {
            self.used_bytes -= packet.bytes;
        }
        let mut served = Vec::new();
        while self.used_bytes < self.window_bytes
            && let Some((queue, messages)) = self.next_waiting()
        {
            self.admit(messages.sent_at, |packet| packet.append(&messages.bytes));
            served.push(queue);
        }
        debug_assert_eq!(self.waiting.len(), self.turns.len(), "each queue with waiting messages has one turn");
        self.find_oldest();
        served
    }

    fn next_waiting(&mut self) -> Option<(QueueId, EncodedMessages)> {
        let queue = self.turns.pop_front()?;
        let waiting = self.waiting.get_mut(&queue)?;
        let messages = waiting.pop_front()?;
        if waiting.is_empty() {
            self.waiting.remove(&queue);
        } else {
            self.turns.push_back(queue);
        }
        self.waiting_bytes -= messages.bytes.len();
        Some((queue, messages))
    }

    pub fn drop_waiting(&mut self) {
        self.waiting = HashMap::default();
        self.turns = VecDeque::new();
        self.waiting_bytes = 0;
        self.find_oldest();
    }

    fn find_oldest(&mut self) {
        let unsent =
            self.waiting.values().filter_map(VecDeque::front).chain(&self.packets).map(|unsent| unsent.sent_at);
        self.oldest = unsent.chain(self.in_flight.iter().map(|packet| packet.sent_at)).min().unwrap_or(NEVER);
    }

    /// When the oldest peer message was sent that has not been acknowledged, or `NEVER`.
    pub fn oldest(&self) -> Millis {
        self.oldest
    }

    /// When the oldest peer message of `queue` was sent that waits for room, or `NEVER`.
    pub fn oldest_waiting(&self, queue: QueueId) -> Millis {
        self.waiting.get(&queue).and_then(VecDeque::front).map_or(NEVER, |messages| messages.sent_at)
    }

    pub fn is_filling(&self) -> bool {
        self.used_bytes >= self.window_bytes / PACKETS_PER_WINDOW
    }

    pub fn bytes(&self) -> usize {
        self.used_bytes + self.waiting_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: QueueId = QueueId(1);
    const QUIET: QueueId = QueueId(2);

    fn send(window: &mut SendWindow, queue: QueueId, now: Millis, text: &str) {
        window.push(queue, now, |packet| packet.copied().extend(text.bytes()));
    }

    fn packets(window: &mut SendWindow) -> Vec<String> {
        std::iter::from_fn(|| window.next_packet())
            .map(|(_, bytes)| String::from_utf8(bytes.slices().concat()).unwrap())
            .collect()
    }

    #[test]
    fn only_a_window_is_in_flight_and_a_quiet_queue_passes_a_busy_one() {
        let mut window = SendWindow::new(8);
        for text in ["one.", "two.", "three", "four", "five"] {
            send(&mut window, BUSY, 1, text);
        }
        send(&mut window, QUIET, 2, "quiet");
        assert_eq!(packets(&mut window), ["one.", "two."]);
        assert_eq!(window.acknowledge(2), [BUSY, QUIET]);
        assert_eq!(packets(&mut window), ["three", "quiet"]);
        window.acknowledge(4);
        assert_eq!(packets(&mut window), ["four", "five"]);
    }

    #[test]
    fn a_message_that_is_larger_than_the_window_leaves_whole() {
        let mut window = SendWindow::new(4);
        send(&mut window, BUSY, 1, "a long message");
        assert_eq!(packets(&mut window), ["a long message"]);
    }

    #[test]
    fn the_oldest_message_counts_until_it_is_acknowledged_or_dropped() {
        let mut window = SendWindow::new(4);
        for now in 1..=3 {
            send(&mut window, BUSY, now, "full");
        }
        packets(&mut window);
        assert_eq!((window.oldest(), window.oldest_waiting(BUSY), window.oldest_waiting(QUIET)), (1, 2, NEVER));
        window.acknowledge(1);
        packets(&mut window);
        window.drop_waiting();
        assert_eq!((window.oldest(), window.bytes()), (2, 4));
        window.acknowledge(2);
        assert_eq!((window.oldest(), window.bytes()), (NEVER, 0));
    }
}
