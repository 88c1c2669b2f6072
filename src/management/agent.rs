//! An AMQP connection with one channel, from management to a shard. Through it a request is held to the caller's
//! permissions and to every rule and limit of AMQP.

use std::os::unix::net::UnixStream as BlockingStream;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::call::{Call, no_access_to_vhost};
use super::error::{Error, Result};
use crate::connection::Entrance;
use crate::id::ShardId;
use crate::limits;
use crate::message::{Message, MessageBuilder};
use crate::protocol::{ContentHeader, DecodeError, Frame, Method, Refusal, ReplyCode, frame};
use crate::shard::Arrival;

const CHANNEL: u16 = 1;
/// A shard takes this long only for a blocked publish or a failing disk.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Agent {
    socket: UnixStream,
    input: BytesMut,
    output: Vec<u8>,
}

/// The answer to a `basic.get`.
pub struct Got {
    pub message: Message,
    pub tag: u64,
    pub redelivered: bool,
    pub messages_left: u64,
}

impl Agent {
    /// In the vhost of the call's path.
    pub async fn open(call: &Call) -> Result<Self> {
        let (vhost, user) = (call.name("vhost"), call.caller.name().cloned());
        match call.node.catalog().vhost(&vhost) {
            Ok(vhost) if call.caller.may_connect_to(vhost) => {}
            Ok(_) => return Err(no_access_to_vhost()),
            Err(_) => return Err(Error::Missing("vhost_not_found".into())),
        }
        let (ours, theirs) = BlockingStream::pair()?;
        if !call.node.descriptors().management.admits(&theirs) {
            return Err(Error::Unavailable("descriptors have run out".into()));
        }
        ours.set_nonblocking(true).and(theirs.set_nonblocking(true))?;
        let entrance = Entrance::Management { origin: call.peer.origin(), user, vhost };
        call.node.remote.serve_on(ShardId::WRITER, Arrival::plain(theirs.into(), entrance));
        let mut agent = Self { socket: UnixStream::from_std(ours)?, input: BytesMut::new(), output: Vec::new() };
        agent.call(&Method::ChannelOpen {}).await?;
        Ok(agent)
    }

    /// Opens a connection for one method.
    pub async fn run(call: &Call, method: &Method<'_>) -> Result<()> {
        Self::open(call).await?.call(method).await
    }

    /// It goes out with the next wait for a reply.
    pub fn send(&mut self, method: &Method<'_>) {
        frame::put_method(&mut self.output, CHANNEL, method);
    }

    pub async fn call(&mut self, method: &Method<'_>) -> Result<()> {
        self.send(method);
        self.receive().await.map(drop)
    }

    /// Returns whether the message was routed, once it is confirmed.
    pub async fn publish(
        &mut self,
        exchange: &[u8],
        routing_key: &[u8],
        properties: &[u8],
        body: &[u8],
    ) -> Result<bool> {
        self.send(&Method::ConfirmSelect { nowait: true });
        self.send(&Method::BasicPublish { exchange, routing_key, mandatory: true, immediate: false });
        frame::put_header(&mut self.output, CHANNEL, body.len(), properties);
        frame::put_body(&mut self.output, CHANNEL, body, limits::FRAME_MAX_BYTES);
        match Method::decode(&self.receive().await?)? {
            Method::BasicReturn { .. } => Ok(false),
            Method::BasicAck { .. } => Ok(true),
            _ => Err(Error::bad("Unable to publish message. Check queue limits.")),
        }
    }

    /// The next message, unacked.
    pub async fn get(&mut self, queue: &str) -> Result<Option<Got>> {
        self.send(&Method::BasicGet { queue, no_ack: false });
        let reply = self.receive().await?;
        let Method::BasicGetOk { delivery_tag: tag, redelivered, exchange, routing_key, message_count } =
            Method::decode(&reply)?
        else {
            return Ok(None);
        };
        let message = self.receive_content(MessageBuilder::new(exchange, routing_key)).await?;
        Ok(Some(Got { message, tag, redelivered, messages_left: message_count.into() }))
    }

    /// Returns once the queues have applied every settlement, and have back what was not settled.
    pub async fn close(mut self) -> Result<()> {
        self.call(&Method::ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 }).await
    }

    async fn receive_content(&mut self, mut builder: MessageBuilder) -> Result<Message> {
        let header = self.receive_frame().await?;
        let header = ContentHeader::decode(&header)?;
        builder.set_properties(header.properties, header.body_size as usize);
        while builder.missing_size() > 0 {
            builder.extend_body(&self.receive_frame().await?);
        }
        Ok(builder.finish()?)
    }

    /// The payload of the next method, unless that closes the channel or the connection.
    async fn receive(&mut self) -> Result<Bytes> {
        let payload = self.receive_frame().await?;
        match Method::decode(&payload)? {
            Method::ChannelClose { reply_code, reply_text, .. }
            | Method::ConnectionClose { reply_code, reply_text, .. } => {
                let text = String::from_utf8_lossy(reply_text);
                let code = ReplyCode::from_number(reply_code).unwrap_or(ReplyCode::InternalError);
                Err(code.because(text.split_once(" - ").map_or(&*text, |(_, reason)| reason)).into())
            }
            _ => Ok(payload),
        }
    }

    async fn receive_frame(&mut self) -> Result<Bytes> {
        loop {
            if let Some(size) = Frame::parse(&self.input, u32::MAX)?.map(|frame| frame.size()) {
                return Ok(self.input.split_to(size).freeze().slice(frame::HEAD_BYTES..size - 1));
            }
            let exchange = async {
                self.socket.write_all(&std::mem::take(&mut self.output)).await?;
                self.input.reserve(64 << 10);
                self.socket.read_buf(&mut self.input).await
            };
            let late =
                |_| Error::Unavailable("the broker has not answered in time; it may be short of memory or disk".into());
            if tokio::time::timeout(PATIENCE, exchange).await.map_err(late)?? == 0 {
                return Err(Error::stopping());
            }
        }
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Refusal::from(error).into()
    }
}
