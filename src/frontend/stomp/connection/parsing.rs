//! Cuts a connection's input into frames, and passes each to the handshake or the session.

use bytes::Bytes;
use wire::stomp::{Command, Frame, FrameLimits, padding};

use super::closing::StompEnding;
use super::{StompConnection, StompPhase};
use crate::client::ClientContext;
use crate::frontend::stomp::error::Result;
use crate::frontend::stomp::headers::RequestHeaders;
use crate::frontend::stomp::session::{SendBatch, StompSession};
use crate::limits;

/// How many bytes of headers count as one unit of effort, and how many bytes that are only skipped or copied.
const HEAD_BYTES_PER_EFFORT: usize = 64;
const PLAIN_BYTES_PER_EFFORT: usize = 2048;

impl StompConnection {
    pub(super) fn can_parse(&self) -> bool {
        self.input.has_frames(true) && (self.has_said_all() || !self.input.awaits_turn() && self.may_take_frame())
    }

    /// The conditions of [`Self::can_parse`] that a frame can change.
    #[inline]
    fn may_take_frame(&self) -> bool {
        let must_read_first =
            self.resources.has_too_many_unread_replies() || self.input.awaits_reader(&self.resources.output);
        let is_waiting = self.session.as_ref().is_some_and(StompSession::is_busy)
            || self.client().held_up_batch().is_some()
            || self.destination().is_some();
        matches!(self.phase, StompPhase::AwaitingConnect | StompPhase::Open) && !must_read_first && !is_waiting
    }

    /// A client that has not logged in has no use for a body, unless its first frame may be a SEND.
    #[inline]
    fn frame_limits(&self) -> FrameLimits {
        let settings = &self.resources.settings;
        let most = if self.is_open() || settings.connects_implicitly { usize::MAX } else { limits::STOMP_HEAD_BYTES };
        FrameLimits {
            frame_bytes: settings.max_frame_bytes.min(most),
            head_bytes: limits::STOMP_HEAD_BYTES,
            headers: limits::STOMP_HEADERS,
        }
    }

    pub(super) fn parse(&mut self, until: usize, core: &mut ClientContext<'_>) -> Result {
        core.outbox.charge(1);
        if self.has_said_all() {
            self.input.discard();
            return Ok(());
        }
        let Some(received) = self.take_frame_bytes()? else { return Ok(()) };
        let (mut at, mut batch) = (0, SendBatch::default());
        let result = self.take_frames(&received, &mut at, &mut batch, until, core);
        self.input.frames.give_back(received.slice(at..));
        self.publish_batch(&mut batch, core).and(result)
    }

    /// The next bytes, which start between two frames. A frame that spans several reads comes when it is whole.
    fn take_frame_bytes(&mut self) -> Result<Option<Bytes>> {
        if let Some(frame) = self.input.take_stalled() {
            return Ok(Some(frame));
        }
        let limits = self.frame_limits();
        let frames = &mut self.input.frames;
        if frames.partial.is_empty() {
            return Ok(Some(std::mem::take(&mut frames.unread)));
        }
        let count = self.scanner.wanted_of(frames.partial.len(), &frames.unread);
        frames.extend_partial(count, self.scanner.announced_size().unwrap_or(limits.frame_bytes));
        let is_whole = self.scanner.scan(&frames.partial, limits)?.is_some();
        Ok(is_whole.then(|| std::mem::take(&mut frames.partial).into()))
    }

    /// Moves `at` past the frames that it takes.
    fn take_frames(
        &mut self,
        received: &Bytes,
        at: &mut usize,
        batch: &mut SendBatch,
        until: usize,
        core: &mut ClientContext<'_>,
    ) -> Result {
        loop {
            *at += padding(&received[*at..]);
            let rest @ [_, ..] = &received[*at..] else { return Ok(()) };
            let repeated = self.session.as_ref().and_then(|it| it.batch_repeated(rest, batch, &self.resources, core));
            if let Some(size) = repeated {
                *at += size;
                core.outbox.charge(1);
                if core.outbox.effort() < until && !StompSession::is_full(batch) {
                    continue;
                }
                return Ok(());
            }
            let Some(frame) = self.scanner.scan(rest, self.frame_limits())? else {
                self.input.frames.keep_partial(rest);
                *at = received.len();
                return Ok(());
            };
            *at += frame.size();
            core.outbox.charge(1 + frame.head.len() / HEAD_BYTES_PER_EFFORT + frame.size() / PLAIN_BYTES_PER_EFFORT);
            if !self.take_frame(frame, rest.len(), batch, until, core)? {
                self.input.stall(received.slice(*at - frame.size()..*at));
                return Ok(());
            }
            if core.outbox.effort() >= until || StompSession::is_full(batch) || !self.may_take_frame() {
                return Ok(());
            }
        }
    }

    /// Returns `false` if the frame has to wait. `unread_bytes` includes the frame.
    fn take_frame(
        &mut self,
        frame: Frame<'_>,
        unread_bytes: usize,
        batch: &mut SendBatch,
        until: usize,
        core: &mut ClientContext<'_>,
    ) -> Result<bool> {
        let (Some(session), connection) = (&mut self.session, &mut self.resources) else {
            return self.shake_hands(frame, core);
        };
        let command = frame.command();
        if command == Some(Command::Send) && session.batch_send(frame, unread_bytes, batch, connection, core).is_some()
        {
            return Ok(true);
        }
        session.publish_batch(batch, connection, core)?;
        if session.is_busy() {
            return Ok(false);
        }
        if command == Some(Command::Disconnect) {
            session.await_confirms();
            let receipt = RequestHeaders::of(frame, session.terms.version).get("receipt").map(Box::from);
            self.close(StompEnding::Requested(receipt));
            return Ok(true);
        }
        session.take_request(frame, until, connection, core).map(|()| true)
    }

    fn publish_batch(&mut self, batch: &mut SendBatch, core: &mut ClientContext<'_>) -> Result {
        self.with_session(|session, connection| session.publish_batch(batch, connection, core))
    }
}
