//! Cuts a connection's input into frames, and passes each to the handshake or the sessions.

use bytes::Bytes;
use wire::amqp10::{Attach, Frame, FrameKind, Performative, condition, frame};

use super::{Amqp10Connection, Amqp10Phase};
use crate::client::ClientContext;
use crate::frontend::amqp10::address::{Address, MANAGEMENT};
use crate::frontend::amqp10::error::{Ending, ErrorScope, Result};
use crate::frontend::amqp10::link_setup::address_in;
use crate::frontend::amqp10::sessions::FrameProgress;
use crate::limits;

/// How many bytes of a performative count as one unit of effort. Checking and converting values is slower than copying.
const BYTES_PER_EFFORT: usize = 512;

impl Amqp10Connection {
    pub(super) fn can_parse(&self) -> bool {
        self.input.has_frames(self.may_retry_frame)
            && !self.input.awaits_turn()
            && self.destination().is_none()
            && self.may_go_on_parsing()
    }

    /// The conditions of [`Self::can_parse`] that a frame can change.
    #[inline]
    fn may_go_on_parsing(&self) -> bool {
        let takes_frames = match &self.phase {
            Amqp10Phase::Handshake(handshake) => !handshake.awaits_backend(),
            Amqp10Phase::Open | Amqp10Phase::AwaitingClose | Amqp10Phase::Lingering => true,
            Amqp10Phase::ClosingLinks(_) | Amqp10Phase::DeletingQueues(_) | Amqp10Phase::Gone => false,
        };
        takes_frames && self.may_work() && self.sessions.connection.deferred_bytes < limits::DEFERRED_INPUT_BYTES
    }

    pub(super) fn take_header(&mut self, core: &ClientContext<'_>) {
        if let Amqp10Phase::Handshake(handshake) = &mut self.phase
            && let Some(header) = self.input.frames.take_header()
        {
            let result = handshake.take_header(&header, &mut self.sessions.connection, core);
            self.follow_handshake(result, core.now);
        }
    }

    pub(super) fn parse(&mut self, until: usize, core: &mut ClientContext<'_>) -> Result {
        core.outbox.charge(1);
        let max_size = match &self.phase {
            _ if self.is_input_garbled || self.has_said_all() => {
                self.input.discard();
                return Ok(());
            }
            Amqp10Phase::Handshake(handshake) if handshake.awaits_header() => {
                self.take_header(core);
                return Ok(());
            }
            Amqp10Phase::Handshake(_) => self.settings.initial_frame_max,
            _ => self.settings.frame_max,
        };
        let received = match self.input.take_stalled() {
            Some(frame) => Ok(Some(frame)),
            None => self.input.frames.take_frame_bytes(frame::HEAD_BYTES, |head| Frame::announced_size(head, max_size)),
        };
        let Some(received) = received.inspect_err(|_| self.is_input_garbled = true)? else { return Ok(()) };
        let mut at = 0;
        let result = self.take_frames(&received, &mut at, max_size, until, core);
        self.input.frames.give_back(received.slice(at..));
        self.sessions.publish_batch(core).and(result)
    }

    /// Moves `at` past the frames that it takes.
    fn take_frames(
        &mut self,
        received: &Bytes,
        at: &mut usize,
        max_size: u32,
        until: usize,
        core: &mut ClientContext<'_>,
    ) -> Result {
        while let rest @ [_, ..] = &received[*at..] {
            let Some(frame) = Frame::parse(rest, max_size).inspect_err(|_| self.is_input_garbled = true)? else {
                self.input.frames.keep_partial(rest);
                *at = received.len();
                break;
            };
            *at += frame.size;
            core.outbox.charge(1 + frame.size.min(limits::PROPERTY_BYTES) / BYTES_PER_EFFORT / 8);
            let is_for_session = self.is_open() && frame.kind == FrameKind::Amqp;
            if !is_for_session || !self.sessions.take_ordinary(frame, rest.len(), core)? {
                self.sessions.publish_batch(core)?;
                if self.take_frame(frame, core)? == FrameProgress::MustWait {
                    // A connection that migrates takes the frame up again when it has arrived.
                    self.may_retry_frame = self.destination().is_some();
                    self.input.stall(Bytes::copy_from_slice(&rest[..frame.size]));
                    break;
                }
                // Each step of the handshake may change how the input is read.
                if !is_for_session {
                    break;
                }
            }
            if core.outbox.effort() >= until || !self.may_go_on_parsing() {
                break;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn take_frame(&mut self, frame: Frame<'_>, core: &mut ClientContext<'_>) -> Result<FrameProgress> {
        core.outbox.charge(frame.size / BYTES_PER_EFFORT);
        if let Amqp10Phase::Handshake(handshake) = &mut self.phase {
            let result = handshake.take_frame(frame, &mut self.sessions.connection, core);
            self.follow_handshake(result, core.now);
            return Ok(FrameProgress::Taken);
        }
        if frame.kind == FrameKind::Sasl {
            return Err(ErrorScope::Connection.error(condition::FRAMING_ERROR, "a SASL frame came after the login"));
        }
        if frame.body.is_empty() {
            return Ok(FrameProgress::Taken);
        }
        match Performative::decode(frame.body)? {
            (Performative::Close(_), _) if self.is_open() => self.close(Ending::Requested),
            (Performative::Close(_), _) => self.phase = Amqp10Phase::Lingering,
            _ if !self.is_open() => {}
            (Performative::Attach(attach), _) if self.leaves_before(&attach, core) => {
                return Ok(FrameProgress::MustWait);
            }
            (performative, payload) => return self.sessions.take_performative(frame, &performative, payload, core),
        }
        Ok(FrameProgress::Taken)
    }

    /// Chooses the connection's shard at its first link that is not for management. Returns whether that is another.
    fn leaves_before(&mut self, attach: &Attach<'_>, core: &ClientContext<'_>) -> bool {
        let text = address_in(attach);
        if self.affinity.is_undecided()
            && text != Some(MANAGEMENT)
            && let Ok(topology) = self.client().topology(core.catalog)
        {
            let id = self.client().id();
            let can_leave = self.sessions.can_migrate() && core.catalog.exclusive_queues(id).next().is_none();
            let address = text.and_then(Address::parse).filter(|_| can_leave);
            self.affinity.decide(address.as_ref().map(Address::first_use), topology, id.shard);
        }
        self.destination().is_some()
    }
}
