//! One node's view of its contact with another.
//!
//! Whatever happens to packets on their way, the shards get letters in order and at most once, and both nodes hear of
//! every loss. That is what lets an idle group do without heartbeats of its own.

use bytes::{Buf, BufMut};

use crate::id::Millis;
use crate::limits::SILENCE_MILLIS;

/// How often a packet is sent, even with no letter in it.
pub const PING_MILLIS: u64 = 200;

/// What precedes the letters of a packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Head {
    boot: u64,
    number: u64,
    /// How often the sender has missed something.
    misses: u64,
    /// The boot of the receiver that the sender hears, or 0.
    hears: u64,
}

impl Head {
    pub const BYTES: usize = 32;

    pub fn write(self, out: &mut impl BufMut) {
        [self.boot, self.number, self.misses, self.hears].into_iter().for_each(|field| out.put_u64_le(field));
    }

    pub fn read(bytes: &[u8; Self::BYTES]) -> Self {
        let mut fields = &bytes[..];
        let [boot, number, misses, hears] = std::array::from_fn(|_| fields.get_u64_le());
        Self { boot, number, misses, hears }
    }
}

#[derive(Debug)]
pub struct Link {
    sent: Head,
    ping_at: Millis,
    heard: Head,
    heard_at: Millis,
    is_up: bool,
    has_news: bool,
}

impl Link {
    /// `boot` counts this node's starts from 1.
    pub fn new(boot: u64) -> Self {
        let sent = Head { boot, ..Head::default() };
        Self { sent, ping_at: 0, heard: Head::default(), heard_at: 0, is_up: false, has_news: false }
    }

    /// The head of the next packet. One that is then dropped counts as lost.
    pub fn stamp(&mut self, now: Millis) -> Head {
        (self.sent.number, self.ping_at) = (self.sent.number + 1, now + PING_MILLIS);
        self.sent
    }

    /// Whether each node hears the other.
    pub fn is_up(&self) -> bool {
        self.is_up
    }

    pub fn wants_ping(&self, now: Millis) -> bool {
        now >= self.ping_at
    }

    /// Returns whether the packet's letters count. If so, they must follow [`Link::take_news`].
    pub fn receive(&mut self, head: Head, now: Millis) -> bool {
        if (head.boot, head.number) <= (self.heard.boot, self.heard.number) {
            return false;
        }
        if (head.boot, head.number - 1) != (self.sent.hears, self.heard.number) {
            self.miss(head.boot);
        }
        let is_up = head.hears == self.sent.boot;
        self.has_news |= is_up != self.is_up || is_up && head.misses != self.heard.misses;
        (self.heard, self.heard_at, self.is_up) = (head, now, is_up);
        is_up
    }

    /// A part of a long packet has come.
    pub fn note_progress(&mut self, now: Millis) {
        self.heard_at = now;
    }

    pub fn tick(&mut self, now: Millis) {
        if now > self.heard_at + SILENCE_MILLIS {
            self.lose();
        }
    }

    /// The other node has hung up.
    pub fn lose(&mut self) {
        if self.sent.hears != 0 {
            self.miss(0);
            self.is_up = false;
        }
    }

    fn miss(&mut self, hears: u64) {
        (self.sent.misses, self.sent.hears, self.ping_at) = (self.sent.misses + 1, hears, 0);
        self.has_news |= self.is_up;
    }

    /// If letters may have been lost, or the contact has come or gone: whether it [is up](Link::is_up).
    pub fn take_news(&mut self) -> Option<bool> {
        std::mem::take(&mut self.has_news).then_some(self.is_up)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_contact() -> (Link, Link) {
        let (mut a, mut b) = (Link::new(1), Link::new(1));
        for _ in 0..2 {
            b.receive(a.stamp(0), 0);
            a.receive(b.stamp(0), 0);
        }
        assert_eq!((a.take_news(), b.take_news()), (Some(true), Some(true)));
        (a, b)
    }

    #[test]
    fn both_nodes_hear_of_a_lost_packet_and_it_cannot_come_late() {
        let (mut a, mut b) = in_contact();
        let lost = a.stamp(1);
        assert!(b.receive(a.stamp(1), 1) && a.receive(b.stamp(1), 1));
        assert_eq!((a.take_news(), b.take_news()), (Some(true), Some(true)));
        assert!(!b.receive(lost, 2));
    }

    #[test]
    fn a_doubled_packet_counts_once_and_is_no_news() {
        let (mut a, mut b) = in_contact();
        let head = a.stamp(1);
        assert_eq!((b.receive(head, 1), b.receive(head, 1), b.take_news()), (true, false, None));
    }

    #[test]
    fn a_cut_in_one_direction_takes_the_link_down_at_both_ends() {
        let (mut a, mut b) = in_contact();
        b.tick(SILENCE_MILLIS + 1);
        assert!(!a.receive(b.stamp(SILENCE_MILLIS + 1), SILENCE_MILLIS + 1));
        assert_eq!((a.take_news(), b.take_news()), (Some(false), Some(false)));
    }

    #[test]
    fn letters_for_a_nodes_earlier_boot_do_not_count() {
        let (mut a, _) = in_contact();
        assert!(!Link::new(2).receive(a.stamp(1), 1));
    }
}
