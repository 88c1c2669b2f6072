//! What all parts of one connection share.

use wire::stream::{RequestKind, Response, ResponseCode, ServerCommand};

use super::error::code_of;
use crate::client::Client;
use crate::frontend::SocketOutput;
use crate::limits;
use crate::refusal::Refusal;

/// What it takes to answer a request.
#[derive(Clone, Copy, Debug)]
pub struct ReplyTo {
    pub correlation_id: u32,
    pub kind: RequestKind,
}

#[derive(Debug)]
pub struct StreamResources {
    pub client: Client,
    pub output: SocketOutput,
    /// The frame size that the client has agreed to. Confirms are split to fit it, but chunks are not.
    pub frame_max: u32,
    /// Whether the client has announced version 2 of Deliver.
    pub wants_committed_chunk: bool,
}

impl StreamResources {
    pub fn new(client: Client, frame_max: u32) -> Self {
        Self { client, output: SocketOutput::default(), frame_max, wants_committed_chunk: false }
    }

    pub fn send(&mut self, command: ServerCommand<'_>) {
        command.encode(self.output.buffer());
    }

    /// Answers a request that has succeeded.
    pub fn respond(&mut self, to: ReplyTo, response: Response<'_>) {
        self.send(ServerCommand::Response { correlation_id: to.correlation_id, code: ResponseCode::Ok, response });
    }

    /// Answers with a code, and with zero or nothing for the other fields.
    pub fn respond_with_code(&mut self, ReplyTo { correlation_id, kind }: ReplyTo, code: ResponseCode) {
        self.send(ServerCommand::Response { correlation_id, code, response: kind.empty_response() });
    }

    /// A response has no room for the reason, so that goes to the log, unless the code says it all.
    pub fn refuse(&mut self, to: ReplyTo, refusal: &Refusal) {
        let code = code_of(refusal);
        if code != ResponseCode::StreamDoesNotExist {
            self.log_refusal(to.kind.name(), &refusal.reason);
        }
        self.respond_with_code(to, code);
    }

    pub fn log_refusal(&self, command: &str, reason: &str) {
        let (peer, user) = (self.client.origin().peer, self.client.user());
        tracing::warn!(%peer, ?user, command, reason, "refusing a command of the stream protocol");
    }

    /// Whether the client has left more replies unread than it may. Deliveries have a bound of their own.
    #[inline]
    pub fn has_too_many_unread_replies(&self) -> bool {
        self.output.len() > limits::UNSENT_REPLY_BYTES + self.client.undelivered_bytes()
    }
}
