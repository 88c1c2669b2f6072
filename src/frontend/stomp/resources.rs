//! What all parts of one connection share.

use std::sync::Arc;

use wire::stomp::{Command, Version, put_frame};

use super::StompSettings;
use super::error::StompError;
use crate::client::{Client, ShardAffinity};
use crate::frontend::SocketOutput;
use crate::limits;

/// The value of the header `receipt`.
pub type ReceiptId = Box<[u8]>;

#[derive(Debug)]
pub struct StompResources {
    pub client: Client,
    pub output: SocketOutput,
    pub settings: Arc<StompSettings>,
    pub affinity: ShardAffinity,
}

impl StompResources {
    pub fn send(&mut self, command: Command, headers: &[(&str, &[u8])], body: &[u8]) {
        put_frame(self.output.buffer(), command, headers, body);
        self.output.end_message();
    }

    pub fn send_receipt(&mut self, receipt: &[u8]) {
        self.send(Command::Receipt, &[("receipt-id", receipt)], b"");
    }

    /// A refused message gets no receipt. Its sender is told so, and need not wait for one.
    pub fn send_confirm(&mut self, receipt: &[u8], is_accepted: bool) {
        if is_accepted {
            return self.send_receipt(receipt);
        }
        let error = StompError::bad_request("Message refused", "a queue is full or not available");
        self.send_error(&error, &[("receipt-id", receipt)]);
    }

    pub fn send_error(&mut self, error: &StompError, more_headers: &[(&str, &[u8])]) {
        let versions = Version::ALL.map(Version::name).join(",");
        let headers =
            [("message", error.message.as_bytes()), ("content-type", b"text/plain"), ("version", versions.as_bytes())];
        self.send(Command::Error, &[&headers, more_headers].concat(), error.detail.as_bytes());
    }

    /// Calls off a move to another shard, and rules out a later one.
    pub fn stay_on_shard(&mut self) {
        if self.affinity.is_undecided() {
            self.affinity = ShardAffinity::Fixed;
        }
        self.affinity.stay();
    }

    /// Whether the client has left more replies unread than it may. Deliveries have a bound of their own.
    #[inline]
    pub fn has_too_many_unread_replies(&self) -> bool {
        self.output.len() > limits::UNSENT_REPLY_BYTES + self.client.undelivered_bytes()
    }
}
