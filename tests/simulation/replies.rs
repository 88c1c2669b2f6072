//! Puts the bytes that a client reads together into methods and their content.

use std::collections::VecDeque;

use wire::amqp091::Method::{self, *};
use wire::amqp091::{ContentHeader, Frame, FrameKind, Properties};
use wire::value::Table;

pub const FRAME_MAX: u32 = 8192;

#[derive(Default)]
pub struct Reply {
    pub channel: u16,
    method: Vec<u8>,
    properties: Vec<u8>,
    pub body: Vec<u8>,
    missing_bytes: Option<u64>,
}

impl Reply {
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.method).unwrap()
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(&self.properties).unwrap()
    }

    pub fn headers(&self) -> Table<'_> {
        self.properties().headers.unwrap_or_default()
    }

    fn is_complete(&self) -> bool {
        !matches!(self.method(), BasicDeliver { .. } | BasicGetOk { .. } | BasicReturn { .. })
            || self.missing_bytes == Some(0)
    }
}

#[derive(Default)]
pub struct Replies {
    unparsed: Vec<u8>,
    replies: VecDeque<Reply>,
}

impl Replies {
    pub fn read(&mut self, bytes: &[u8]) {
        self.unparsed.extend_from_slice(bytes);
        let mut at = 0;
        while let Some(frame) = Frame::parse(&self.unparsed[at..], FRAME_MAX).unwrap() {
            at += frame.size();
            match (frame.kind, self.replies.back_mut()) {
                (FrameKind::Header, Some(reply)) => {
                    let header = ContentHeader::decode(frame.payload).unwrap();
                    (reply.properties, reply.missing_bytes) = (header.properties.into(), Some(header.body_size));
                }
                (FrameKind::Body, Some(reply)) => {
                    reply.body.extend(frame.payload);
                    reply.missing_bytes = reply.missing_bytes.map(|missing| missing - frame.payload.len() as u64);
                }
                _ => self.replies.push_back(Reply {
                    channel: frame.channel,
                    method: frame.payload.into(),
                    ..Reply::default()
                }),
            }
        }
        self.unparsed.drain(..at);
    }

    /// The next reply, if all of it has been read.
    pub fn pop(&mut self) -> Option<Reply> {
        self.replies.pop_front_if(|reply| reply.is_complete())
    }
}
