//! The flow control of a session and its links. No transfer leaves beyond the broker's window or its link credit, and
//! the broker gets credit only for as many deliveries as the caller wants to hold.

use super::{CHANNEL, ClientError, Scope};
use crate::amqp10::frame::{self, TRANSFER_HEAD_BYTES, TransferHead};
use crate::amqp10::{Attach, Begin, Close, DeliveryState, Disposition, End, Flow, Performative, Role};

/// Both of the client's windows, in transfers. Only link credit holds the broker back.
pub(super) const WINDOW: u32 = i32::MAX as u32;

/// What the caller has to know of a performative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notice<'a> {
    /// The broker's outcome for the sent deliveries from `first` to `last`. Their ids count from 0, and wrap around.
    Outcome { first: u32, last: u32, state: DeliveryState<'a> },
    /// The connection has closed after [`Session::end`].
    Closed,
}

#[derive(Debug, Default)]
pub struct Session {
    max_frame_bytes: usize,
    next_incoming_id: u32,
    /// What `next_incoming_id` was in the latest flow.
    announced_incoming_id: u32,
    next_outgoing_id: u32,
    remote_incoming_window: u32,
    sender: Sender,
    receivers: Vec<Receiver>,
    has_ended: bool,
}

/// The sending link, with the transfers that have not been written.
#[derive(Debug, Default)]
struct Sender {
    handle: u32,
    /// It is `None` until the link is attached.
    remote_handle: Option<u32>,
    credit: u32,
    /// How many deliveries have had their first transfer released.
    delivery_count: u32,
    next_delivery_id: u32,
    /// `frames[written..released]` may be written. The `held_frames` after them wait for the window or for credit.
    frames: Vec<u8>,
    written: usize,
    released: usize,
    held_frames: u32,
    /// Whether the latest released transfer has `more` set.
    is_within_delivery: bool,
}

#[derive(Debug)]
struct Receiver {
    handle: u32,
    remote_handle: u32,
    credit: u32,
    delivery_count: u32,
    /// The deliveries that have arrived, and for which the caller has not called [`Session::free_credit`].
    held: u32,
}

impl Session {
    /// `begin` is the broker's.
    pub(super) fn new(begin: &Begin<'_>, max_frame_size: u32) -> Self {
        Self {
            max_frame_bytes: max_frame_size as usize,
            next_incoming_id: begin.next_outgoing_id,
            announced_incoming_id: begin.next_outgoing_id,
            remote_incoming_window: begin.incoming_window,
            ..Self::default()
        }
    }

    pub(super) fn next_handle(&self) -> u32 {
        self.receivers.len() as u32 + u32::from(self.sender.remote_handle.is_some())
    }

    /// `attach` is the broker's.
    pub(super) fn add_link(&mut self, attach: &Attach<'_>) {
        let (handle, remote_handle) = (self.next_handle(), attach.handle);
        if attach.role == Role::Sender {
            let delivery_count = attach.initial_delivery_count.unwrap_or(0);
            self.receivers.push(Receiver { handle, remote_handle, credit: 0, delivery_count, held: 0 });
        } else {
            self.sender = Sender { handle, remote_handle: Some(remote_handle), ..Sender::default() };
        }
    }

    /// Handles any performative of an open session but a transfer. It is an error if the broker closes anything first.
    pub fn on_performative<'a>(
        &mut self,
        body: &'a [u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<Notice<'a>>, ClientError> {
        match Performative::decode(body)?.0 {
            Performative::Flow(flow) => self.on_flow(&flow),
            Performative::Disposition(Disposition {
                role: Role::Receiver, first, last, state: Some(state), ..
            }) if !matches!(state, DeliveryState::Received { .. }) => {
                return Ok(Some(Notice::Outcome { first, last: last.unwrap_or(first), state }));
            }
            Performative::Disposition(_) => {}
            Performative::Detach(_) if self.has_ended => {}
            Performative::End(End { error: None }) if self.has_ended => frame::put(out, 0, &Close::default()),
            Performative::Close(Close { error: None }) if self.has_ended => return Ok(Some(Notice::Closed)),
            other => return Err(unexpected(&other)),
        }
        Ok(None)
    }

    /// The broker's figures do not count what was on its way when the broker wrote them.
    pub(super) fn on_flow(&mut self, flow: &Flow<'_>) {
        let unseen = self.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        self.remote_incoming_window = flow.incoming_window.saturating_sub(unseen);
        if let Some(credit) = flow.link_credit.filter(|_| flow.handle == self.sender.remote_handle) {
            let unseen = self.sender.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
            self.sender.credit = credit.saturating_sub(unseen);
        }
    }

    /// Counts a transfer that does not end its delivery.
    #[inline]
    pub fn on_part(&mut self) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
    }

    /// Counts the last transfer of a delivery. Returns the index of its link among the receiving ones.
    #[inline]
    pub fn on_delivery(&mut self, remote_handle: u32) -> Result<usize, ClientError> {
        self.on_part();
        let Some(link) = self.receivers.iter().position(|receiver| receiver.remote_handle == remote_handle) else {
            return Err(ClientError::Unexpected("transfer on an unknown link"));
        };
        let receiver = &mut self.receivers[link];
        let Some(credit) = receiver.credit.checked_sub(1) else {
            return Err(ClientError::Unexpected("transfer beyond the link credit"));
        };
        receiver.credit = credit;
        receiver.delivery_count = receiver.delivery_count.wrapping_add(1);
        receiver.held += 1;
        Ok(link)
    }

    /// Notes that the caller is done with one delivery of a receiving link.
    #[inline]
    pub fn free_credit(&mut self, link: usize) {
        self.receivers[link].held -= 1;
    }

    /// Where a link's credit and its held deliveries come to less than `least`, raises them to `most`.
    pub fn renew_credit(&mut self, least: u32, most: u32, out: &mut Vec<u8>) {
        if self.has_ended {
            return;
        }
        let session_flow = Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WINDOW,
            ..Flow::default()
        };
        for receiver in self.receivers.iter_mut().filter(|receiver| receiver.credit + receiver.held < least) {
            receiver.credit = most - receiver.held;
            let flow = Flow {
                handle: Some(receiver.handle),
                delivery_count: Some(receiver.delivery_count),
                link_credit: Some(receiver.credit),
                ..session_flow
            };
            frame::put(out, CHANNEL, &flow);
            self.announced_incoming_id = self.next_incoming_id;
        }
        if self.next_incoming_id.wrapping_sub(self.announced_incoming_id) > WINDOW / 2 {
            frame::put(out, CHANNEL, &session_flow);
            self.announced_incoming_id = self.next_incoming_id;
        }
    }

    /// Settles the received deliveries from `first` to `last`.
    #[inline]
    pub fn settle(&self, first: u32, last: u32, state: DeliveryState<'_>, out: &mut Vec<u8>) {
        let (last, state) = ((last != first).then_some(last), Some(state));
        frame::put(
            out,
            CHANNEL,
            &Disposition { role: Role::Receiver, first, last, settled: true, state, batchable: false },
        );
    }

    /// Whether a message that is sent now could at least begin to leave.
    #[inline]
    pub fn has_room(&self) -> bool {
        let Sender { next_delivery_id, delivery_count, credit, held_frames, .. } = self.sender;
        next_delivery_id.wrapping_sub(delivery_count) < credit && held_frames < self.remote_incoming_window
    }

    /// Queues a message, which is the concatenation of `parts`, in as many transfers as it needs.
    #[inline]
    pub fn send(&mut self, parts: &[&[u8]], settled: bool) {
        let Sender { handle, next_delivery_id: delivery_id, ref mut frames, .. } = self.sender;
        let mut left: usize = parts.iter().map(|part| part.len()).sum();
        let (mut parts, mut part) = (parts.iter(), &[][..]);
        while left > 0 {
            let mut room = left.min(self.max_frame_bytes - TRANSFER_HEAD_BYTES);
            left -= room;
            let head = TransferHead { channel: CHANNEL, handle, delivery_id, settled, more: left > 0 };
            let start = frame::begin_transfer(frames, head);
            frame::set_size(frames, start, TRANSFER_HEAD_BYTES + room);
            while room > 0 {
                if part.is_empty() {
                    part = parts.next().expect("the parts have the counted bytes");
                }
                let (piece, rest) = part.split_at(room.min(part.len()));
                frames.extend_from_slice(piece);
                (part, room) = (rest, room - piece.len());
            }
            self.sender.held_frames += 1;
        }
        self.sender.next_delivery_id = delivery_id.wrapping_add(1);
    }

    /// Adds to [`Self::released`] the queued transfers that the window and the credit allow. They must be written after
    /// all earlier flows, and before any later one.
    pub fn release(&mut self) {
        const TRUE: u8 = 0x41;
        let sender = &mut self.sender;
        while let Some(head @ &[a, b, c, d, ..]) = sender.frames[sender.released..].first_chunk::<TRANSFER_HEAD_BYTES>()
            && self.remote_incoming_window > 0
            && (sender.is_within_delivery || sender.credit > 0)
            && !self.has_ended
        {
            if !sender.is_within_delivery {
                sender.credit -= 1;
                sender.delivery_count = sender.delivery_count.wrapping_add(1);
            }
            // `more` is the last field of the head.
            sender.is_within_delivery = head[TRANSFER_HEAD_BYTES - 1] == TRUE;
            sender.released += u32::from_be_bytes([a, b, c, d]) as usize;
            sender.held_frames -= 1;
            self.remote_incoming_window -= 1;
            self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        }
    }

    /// The transfers that the caller may write.
    #[inline]
    pub fn released(&self) -> &[u8] {
        &self.sender.frames[self.sender.written..self.sender.released]
    }

    /// Notes that all released transfers are written.
    pub fn on_written(&mut self) {
        let sender = &mut self.sender;
        sender.written = sender.released;
        // Moving the rest only once it is the smaller part keeps the cost for a large message linear.
        if 2 * sender.written >= sender.frames.len() {
            sender.frames.drain(..sender.written);
            (sender.written, sender.released) = (0, 0);
        }
    }

    /// The size of the transfers that are queued or released, and not written.
    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.sender.frames.len() - self.sender.written
    }

    /// Ends the session. The connection is closed after the broker's `end`, which proves that the broker has handled
    /// all that came before.
    pub fn end(&mut self, out: &mut Vec<u8>) {
        self.has_ended = true;
        frame::put(out, CHANNEL, &End::default());
    }
}

/// The error for a performative that the client did not expect. If that closes something, it has the broker's reason.
pub(super) fn unexpected(performative: &Performative<'_>) -> ClientError {
    match performative {
        Performative::Close(close) => ClientError::closed(Scope::Connection, close.error),
        Performative::End(end) => ClientError::closed(Scope::Session, end.error),
        Performative::Detach(detach) => ClientError::closed(Scope::Link, detach.error),
        _ => ClientError::Unexpected("performative"),
    }
}
