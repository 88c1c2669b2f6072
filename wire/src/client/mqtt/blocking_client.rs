//! The client over a blocking stream, such as a TCP socket or a TLS session.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use super::{ClientError, Decoder, Reply};
use crate::mqtt::{
    Connect, Filters, Packet, PacketKind, Properties, Subscribe, SubscriptionOptions, Subscriptions, Unsubscribe,
    Version,
};

/// A connection that waits for each answer. What it sends is buffered until it waits or is flushed. A silent broker needs
/// a timeout on the stream.
pub struct BlockingClient<S> {
    stream: S,
    version: Version,
    output: Vec<u8>,
    decoder: Decoder,
    /// The packets that came while the client waited for another one.
    set_aside: VecDeque<Reply>,
    last_packet_id: u16,
}

impl<S: Read + Write> BlockingClient<S> {
    /// Nothing is sent yet.
    pub fn new(stream: S, version: Version) -> Self {
        let (output, decoder, set_aside) = Default::default();
        Self { stream, version, output, decoder, set_aside, last_packet_id: 0 }
    }

    pub fn stream(&self) -> &S {
        &self.stream
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// The bytes that wait to be sent. The caller may append anything.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    /// The stream, and the input that has been read from it and not handed out.
    pub fn into_parts(self) -> (S, Decoder) {
        let mut unread = Vec::new();
        for reply in &self.set_aside {
            reply.packet().encode(self.version, &mut unread);
        }
        unread.extend_from_slice(self.decoder.input.unparsed());
        let mut decoder = Decoder::default();
        decoder.input.feed(&unread);
        (self.stream, decoder)
    }

    /// Counts from 1 to 65,535, and then begins again.
    pub fn next_packet_id(&mut self) -> u16 {
        self.last_packet_id = self.last_packet_id % u16::MAX + 1;
        self.last_packet_id
    }

    pub fn send(&mut self, packet: Packet<'_>) {
        packet.encode(self.version, &mut self.output);
    }

    /// Writes all output. After an error, what was not written is dropped.
    pub fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all(&std::mem::take(&mut self.output)).and_then(|()| self.stream.flush())
    }

    /// Returns the CONNACK, unless it is a refusal.
    pub fn connect(&mut self, connect: Connect<'_>) -> Result<Reply, ClientError> {
        self.send(Packet::Connect(connect));
        let reply = self.receive()?;
        match reply.packet() {
            Packet::ConnAck(ack) if !ack.code.is_error() => Ok(reply),
            other => Err(ClientError::unexpected(&other)),
        }
    }

    /// Returns the SUBACK, whatever its codes are.
    pub fn subscribe<'f>(
        &mut self,
        list: impl IntoIterator<Item = (&'f str, SubscriptionOptions)>,
        properties: Properties<'_>,
    ) -> Result<Reply, ClientError> {
        let (packet_id, mut buffer) = (self.next_packet_id(), Vec::new());
        let subscriptions = Subscriptions::write(&mut buffer, list);
        self.send(Packet::Subscribe(Subscribe { packet_id, properties, subscriptions }));
        self.await_packet(|packet| matches!(packet, Packet::SubAck(ack) if ack.packet_id == packet_id))
    }

    /// Returns the UNSUBACK, whatever its codes are.
    pub fn unsubscribe<'f>(&mut self, filters: impl IntoIterator<Item = &'f str>) -> Result<Reply, ClientError> {
        let (packet_id, mut buffer) = (self.next_packet_id(), Vec::new());
        let filters = Filters::write(&mut buffer, filters);
        self.send(Packet::Unsubscribe(Unsubscribe { packet_id, properties: Properties::NONE, filters }));
        self.await_packet(|packet| matches!(packet, Packet::UnsubAck(ack) if ack.packet_id == packet_id))
    }

    /// Returns the next packet, even if it is a DISCONNECT.
    pub fn receive(&mut self) -> Result<Reply, ClientError> {
        self.await_packet(|_| true)
    }

    /// Flushes, and returns the first packet that is wanted. Any other DISCONNECT is an error, and the rest are kept for
    /// later calls.
    pub fn await_packet(&mut self, is_wanted: impl Fn(&Packet<'_>) -> bool) -> Result<Reply, ClientError> {
        self.flush()?;
        let known = self.set_aside.iter().position(|reply| is_wanted(&reply.packet()));
        if let Some(reply) = known.and_then(|position| self.set_aside.remove(position)) {
            return Ok(reply);
        }
        loop {
            let reply = self.read_packet()?;
            if is_wanted(&reply.packet()) {
                return Ok(reply);
            } else if reply.kind() == PacketKind::Disconnect {
                return Err(ClientError::unexpected(&reply.packet()));
            }
            self.set_aside.push_back(reply);
        }
    }

    fn read_packet(&mut self) -> Result<Reply, ClientError> {
        loop {
            if let Some(raw) = self.decoder.next_packet()? {
                return Ok(Reply::new(raw, self.version)?);
            }
            match self.decoder.input.read_from(&mut self.stream) {
                Ok(0) => return Err(ClientError::Io(io::ErrorKind::UnexpectedEof.into())),
                Err(error) if [io::ErrorKind::WouldBlock, io::ErrorKind::TimedOut].contains(&error.kind()) => {
                    return Err(ClientError::NoReply);
                }
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error.into()),
                _ => {}
            }
        }
    }

    /// Sends a normal DISCONNECT, and waits until the broker has closed the connection.
    pub fn disconnect(mut self) -> Result<(), ClientError> {
        self.send(Packet::Disconnect(Default::default()));
        match self.await_packet(|_| false) {
            Err(ClientError::Io(_)) => Ok(()),
            other => other.map(drop),
        }
    }
}
