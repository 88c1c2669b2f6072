//! What an AMQP 1.0 client reads. It checks that the broker's frames and messages are well formed.

use std::collections::BTreeMap;

use wire::amqp10::{Frame, FrameKind, PROTOCOL_HEADER, Performative, SASL_HEADER, SaslFrame, Sections};

pub struct Amqp10Input {
    pub is_closed: bool,
    max_frame_size: u32,
    unparsed: Vec<u8>,
    /// The payloads so far of the deliveries that are not complete, by channel and handle.
    partial_messages: BTreeMap<(u16, u32), Vec<u8>>,
}

impl Amqp10Input {
    pub fn new(max_frame_size: u32) -> Self {
        Self { is_closed: false, max_frame_size, unparsed: Vec::new(), partial_messages: BTreeMap::new() }
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        let input = [&std::mem::take(&mut self.unparsed), bytes].concat();
        let mut rest = &input[..];
        loop {
            rest = rest.strip_prefix(SASL_HEADER).or(rest.strip_prefix(PROTOCOL_HEADER)).unwrap_or(rest);
            let Some(frame) = Frame::parse(rest, self.max_frame_size).unwrap() else { break };
            assert!(!self.is_closed, "a frame came after close");
            match frame.kind {
                FrameKind::Sasl => _ = SaslFrame::decode(frame.body).unwrap(),
                FrameKind::Amqp if frame.body.is_empty() => {}
                FrameKind::Amqp => self.on_performative(frame),
            }
            rest = &rest[frame.size..];
        }
        self.unparsed = rest.into();
    }

    fn on_performative(&mut self, frame: Frame<'_>) {
        match Performative::decode(frame.body).unwrap() {
            (Performative::Transfer(transfer), payload) => {
                let link = (frame.channel, transfer.handle);
                let mut message = self.partial_messages.remove(&link).unwrap_or_default();
                message.extend(payload);
                if transfer.more && !transfer.aborted {
                    self.partial_messages.insert(link, message);
                } else if !transfer.aborted {
                    Sections::split(&message).unwrap().annotations().unwrap();
                }
            }
            (Performative::Detach(detach), _) => _ = self.partial_messages.remove(&(frame.channel, detach.handle)),
            (Performative::End(_), _) => self.partial_messages.retain(|(channel, _), _| *channel != frame.channel),
            (Performative::Close(_), _) => self.is_closed = true,
            _ => {}
        }
    }
}
