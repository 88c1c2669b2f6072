//! The state of one WebSocket: its frames so far, the pongs that it owes, and how it ends.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use tungstenite::protocol::frame::coding::Control;

use super::decoder::{WebSocketDecoder, WebSocketEnd};
use crate::frontend::{SocketOutput, WebSocketPayload};
use crate::limits;

/// The messages that the WebSockets of one port take and send.
#[derive(Clone, Copy, Debug)]
pub struct WebSocketFraming {
    pub sends: WebSocketPayload,
    pub accepts_text: bool,
    pub max_message_bytes: u64,
}

/// A WebSocket whose upgrade is complete.
#[derive(Debug)]
pub struct AcceptedWebSocket {
    pub framing: WebSocketFraming,
    /// What the client has sent after its request, without waiting for the response.
    pub early_input: Vec<u8>,
    /// Counts the connection against its port's `max_connections`.
    pub permit: Option<OwnedSemaphorePermit>,
}

#[derive(Debug)]
pub struct WebSocketSession {
    accepted: AcceptedWebSocket,
    decoder: WebSocketDecoder,
    /// The payloads of the latest pings that have no pong yet.
    pings: VecDeque<Vec<u8>>,
    /// The position in the output after the last pong.
    pongs_end: u64,
    end: Option<WebSocketEnd>,
    has_queued_close: bool,
}

impl WebSocketSession {
    pub fn new(accepted: AcceptedWebSocket, output: &mut SocketOutput) -> Self {
        output.use_web_socket(accepted.framing.sends);
        Self {
            accepted,
            decoder: WebSocketDecoder::default(),
            pings: VecDeque::new(),
            pongs_end: 0,
            end: None,
            has_queued_close: false,
        }
    }

    /// Whether the peer has sent its close frame, or a frame that is not allowed.
    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    /// The payloads of the data frames in `input`. The first result also has those that came with the upgrade.
    pub fn decode(&mut self, input: &[u8]) -> Bytes {
        let early_input = std::mem::take(&mut self.accepted.early_input);
        let mut data = Vec::with_capacity(early_input.len() + input.len());
        // RFC 6455 allows answering only the latest of the pings that wait.
        let mut on_ping = |payload| {
            if self.pings.len() == limits::WAITING_PINGS {
                self.pings.pop_front();
            }
            self.pings.push_back(payload);
        };
        let decode = |input| self.decoder.decode(input, self.accepted.framing, &mut data, &mut on_ping);
        self.end = [&early_input, input].into_iter().try_for_each(decode).err();
        data.into()
    }

    /// Appends the pongs that are due, unless earlier ones are still unsent. Returns whether it did.
    pub fn answer_pings(&mut self, output: &mut SocketOutput) -> bool {
        if self.pings.is_empty() || self.has_queued_close || output.total_sent() < self.pongs_end {
            return false;
        }
        for payload in std::mem::take(&mut self.pings) {
            output.push_control_frame(Control::Pong, &payload);
        }
        self.pongs_end = output.total_appended();
        true
    }

    /// Appends the close frame, once. The front end must have said all.
    pub fn finish(&mut self, peer: SocketAddr, output: &mut SocketOutput) {
        if std::mem::replace(&mut self.has_queued_close, true) {
            return;
        }
        let WebSocketEnd { code, fault } = self.end.unwrap_or(WebSocketEnd::NORMAL);
        if !fault.is_empty() {
            tracing::warn!(%peer, reason = fault, "closing a WebSocket");
        }
        output.push_control_frame(Control::Close, &[&u16::from(code).to_be_bytes(), fault.as_bytes()].concat());
    }
}
