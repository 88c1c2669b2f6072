//! The far end of a socket. It checks that all the broker sends is well formed, and answers when a channel is closed.

use std::collections::{BTreeMap, BTreeSet};

use wire::amqp091::Method::{self, *};
use wire::amqp091::{ContentHeader, Frame, FrameKind, PROTOCOL_HEADER, Properties, frame};
use wire::value::{Table};

pub const FRAME_MAX: u32 = 4096;

#[derive(Default)]
pub struct Client {
    /// What it has written and the broker has not read.
    pub written: Vec<u8>,
    pub hangs_up: bool,
    pub is_deaf: bool,
    pub was_told_to_go: bool,
    open_channels: BTreeSet<u16>,
    /// By channel, the tags that it has been given.
    pub delivery_tags: BTreeMap<u16, Vec<u64>>,
    unparsed: Vec<u8>,
    awaits_header: bool,
    missing_body_bytes: u64,
}

impl Client {
    pub fn log_in(&mut self, properties: Table<'_>, heartbeat: u16) {
        self.written.extend(PROTOCOL_HEADER);
        self.send(
            0,
            ConnectionStartOk { properties, mechanism: "PLAIN", response: b"\0guest\0guest", locale: "en_US" },
        );
        self.send(0, ConnectionTuneOk { channel_max: 8, frame_max: FRAME_MAX, heartbeat });
        self.send(0, ConnectionOpen { vhost: "/" });
    }

    /// Opens the channel first, if need be.
    pub fn send(&mut self, channel: u16, method: Method<'_>) {
        if channel != 0 && self.open_channels.insert(channel) {
            frame::put_method(&mut self.written, channel, &ChannelOpen {});
        }
        frame::put_method(&mut self.written, channel, &method);
    }

    pub fn send_content(&mut self, channel: u16, properties: &[u8], body: &[u8]) {
        frame::put_header(&mut self.written, channel, body.len(), properties);
        frame::put_body(&mut self.written, channel, body, FRAME_MAX);
    }

    pub fn hear(&mut self, bytes: &[u8]) {
        let mut unparsed = std::mem::take(&mut self.unparsed);
        unparsed.extend(bytes.strip_prefix(PROTOCOL_HEADER).unwrap_or(bytes));
        let mut rest = &unparsed[..];
        while let Some(frame) = Frame::parse(rest, u32::MAX).unwrap() {
            rest = &rest[frame.size()..];
            self.hear_frame(frame);
        }
        self.unparsed = rest.into();
    }

    fn hear_frame(&mut self, Frame { kind, channel, payload }: Frame<'_>) {
        assert_eq!(self.awaits_header, kind == FrameKind::Header);
        assert_eq!(self.missing_body_bytes > 0, kind == FrameKind::Body);
        match kind {
            FrameKind::Method => self.hear_method(channel, Method::decode(payload).unwrap()),
            FrameKind::Header => {
                let header = ContentHeader::decode(payload).unwrap();
                Properties::decode(header.properties).unwrap();
                (self.awaits_header, self.missing_body_bytes) = (false, header.body_size);
            }
            FrameKind::Body => self.missing_body_bytes -= payload.len() as u64,
            FrameKind::Heartbeat => assert_eq!(channel, 0),
        }
    }

    fn hear_method(&mut self, channel: u16, method: Method<'_>) {
        self.awaits_header = matches!(method, BasicDeliver { .. } | BasicGetOk { .. } | BasicReturn { .. });
        match method {
            BasicDeliver { delivery_tag, .. } | BasicGetOk { delivery_tag, .. } => {
                let tags = self.delivery_tags.entry(channel).or_default();
                assert!(tags.last() < Some(&delivery_tag));
                tags.push(delivery_tag);
            }
            ChannelOpenOk {} => _ = self.delivery_tags.remove(&channel),
            ChannelClose { .. } => {
                frame::put_method(&mut self.written, channel, &ChannelCloseOk {});
                self.open_channels.remove(&channel);
            }
            ChannelCloseOk {} => _ = self.open_channels.remove(&channel),
            ConnectionClose { .. } | ConnectionCloseOk {} => self.was_told_to_go = true,
            _ => {}
        }
    }
}
