//! A blocking client that sends exactly the frames that it is told to. Output is buffered until it reads.

use std::io::{Read, Write};
use std::net::SocketAddr;

use wire::amqp10::*;

use super::frame_writer::{FrameWriter, receiver, sender};
use crate::harness::Stream;

pub struct RawClient {
    pub out: FrameWriter,
    stream: Stream,
    input: Vec<u8>,
}

/// The body of a frame from the broker. For a delivery, the payloads of its later transfers follow.
pub struct ReceivedFrame(Vec<u8>);

/// What the broker has shut, and the condition that it gave.
#[derive(Debug, PartialEq)]
pub enum Shutdown {
    Link(String),
    Session(String),
    Connection(String),
}

impl ReceivedFrame {
    pub fn performative(&self) -> Performative<'_> {
        Performative::decode(&self.0).unwrap().0
    }

    #[track_caller]
    pub fn transfer(&self) -> Transfer<'_> {
        match self.performative() {
            Performative::Transfer(transfer) => transfer,
            other => panic!("expected a transfer, got {other:?}"),
        }
    }

    pub fn delivery_id(&self) -> u32 {
        self.transfer().delivery_id.unwrap()
    }

    fn payload(&self) -> &[u8] {
        Performative::decode(&self.0).unwrap().1
    }

    pub fn sections(&self) -> Sections<'_> {
        Sections::split(self.payload()).unwrap()
    }

    pub fn annotation(&self, name: &str) -> Option<Value<'_>> {
        self.sections().annotations().unwrap().get(name)
    }

    pub fn text(&self) -> String {
        String::from_utf8(Vec::from_iter(self.sections().data()).concat()).unwrap()
    }
}

impl RawClient {
    /// A client that is logged in as `guest`, with a session on channel 0.
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::log_in(Stream::to(address), "PLAIN", b"\0guest\0guest").expect("guest may log in")
    }

    /// Logs in and begins a session on channel 0. `None` if the SASL outcome is a refusal, or the socket closes.
    #[track_caller]
    pub fn log_in(stream: Stream, mechanism: &str, response: &[u8]) -> Option<Self> {
        let mut client = Self { out: FrameWriter::default(), stream, input: Vec::new() };
        client.out.sasl(mechanism, response);
        assert!(matches!(SaslFrame::decode(&client.next_body()?).unwrap().0, SaslFrame::Mechanisms(_)));
        if SaslFrame::decode(&client.next_body()?).unwrap().0 != SaslFrame::Outcome(SaslOutcome::OK) {
            return None;
        }
        client.out.open();
        client.out.begin();
        assert!(matches!(client.try_receive()?.performative(), Performative::Open(_)));
        assert!(matches!(client.receive().performative(), Performative::Begin(_)));
        Some(client)
    }

    /// Skips the two SASL frames on a stream to which a whole login has been written.
    pub fn after_sasl(stream: Stream) -> Self {
        let mut client = Self { out: FrameWriter::default(), stream, input: Vec::new() };
        client.receive_any();
        client.receive_any();
        client
    }

    pub fn flush(&mut self) {
        // A broker that has closed the socket may have said why, which the next read shows.
        _ = self.stream.write_all(&std::mem::take(&mut self.out.bytes));
    }

    /// The body of the next frame that has one. `None` once the socket is closed.
    #[track_caller]
    fn next_body(&mut self) -> Option<Vec<u8>> {
        self.flush();
        loop {
            if self.input.starts_with(SASL_HEADER) || self.input.starts_with(PROTOCOL_HEADER) {
                self.input.drain(..PROTOCOL_HEADER.len());
            }
            if let Some(frame) = Frame::parse(&self.input, u32::MAX).unwrap() {
                let body = frame.body.to_vec();
                self.input.drain(..frame.size);
                if !body.is_empty() {
                    return Some(body);
                }
                continue;
            }
            let mut buffer = [0; 16 << 10];
            match self.stream.read(&mut buffer) {
                Ok(count @ 1..) => self.input.extend(&buffer[..count]),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("the broker is silent"),
                _ => return None,
            }
        }
    }

    /// `None` once the socket is closed.
    #[track_caller]
    pub fn try_receive(&mut self) -> Option<ReceivedFrame> {
        self.next_body().map(ReceivedFrame)
    }

    #[track_caller]
    fn receive_any(&mut self) -> ReceivedFrame {
        self.try_receive().expect("the broker keeps the socket open")
    }

    /// The next frame that is no flow.
    #[track_caller]
    pub fn receive(&mut self) -> ReceivedFrame {
        loop {
            let frame = self.receive_any();
            if !matches!(frame.performative(), Performative::Flow(_)) {
                return frame;
            }
        }
    }

    #[track_caller]
    pub fn delivery(&mut self) -> ReceivedFrame {
        let mut delivery = self.receive();
        let mut has_more = delivery.transfer().more;
        while has_more {
            let part = self.receive();
            has_more = part.transfer().more;
            delivery.0.extend(part.payload());
        }
        delivery
    }

    /// Attaches a link that the broker must accept, and returns the broker's attach.
    #[track_caller]
    pub fn attach(&mut self, attach: Attach<'_>) -> ReceivedFrame {
        self.out.put(&attach);
        let answer = self.receive();
        let is_accepted = matches!(answer.performative(), Performative::Attach(it) if match attach.role {
            Role::Sender => it.target.is_some(),
            Role::Receiver => it.source.is_some(),
        });
        assert!(is_accepted, "{:?}", answer.performative());
        answer
    }

    /// Returns once the broker has granted credit.
    #[track_caller]
    pub fn attach_sender(&mut self, handle: u32, address: &str) {
        self.attach(sender(handle, address));
        loop {
            match self.receive_any().performative() {
                Performative::Flow(Flow { link_credit: Some(1..), .. }) => return,
                Performative::Flow(_) => {}
                other => panic!("expected credit, got {other:?}"),
            }
        }
    }

    #[track_caller]
    pub fn attach_receiver(&mut self, handle: u32, address: &str, credit: u32) {
        self.attach(receiver(handle, address));
        self.out.grant(handle, 0, credit);
    }

    /// Waits for a dead letter in the queue `dead`. `fe2o3-amqp` cannot decode one, because it fails on an array of
    /// maps, which `x-opt-deaths` is.
    #[track_caller]
    pub fn dead_letter(address: SocketAddr) -> ReceivedFrame {
        let mut client = Self::connect(address);
        client.attach_receiver(0, "/queues/dead", 1);
        client.delivery()
    }

    /// Waits until the broker has accepted this many deliveries.
    #[track_caller]
    pub fn await_accepted(&mut self, mut count: usize) {
        while count > 0 {
            match self.receive().performative() {
                Performative::Disposition(Disposition {
                    first, last, state: Some(DeliveryState::Accepted), ..
                }) => {
                    count -= (first..=last.unwrap_or(first)).count();
                }
                other => panic!("expected accepted, got {other:?}"),
            }
        }
    }

    #[track_caller]
    pub fn publish(&mut self, handle: u32, message: &[u8]) {
        self.out.send(handle, message);
        self.await_accepted(1);
    }

    /// Skips frames until the broker detaches, ends or closes with an error.
    #[track_caller]
    pub fn await_shutdown(&mut self) -> Shutdown {
        let condition = |error: Option<Error<'_>>| error.expect("an error is given").condition.0.into();
        loop {
            match self.receive().performative() {
                Performative::Detach(detach) => return Shutdown::Link(condition(detach.error)),
                Performative::End(end) => return Shutdown::Session(condition(end.error)),
                Performative::Close(close) => return Shutdown::Connection(condition(close.error)),
                _ => {}
            }
        }
    }

    #[track_caller]
    pub fn attach_management(&mut self) {
        self.out.attach_management();
        for _ in 0..2 {
            assert!(matches!(self.receive().performative(), Performative::Attach(_)));
        }
    }

    /// Sends a request over the management link pair, and returns the status.
    #[track_caller]
    pub fn request(&mut self, verb: &str, path: &str, body: Value<'_>) -> String {
        self.out.request(verb, path, body);
        self.delivery().sections().properties().unwrap().subject.unwrap().into()
    }
}
