//! The start of a connection, and the splitting of the broker's output into frames.

use wire::amqp10::{
    Frame, FrameKind, Open, PROTOCOL_HEADER, SASL_HEADER, SaslFrame, SaslInit, SaslOutcome, Symbol, frame,
};

/// Writes all that a client sends before its first session. The returned reader expects the broker's answers.
pub fn log_in(out: &mut Vec<u8>, max_frame_bytes: u32) -> FrameReader {
    out.extend(SASL_HEADER);
    let initial_response = Some(&b"\0guest\0guest"[..]);
    frame::put_sasl(out, &SaslInit { mechanism: Symbol("PLAIN"), initial_response, hostname: None });
    out.extend(PROTOCOL_HEADER);
    frame::put(out, 0, &Open { container_id: "simulation", max_frame_size: Some(max_frame_bytes), ..Open::default() });
    FrameReader { input: Vec::new(), start: 0, expected_header: Some(SASL_HEADER), max_frame_bytes }
}

pub struct FrameReader {
    input: Vec<u8>,
    /// Where the unread part of `input` starts.
    start: usize,
    expected_header: Option<&'static [u8; 8]>,
    max_frame_bytes: u32,
}

impl FrameReader {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.drain(..std::mem::take(&mut self.start));
        self.input.extend(bytes);
    }

    /// The channel and the body of the next frame that has a performative.
    pub fn next_frame(&mut self) -> Option<(u16, Vec<u8>)> {
        loop {
            if let Some(header) = self.expected_header {
                assert_eq!(self.input[self.start..].first_chunk()?, header);
                self.start += header.len();
                self.expected_header = None;
            }
            let frame = Frame::parse(&self.input[self.start..], self.max_frame_bytes).unwrap()?;
            self.start += frame.size;
            match frame.kind {
                FrameKind::Amqp if frame.body.is_empty() => {}
                FrameKind::Amqp => return Some((frame.channel, frame.body.to_vec())),
                FrameKind::Sasl => match SaslFrame::decode(frame.body).unwrap().0 {
                    SaslFrame::Mechanisms(_) => {}
                    SaslFrame::Outcome(SaslOutcome::OK) => self.expected_header = Some(PROTOCOL_HEADER),
                    other => panic!("the login fails with {other:?}"),
                },
            }
        }
    }
}
