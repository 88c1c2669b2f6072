//! The blocking phase of a connection: the handshake, and set-up on its one channel.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use wire::amqp091::Method;
use wire::client::amqp091::{BlockingClient, CLOSE_CONNECTION, Decoder, Login, Negotiated, Reply, client_properties};
use wire::value::Value;

use crate::{Broker, Error, Workload};

pub const CHANNEL: u16 = 1;
pub const MAX_FRAME_BYTES: u32 = 128 << 10;
const CAPABILITIES: [&str; 4] =
    ["authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify"];

/// A blocking connection with one open channel. A `Connection` takes over its socket for the load.
pub struct SetupConnection {
    client: BlockingClient<TcpStream>,
    negotiated: Negotiated,
}

impl SetupConnection {
    /// `name` is what the broker shows in its list of connections.
    pub fn open(broker: &Broker, workload: &Workload, name: &str) -> Result<Self, Error> {
        let socket = connect(&broker.address, workload.stall_timeout)
            .map_err(|source| Error::Connect { address: broker.address.clone(), source })?;
        let mut client = BlockingClient::new(socket, MAX_FRAME_BYTES);
        client.set_reply_timeout(workload.stall_timeout);
        let properties = client_properties(CAPABILITIES)
            .with("product", Value::text(env!("CARGO_PKG_NAME")))
            .with("connection_name", Value::text(name));
        let negotiated = client.log_in(Login {
            client_properties: properties.as_table(),
            mechanism: "PLAIN",
            response: format!("\0{}\0{}", broker.user, broker.password).as_bytes(),
            vhost: &broker.vhost,
            channel_max: CHANNEL,
            frame_max: MAX_FRAME_BYTES,
            heartbeat_s: workload.heartbeat_s,
        })?;
        client.call(CHANNEL, &Method::ChannelOpen {})?;
        Ok(Self { client, negotiated })
    }

    /// One of the properties in the broker's `connection.start`, or an empty text if it is missing.
    pub fn server_property(&self, name: &str) -> &str {
        self.negotiated.server_properties.as_table().get(name).and_then(Value::as_text).unwrap_or_default()
    }

    /// The broker's address, if that is on this machine.
    pub fn local_peer(&self) -> io::Result<Option<SocketAddr>> {
        let ours = self.client.stream().local_addr()?;
        let theirs = self.client.stream().peer_addr()?;
        Ok((theirs.ip().is_loopback() || theirs.ip() == ours.ip()).then_some(theirs))
    }

    pub fn frame_max(&self) -> u32 {
        self.negotiated.tuning.frame_max
    }

    pub fn heartbeat_s(&self) -> u16 {
        self.negotiated.tuning.heartbeat_s
    }

    /// The socket, and the input that has been read from it after the last reply.
    pub fn into_parts(self) -> (TcpStream, Decoder) {
        self.client.into_parts()
    }

    /// Buffers a method. It is written when the session next waits for a reply.
    pub fn send(&mut self, method: &Method<'_>) {
        self.client.send(CHANNEL, method);
    }

    pub fn call(&mut self, method: &Method<'_>) -> Result<Reply, Error> {
        Ok(self.client.call(CHANNEL, method)?)
    }

    /// The next method, unless it closes the channel or the connection.
    pub fn await_reply(&mut self, request: &'static str) -> Result<Reply, Error> {
        Ok(self.client.await_reply(request)?)
    }

    /// Opens the channel again after the broker has closed it.
    pub fn reopen_channel(&mut self) -> Result<(), Error> {
        self.send(&Method::ChannelCloseOk {});
        self.call(&Method::ChannelOpen {})?;
        Ok(())
    }

    pub fn close(mut self) -> Result<(), Error> {
        self.client.call(0, &CLOSE_CONNECTION)?;
        Ok(())
    }
}

fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        result = TcpStream::connect_timeout(&address, timeout);
        if result.is_ok() {
            break;
        }
    }
    let socket = result?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}
