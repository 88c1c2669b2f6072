//! Receives long bodies without copying them. Nothing after the stamp is ever looked at, and with large
//! messages that copy is a quarter of the generator's work.

use std::io::{self, Read};
use std::net::TcpStream;

use rustix::net::{RecvFlags, recv};
use wire::amqp091::{Frame, FrameKind, frame};

use crate::endpoint::MAX_FRAME_BYTES;
use crate::stamp::Stamp;

/// Skipping takes system calls of its own, which cost more than copying a shorter frame.
pub const MIN_SKIPPED_FRAME_BYTES: u64 = 32 << 10;
/// How much is read after the skipped bytes. This usually reaches beyond the stamp of the next message.
const FOLLOWING_BYTES: usize = 1 << 10;

/// A source for one read of the decoder. It skips the rest of the current body frame, and reads a little further. Where
/// the skipped bytes belong, it leaves the buffer as it is.
pub struct BodySkipper<'a> {
    socket: &'a TcpStream,
    skipped_bytes: usize,
}

impl<'a> BodySkipper<'a> {
    /// `unparsed` is the part of a frame that has been read.
    pub fn after(unparsed: &[u8], socket: &'a TcpStream) -> Self {
        let is_past_stamp = unparsed.len() >= frame::HEAD_BYTES + Stamp::BYTES && unparsed[0] == FrameKind::Body as u8;
        let skipped_bytes = match Frame::announced_size(unparsed, MAX_FRAME_BYTES) {
            // The frame's last byte, its end marker, is read and checked.
            Ok(Some(size)) if is_past_stamp => (size - 1).saturating_sub(unparsed.len()),
            _ => 0,
        };
        Self { socket, skipped_bytes }
    }
}

impl Read for BodySkipper<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (skipped, following) = buffer.split_at_mut(self.skipped_bytes.min(buffer.len()));
        let length = following.len().min(FOLLOWING_BYTES);
        let following = &mut following[..length];
        if skipped.is_empty() {
            return self.socket.read(following);
        }
        // On a TCP socket, this flag discards the bytes. See tcp(7).
        let (count, _) = recv(self.socket, &mut *skipped, RecvFlags::TRUNC)?;
        if count < skipped.len() {
            return Ok(count);
        }
        // If the socket has failed, the next read fails too.
        Ok(count + self.socket.read(following).unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn the_rest_of_a_long_body_is_not_copied_but_what_follows_it_is() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (socket, _) = listener.accept().unwrap();
        let mut sent = Vec::new();
        frame::put_body(&mut sent, 1, &[7; 30_000], MAX_FRAME_BYTES);
        assert_eq!(BodySkipper::after(&sent[..20], &socket).skipped_bytes, 0, "the stamp is not complete");

        sender.write_all(&sent[100..]).unwrap();
        let mut buffer = vec![0; 40_000];
        while socket.peek(&mut vec![0; 40_000]).unwrap() < sent.len() - 100 {}
        let count = BodySkipper::after(&sent[..100], &socket).read(&mut buffer).unwrap();
        assert_eq!(buffer[..count], [&[0; 29_907][..], &[frame::END]].concat());
    }
}
