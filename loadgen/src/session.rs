//! A blocking connection with one channel, for the handshake and for set-up. It never reads past an answer, so its
//! socket can be handed on at any time.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use wire::amqp091::method::CONNECTION_CLASS;
use wire::amqp091::{Frame, FrameKind, Method, PROTOCOL_HEADER, frame};
use wire::value::{TableBuf, Value};

use crate::{Broker, Error, Workload};

pub const CHANNEL: u16 = 1;
pub const MAX_FRAME_BYTES: u32 = 128 << 10;
const MIN_FRAME_BYTES: u32 = 4096;

pub const CLOSE_CHANNEL: Method<'_> =
    Method::ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };
pub const CLOSE_CONNECTION: Method<'_> =
    Method::ConnectionClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };

pub struct Session {
    socket: TcpStream,
    input: Vec<u8>,
    frame_max: u32,
    heartbeat_s: u16,
    timeout: Duration,
    server_properties: TableBuf,
}

impl Session {
    /// `name` is what the broker shows in its list of connections.
    pub fn open(broker: &Broker, workload: &Workload, name: &str) -> Result<Self, Error> {
        let timeout = workload.stall_timeout;
        let mut socket = connect(&broker.address, timeout)
            .map_err(|source| Error::Connect { address: broker.address.clone(), source })?;
        socket.write_all(PROTOCOL_HEADER).map_err(Error::from_socket)?;
        let (input, server_properties) = Default::default();
        let mut session =
            Self { socket, input, frame_max: MAX_FRAME_BYTES, heartbeat_s: 0, timeout, server_properties };
        let start = session.answer("the protocol header")?;
        let Method::ConnectionStart { properties, .. } = start else { return Err(Error::from_method(start)) };
        session.server_properties = properties.to_buf();

        let capabilities =
            ["authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify"];
        let capabilities: TableBuf = capabilities.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let properties = TableBuf::default()
            .with("product", Value::text(env!("CARGO_PKG_NAME")))
            .with("connection_name", Value::text(name))
            .with("capabilities", Value::Table(capabilities.as_table()));
        let tune = session.call(&Method::ConnectionStartOk {
            properties: properties.as_table(),
            mechanism: "PLAIN",
            response: format!("\0{}\0{}", broker.user, broker.password).as_bytes(),
            locale: "en_US",
        })?;
        let Method::ConnectionTune { frame_max, heartbeat, .. } = tune else { return Err(Error::from_method(tune)) };
        let frame_max =
            if frame_max == 0 { MAX_FRAME_BYTES } else { frame_max.clamp(MIN_FRAME_BYTES, MAX_FRAME_BYTES) };
        let heartbeat = workload.heartbeat_s.unwrap_or(heartbeat);
        (session.frame_max, session.heartbeat_s) = (frame_max, heartbeat);
        session.send(&Method::ConnectionTuneOk { channel_max: CHANNEL, frame_max, heartbeat })?;
        session.call(&Method::ConnectionOpen { vhost: &broker.vhost })?;
        session.call(&Method::ChannelOpen {})?;
        Ok(session)
    }

    /// What the broker says of itself under this name.
    pub fn server_property(&self, name: &str) -> &str {
        self.server_properties.as_table().get(name).and_then(Value::as_text).unwrap_or_default()
    }

    /// The broker's address, if that is on this machine.
    pub fn local_peer(&self) -> io::Result<Option<SocketAddr>> {
        let (ours, theirs) = (self.socket.local_addr()?, self.socket.peer_addr()?);
        Ok((theirs.ip().is_loopback() || theirs.ip() == ours.ip()).then_some(theirs))
    }

    pub fn frame_max(&self) -> u32 {
        self.frame_max
    }

    pub fn heartbeat_s(&self) -> u16 {
        self.heartbeat_s
    }

    pub fn into_socket(self) -> TcpStream {
        self.socket
    }

    pub fn send(&mut self, method: &Method<'_>) -> Result<(), Error> {
        let mut bytes = Vec::new();
        frame::put_method(&mut bytes, if method.id().0 == CONNECTION_CLASS { 0 } else { CHANNEL }, method);
        self.socket.write_all(&bytes).map_err(Error::from_socket)
    }

    pub fn call(&mut self, method: &Method<'_>) -> Result<Method<'_>, Error> {
        self.send(method)?;
        self.answer(method.name())
    }

    pub fn reopen_channel(&mut self) -> Result<(), Error> {
        self.send(&Method::ChannelCloseOk {})?;
        self.call(&Method::ChannelOpen {}).map(drop)
    }

    /// The next method, unless it closes the channel or the connection.
    pub fn answer(&mut self, request: &'static str) -> Result<Method<'_>, Error> {
        let asked = std::time::Instant::now();
        loop {
            self.input.clear();
            self.read_until(frame::HEAD_BYTES, request)?;
            let size = Frame::announced_size(&self.input, self.frame_max)?;
            self.read_until(size.unwrap_or(frame::HEAD_BYTES), request)?;
            match Frame::parse(&self.input, self.frame_max)? {
                Some(Frame { kind: FrameKind::Method, .. }) => break,
                _ if asked.elapsed() > self.timeout => return Err(Error::NoAnswer(request)),
                _ => {}
            }
        }
        match Method::decode(&self.input[frame::HEAD_BYTES..self.input.len() - 1])? {
            close @ (Method::ConnectionClose { .. } | Method::ChannelClose { .. }) => Err(Error::from_method(close)),
            answer => Ok(answer),
        }
    }

    fn read_until(&mut self, size: usize, request: &'static str) -> Result<(), Error> {
        let start = self.input.len();
        self.input.resize(size, 0);
        self.socket.read_exact(&mut self.input[start..]).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Error::NoAnswer(request),
            _ => Error::from_socket(error),
        })
    }
}

fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let socket = result?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}
