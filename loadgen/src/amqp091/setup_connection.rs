//! The blocking phase of a connection: the handshake, and set-up on its one channel.

use wire::amqp091::Method;
use wire::client::amqp091::{BlockingClient, CLOSE_CONNECTION, Decoder, Login, Negotiated, Reply, client_properties};
use wire::value::Value;

use crate::endpoint::MAX_FRAME_BYTES;
use crate::stream::Stream;
use crate::{Broker, Error, Node, Workload};

pub const CHANNEL: u16 = 1;
const CAPABILITIES: [&str; 4] =
    ["authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify"];

/// A blocking connection with one open channel. A `Connection` takes over its socket for the load.
pub struct SetupConnection {
    client: BlockingClient<Stream>,
    negotiated: Negotiated,
    node: usize,
}

impl SetupConnection {
    /// Connects to the first node that is up, beginning with the index `first_node` and wrapping around. `name` is what
    /// the broker shows in its list of connections.
    pub fn open(broker: &Broker, first_node: usize, workload: &Workload, name: &str) -> Result<Self, Error> {
        let (node, (client, negotiated)) = broker.try_nodes(first_node, |node| Self::log_in(node, workload, name))?;
        Ok(Self { client, negotiated, node })
    }

    /// Opens a connection, does `work` on it, and closes it.
    pub fn with<T>(
        broker: &Broker,
        workload: &Workload,
        name: &str,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut setup = Self::open(broker, 0, workload, name)?;
        let result = work(&mut setup)?;
        setup.close()?;
        Ok(result)
    }

    pub fn close(mut self) -> Result<(), Error> {
        self.client.call(0, &CLOSE_CONNECTION)?;
        Ok(())
    }

    fn log_in(node: &Node, workload: &Workload, name: &str) -> Result<(BlockingClient<Stream>, Negotiated), Error> {
        let socket = node.connect(workload.stall_timeout)?;
        let (mechanism, response) = node.sasl_response();
        let mut client = BlockingClient::new(socket, MAX_FRAME_BYTES);
        client.set_reply_timeout(workload.stall_timeout);
        let properties = client_properties(CAPABILITIES)
            .with("product", Value::text(env!("CARGO_PKG_NAME")))
            .with("connection_name", Value::text(name));
        let negotiated = client.log_in(Login {
            client_properties: properties.as_table(),
            mechanism,
            response: response.as_bytes(),
            vhost: &node.vhost,
            channel_max: CHANNEL,
            frame_max: MAX_FRAME_BYTES,
            heartbeat_s: workload.heartbeat_s,
        })?;
        client.call(CHANNEL, &Method::ChannelOpen {})?;
        Ok((client, negotiated))
    }

    /// The index of the node that took the connection.
    pub fn node(&self) -> usize {
        self.node
    }

    /// One of the properties in the broker's `connection.start`, or an empty text if it is missing.
    pub fn server_property(&self, name: &str) -> &str {
        self.negotiated.server_properties.as_table().get(name).and_then(Value::as_text).unwrap_or_default()
    }

    pub fn stream(&self) -> &Stream {
        self.client.stream()
    }

    pub fn frame_max(&self) -> u32 {
        self.negotiated.tuning.frame_max
    }

    pub fn heartbeat_s(&self) -> u16 {
        self.negotiated.tuning.heartbeat_s
    }

    /// The socket, and the input that has been read from it after the last reply.
    pub fn into_parts(self) -> (Stream, Decoder) {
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
}
