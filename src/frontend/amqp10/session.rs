//! A session of AMQP 1.0: its windows, and the handles of its links.

use std::collections::VecDeque;

use foldhash::HashMap;
use wire::amqp10::{Begin, Flow};

use super::error::Ending;
use super::{Amqp10SessionFacts, LinkFacts};
use crate::client::QuotaGuard;

/// How many transfers a client may send ahead. It is link credit that slows a sender down, so this is large, and is
/// renewed whenever half of it is used.
const INCOMING_WINDOW: u32 = 1 << 20;
/// The broker does not limit itself. A larger number would be negative in some libraries.
const OUTGOING_WINDOW: u32 = i32::MAX.cast_unsigned();

/// The session's flow control, which counts transfer frames, and the ids of the broker's deliveries.
#[derive(Debug)]
pub struct SessionWindows {
    channel: u16,
    next_incoming_id: u32,
    incoming_window: u32,
    next_outgoing_id: u32,
    remote_incoming_window: u32,
    remote_outgoing_window: u32,
    /// Only the lower half goes to the client.
    next_delivery_id: u64,
}

impl SessionWindows {
    #[inline]
    pub fn channel(&self) -> u16 {
        self.channel
    }

    /// A flow that tells the session's state, and renews its incoming window.
    pub fn flow(&mut self) -> Flow<'static> {
        self.incoming_window = INCOMING_WINDOW;
        Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: INCOMING_WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: OUTGOING_WINDOW,
            ..Flow::default()
        }
    }

    pub fn take_flow(&mut self, flow: &Flow<'_>) {
        let in_flight = self.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        self.remote_incoming_window = flow.incoming_window.saturating_sub(in_flight);
        self.remote_outgoing_window = flow.outgoing_window;
    }

    #[inline]
    pub fn needs_renewal(&self) -> bool {
        self.incoming_window <= INCOMING_WINDOW / 2
    }

    #[inline]
    pub fn count_received(&mut self) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.incoming_window -= 1;
        self.remote_outgoing_window = self.remote_outgoing_window.saturating_sub(1);
    }

    /// Whether the client will take another transfer frame.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.remote_incoming_window > 0
    }

    #[inline]
    pub fn count_sent(&mut self) {
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        self.remote_incoming_window -= 1;
    }

    #[inline]
    pub fn next_delivery_id(&self) -> u64 {
        self.next_delivery_id
    }

    #[inline]
    pub fn count_delivery(&mut self) {
        self.next_delivery_id += 1;
    }

    /// The ids from `first` to `last` that the broker has given out, with their upper halves.
    #[inline]
    pub fn delivery_ids(&self, first: u32, last: u32) -> std::ops::Range<u64> {
        let ahead = i64::from(first.wrapping_sub(self.next_delivery_id as u32).cast_signed());
        let widened = |offset: i64| self.next_delivery_id.saturating_add_signed(offset.min(0));
        widened(ahead)..widened(ahead + i64::from(last.wrapping_sub(first).cast_signed()) + 1)
    }
}

#[derive(Debug)]
pub struct Amqp10Session {
    pub windows: SessionWindows,
    pub handle_max: u32,
    /// The number that each link has in its connection, by handle.
    pub links: HashMap<u32, u16>,
    /// The links that have a frame to send when the client's window opens, in the order of their turns.
    pub awaiting_window: VecDeque<u16>,
    /// The link of the last delivery that the client has settled.
    pub last_settled_link: u16,
    /// If this is present, the session takes no frames but `end`, and ends when its links have closed.
    pub ending: Option<Ending>,
    pub has_sent_end: bool,
    pub has_received_end: bool,
    /// Counts the session against the limits of its user and node.
    _quota_guard: Option<QuotaGuard>,
}

impl Amqp10Session {
    /// Also returns the answer to `begin`.
    pub fn begin(channel: u16, begin: &Begin<'_>, link_max: u16, quota: Option<QuotaGuard>) -> (Self, Begin<'static>) {
        let handle_max = begin.handle_max.unwrap_or(u32::MAX).min(u32::from(link_max) - 1);
        let windows = SessionWindows {
            channel,
            next_incoming_id: begin.next_outgoing_id,
            incoming_window: INCOMING_WINDOW,
            next_outgoing_id: 0,
            remote_incoming_window: begin.incoming_window,
            remote_outgoing_window: begin.outgoing_window,
            next_delivery_id: 0,
        };
        let answer = Begin {
            remote_channel: Some(channel),
            incoming_window: INCOMING_WINDOW,
            outgoing_window: OUTGOING_WINDOW,
            handle_max: Some(handle_max),
            ..Begin::default()
        };
        let session = Self {
            windows,
            handle_max,
            links: HashMap::default(),
            awaiting_window: VecDeque::new(),
            last_settled_link: 0,
            ending: None,
            has_sent_end: false,
            has_received_end: false,
            _quota_guard: quota,
        };
        (session, answer)
    }

    pub fn facts(&self, mut links: Vec<LinkFacts>) -> Amqp10SessionFacts {
        links.sort_by_key(|link| link.handle);
        Amqp10SessionFacts {
            channel: self.windows.channel,
            handle_max: self.handle_max,
            next_incoming_id: self.windows.next_incoming_id,
            incoming_window: self.windows.incoming_window,
            next_outgoing_id: self.windows.next_outgoing_id,
            remote_incoming_window: self.windows.remote_incoming_window,
            remote_outgoing_window: self.windows.remote_outgoing_window,
            links,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_delivery_ids_may_wrap_and_never_reaches_into_the_future() {
        let mut windows = Amqp10Session::begin(0, &Begin::default(), 1, None).0.windows;
        let wrap = 1 << 32;
        windows.next_delivery_id = wrap + 5;
        assert_eq!(windows.delivery_ids(u32::MAX - 1, 2), wrap - 2..wrap + 3);
        assert_eq!(windows.delivery_ids(3, 100), wrap + 3..wrap + 5);
        assert!(windows.delivery_ids(5, 5).is_empty() && windows.delivery_ids(3, 1).is_empty());
    }
}
