//! What the sessions of one connection share, and what a link borrows for one step.

use wire::amqp10::{Encode, condition, frame};

use super::error::{ErrorScope, Result};
use super::session::SessionWindows;
use crate::client::{Client, ClientContext, MemoryAllowance};
use crate::frontend::SocketOutput;
use crate::id::SessionId;
use crate::limits;

#[derive(Debug)]
pub struct ConnectionResources {
    pub client: Client,
    pub output: SocketOutput,
    /// The largest frame that we send.
    pub max_frame_bytes: usize,
    /// The deliveries that links have begun to receive, and not finished.
    pub unfinished: MemoryAllowance,
    /// The memory of the publishes, requests and settlements that wait for their links.
    pub deferred_bytes: usize,
    /// The responses of the management node that links hold.
    pub unsent_responses: MemoryAllowance,
    /// The link whose request to renew the token is with a back end.
    pub token_renewer: Option<SessionId>,
}

impl ConnectionResources {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            output: SocketOutput::default(),
            max_frame_bytes: frame::MIN_MAX_BYTES as usize,
            unfinished: MemoryAllowance::new(limits::UNFINISHED_BODY_BYTES, "unfinished messages"),
            deferred_bytes: 0,
            unsent_responses: MemoryAllowance::new(limits::UNSENT_REPLY_BYTES, "unsent management responses"),
            token_renewer: None,
        }
    }

    /// For a performative that fits in the smallest `max-frame-size`.
    pub fn send(&mut self, channel: u16, performative: &impl Encode) {
        frame::put(self.output.buffer(), channel, performative);
    }

    /// For a performative that repeats what the client has sent, and so may be of any size.
    pub fn try_send(&mut self, channel: u16, performative: &impl Encode) -> Result {
        let buffer = self.output.buffer();
        let start = buffer.len();
        frame::put(buffer, channel, performative);
        if buffer.len() - start > self.max_frame_bytes {
            buffer.truncate(start);
            let reason = "the broker's answer would exceed the client's max-frame-size";
            return Err(ErrorScope::Connection.error(condition::FRAME_SIZE_TOO_SMALL, reason));
        }
        Ok(())
    }

    /// Whether the client has left more replies unread than it may. Deliveries have a bound of their own.
    #[inline]
    pub fn has_too_many_unread_replies(&self) -> bool {
        self.output.len() > limits::UNSENT_REPLY_BYTES + self.client.undelivered_bytes()
    }

    pub fn log_closing(&self, what: &str, reason: &str) {
        tracing::warn!(peer = %self.client.origin().peer, user = ?self.client.user(), reason, "closing {what}");
    }
}

pub struct LinkContext<'a, 'b> {
    pub connection: &'a mut ConnectionResources,
    pub windows: &'a mut SessionWindows,
    pub core: &'a mut ClientContext<'b>,
}

impl LinkContext<'_, '_> {
    /// Sends a performative on the link's session.
    pub fn send(&mut self, performative: &impl Encode) {
        self.connection.send(self.windows.channel(), performative);
    }

    pub fn try_send(&mut self, performative: &impl Encode) -> Result {
        self.connection.try_send(self.windows.channel(), performative)
    }
}
