//! Cuts a connection's input into frames, and passes each command to the handshake or the sessions.

use bytes::Bytes;
use wire::DecodeError;
use wire::stream::{ClientCommand, CommandVersions, Frame, Request, ResponseCode};

use super::{StreamConnection, StreamPhase};
use crate::client::{ClientContext, FirstUse};
use crate::frontend::stream::error::{Result, StreamEnding};
use crate::frontend::stream::resources::ReplyTo;
use crate::limits;

/// The size of the number that a frame starts with.
const SIZE_BYTES: usize = 4;
/// How many bytes of a request count as one unit of effort. The core charges for those of a Publish.
const BYTES_PER_EFFORT: usize = 64;

impl StreamConnection {
    pub(super) fn can_parse(&self) -> bool {
        self.input.has_frames(!self.client().is_throttled())
            && (self.has_said_all() || !self.input.awaits_turn() && self.may_take_frame())
    }

    /// The conditions of [`Self::can_parse`] that a frame can change.
    #[inline]
    fn may_take_frame(&self) -> bool {
        let must_read_first =
            self.resources.has_too_many_unread_replies() || self.input.awaits_reader(&self.resources.output);
        let is_waiting = self.sessions.is_busy()
            || self.login.awaits_backend()
            || self.client().held_up_batch().is_some()
            || self.destination().is_some();
        matches!(self.phase, StreamPhase::Handshake | StreamPhase::Open) && !must_read_first && !is_waiting
    }

    /// RabbitMQ does not hold a client to the frame size of Tune, and some client libraries fill a Publish by count.
    #[inline]
    fn largest_frame(&self) -> u32 {
        if self.is_open() { limits::STREAM_PUBLISH_BYTES } else { limits::STREAM_REQUEST_BYTES }
    }

    pub(super) fn parse(&mut self, until: usize, core: &mut ClientContext<'_>) -> Result {
        core.outbox.charge(1);
        if self.has_said_all() {
            self.input.discard();
            return Ok(());
        }
        let largest = self.largest_frame();
        let received = match self.input.take_stalled() {
            Some(frame) => Some(frame),
            None => self.input.frames.take_frame_bytes(SIZE_BYTES, |head| Frame::announced_size(head, largest))?,
        };
        received.map_or(Ok(()), |received| self.take_frames(&received, until, core))
    }

    fn take_frames(&mut self, received: &Bytes, until: usize, core: &mut ClientContext<'_>) -> Result {
        let mut at = 0;
        while let rest @ [_, ..] = &received[at..] {
            let Some(frame) = Frame::parse(rest, self.largest_frame())? else {
                self.input.frames.keep_partial(rest);
                return Ok(());
            };
            at += frame.size();
            let command = decode(frame, core)?;
            if !self.is_open() {
                self.shake_hands(command, core)?;
            } else if self.must_stall(command, core) {
                self.input.stall(received.slice(at - frame.size()..at));
                break;
            } else {
                self.take_command(command, core)?;
            }
            if core.outbox.effort() >= until || !self.may_take_frame() {
                break;
            }
        }
        self.input.frames.give_back(received.slice(at..));
        Ok(())
    }

    /// Also chooses the connection's shard, at its first use of a stream.
    #[inline]
    fn must_stall(&mut self, command: ClientCommand<'_>, core: &ClientContext<'_>) -> bool {
        match command {
            ClientCommand::Publish { .. } => self.client().is_throttled(),
            ClientCommand::StoreOffset { .. } => {
                // A write must not be overtaken by a later one from another shard.
                self.choose_shard(None, core);
                self.client().is_throttled() && !self.sessions.can_defer_offset()
            }
            ClientCommand::Request {
                request: Request::DeclarePublisher { stream, .. } | Request::Subscribe { stream, .. },
                ..
            } => {
                self.choose_shard(Some(FirstUse::Read { queue: stream }), core);
                self.destination().is_some()
            }
            _ => false,
        }
    }

    fn choose_shard(&mut self, first_use: Option<FirstUse<'_>>, core: &ClientContext<'_>) {
        if self.affinity.is_undecided()
            && let Ok(topology) = self.client().topology(core.catalog)
        {
            self.affinity.decide(first_use, topology, self.client().id().shard);
        }
    }

    #[inline]
    fn take_command(&mut self, command: ClientCommand<'_>, core: &mut ClientContext<'_>) -> Result {
        let (sessions, connection) = (&mut self.sessions, &mut self.resources);
        sessions.follow_catalog(connection, core)?;
        match command {
            ClientCommand::Publish { count, .. } if count > limits::STREAM_PUBLISH_ENTRIES => {
                let reason = format!("a Publish may have at most {} entries", limits::STREAM_PUBLISH_ENTRIES);
                return Err(StreamEnding::Violation(ResponseCode::FrameTooLarge, reason.into()));
            }
            ClientCommand::Publish { publisher_id, entries, .. } => {
                sessions.publish(publisher_id, entries, connection, core)
            }
            ClientCommand::Credit { subscription_id, credit } => {
                sessions.add_credit(subscription_id, credit, connection, core)?
            }
            ClientCommand::StoreOffset { reference, stream, offset } => {
                sessions.store_offset(reference, stream, offset, connection, core)?
            }
            ClientCommand::ConsumerUpdateResponse { correlation_id, offset, .. } => {
                // The group's next consumer must find the offsets that this one has stored.
                sessions.write_offsets(connection, core);
                sessions.take_update_answer(correlation_id, offset, core)
            }
            ClientCommand::Heartbeat {} => {}
            // Some clients send Open without waiting for the broker's Tune.
            ClientCommand::Tune { frame_max, heartbeat } => self.tune(frame_max, heartbeat, core.now),
            ClientCommand::Request { correlation_id, request } => {
                let to = ReplyTo { correlation_id, kind: request.kind() };
                match request {
                    Request::Close { .. } => return Err(StreamEnding::Requested(correlation_id)),
                    Request::SaslAuthenticate { mechanism, data } => self.authenticate(to, mechanism, data, core)?,
                    Request::PeerProperties { .. } | Request::SaslHandshake {} | Request::Open { .. } => {
                        return Err(unexpected(command));
                    }
                    _ => sessions.take_request(to, request, connection, core)?,
                }
            }
            ClientCommand::CloseResponse { .. } => return Err(unexpected(command)),
        }
        Ok(())
    }
}

#[inline]
fn decode<'a>(frame: Frame<'a>, core: &mut ClientContext<'_>) -> Result<ClientCommand<'a>> {
    core.outbox.charge(1);
    if frame.key != CommandVersions::PUBLISH.key {
        let (size, max) = (frame.size() - SIZE_BYTES, limits::STREAM_REQUEST_BYTES);
        if size > max as usize {
            return Err(DecodeError::FrameTooLarge { size: size as u64, max }.into());
        }
        core.outbox.charge(size / BYTES_PER_EFFORT);
    }
    Ok(ClientCommand::decode(frame)?)
}

#[cold]
fn unexpected(command: ClientCommand<'_>) -> StreamEnding {
    StreamEnding::Violation(ResponseCode::UnknownFrame, format!("{} on an open connection", command.name()).into())
}
