//! A client of the broker under test. It checks that all the broker sends is well formed, and answers when a channel is
//! closed.

use std::collections::{BTreeMap, BTreeSet};

use wire::amqp091::Method::{self, *};
use wire::amqp091::{PROTOCOL_HEADER, Properties, frame};
use wire::client::amqp091::{ChannelWriter, Content, Decoder, Event, Login};
use wire::stream::{ClientCommand, List, Request};
use wire::value::{Table, TableBuf, Value};

use crate::{Amqp10Input, MqttInput, StompInput, StreamInput};

pub const FRAME_MAX: u32 = 4096;

pub struct Client {
    /// The bytes that the client has written and the broker has not read.
    pub written: Vec<u8>,
    pub hangs_up: bool,
    pub is_not_reading: bool,
    pub was_closed_by_broker: bool,
    open_channels: BTreeSet<u16>,
    /// The delivery tags that the client has been given, by channel.
    pub delivery_tags: BTreeMap<u16, Vec<u64>>,
    decoder: Decoder,
    /// If the client speaks AMQP 1.0, this reads in place of `decoder`.
    pub amqp10: Option<Amqp10Input>,
    /// The same for the stream protocol.
    pub stream: Option<StreamInput>,
    /// The same for MQTT.
    pub mqtt: Option<MqttInput>,
    /// The same for STOMP.
    pub stomp: Option<StompInput>,
}

impl Default for Client {
    fn default() -> Self {
        Self {
            written: Vec::new(),
            hangs_up: false,
            is_not_reading: false,
            was_closed_by_broker: false,
            open_channels: BTreeSet::new(),
            delivery_tags: BTreeMap::new(),
            decoder: Decoder::new(u32::MAX),
            amqp10: None,
            stream: None,
            mqtt: None,
            stomp: None,
        }
    }
}

impl Client {
    pub fn log_in(&mut self, client_properties: Table<'_>, heartbeat_s: u16) {
        Login {
            client_properties,
            channel_max: 8,
            frame_max: FRAME_MAX,
            heartbeat_s: Some(heartbeat_s),
            ..Login::GUEST
        }
        .write_all(&mut self.written);
    }

    pub(crate) fn log_in_to_stream_port(&mut self, heartbeat: u32) {
        self.stream = Some(StreamInput::default());
        self.request(Request::PeerProperties { properties: List::new(&[]) });
        self.request(Request::SaslHandshake {});
        self.request(Request::SaslAuthenticate { mechanism: "PLAIN", data: b"\0guest\0guest" });
        ClientCommand::Tune { frame_max: FRAME_MAX, heartbeat }.encode(&mut self.written);
        self.request(Request::Open { vhost: "/" });
    }

    /// Sends a request of the stream protocol.
    pub fn request(&mut self, request: Request<'_>) {
        ClientCommand::Request { correlation_id: 1, request }.encode(&mut self.written);
    }

    /// Consumes from a stream over AMQP 0-9-1.
    pub fn read_stream(&mut self, channel: u16, queue: &str, offset: i64) {
        let table = TableBuf::from_iter([("x-stream-offset", Value::I64(offset))]);
        let ([no_local, no_ack, exclusive, nowait], arguments) = ([false; 4], table.as_table());
        self.send(channel, BasicQos { prefetch_size: 0, prefetch_count: 100, global: false });
        self.send(channel, BasicConsume { queue, consumer_tag: "", no_local, no_ack, exclusive, nowait, arguments });
    }

    /// Opens the channel first, if need be.
    pub fn send(&mut self, channel: u16, method: Method<'_>) {
        if channel != 0 && self.open_channels.insert(channel) {
            frame::put_method(&mut self.written, channel, &ChannelOpen {});
        }
        frame::put_method(&mut self.written, channel, &method);
    }

    pub fn send_content(&mut self, channel: u16, properties: &[u8], body: &[u8]) {
        ChannelWriter::new(&mut self.written, channel, FRAME_MAX).content(properties, body);
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.was_closed_by_broker = if let Some(input) = &mut self.amqp10 {
            input.receive(bytes);
            input.is_closed
        } else if let Some(input) = &mut self.stream {
            input.receive(bytes);
            input.is_closed
        } else if let Some(input) = &mut self.mqtt {
            input.receive(bytes);
            input.is_closed
        } else if let Some(input) = &mut self.stomp {
            input.receive(bytes);
            input.is_closed
        } else {
            return self.receive_amqp091(bytes);
        };
    }

    fn receive_amqp091(&mut self, bytes: &[u8]) {
        self.decoder.input.feed(bytes.strip_prefix(PROTOCOL_HEADER).unwrap_or(bytes));
        loop {
            let awaits_content = self.decoder.awaits_content();
            let Some(event) = self.decoder.next_event().unwrap() else { return };
            assert_eq!(awaits_content, matches!(event, Event::Content(_)), "a message's frames were interrupted");
            match event {
                Event::Method { channel, payload } => {
                    let payload = payload.to_vec();
                    self.on_method(channel, Method::decode(&payload).unwrap());
                }
                Event::Content(Content::Header { properties, .. }) => _ = Properties::decode(properties).unwrap(),
                Event::Content(Content::Body { .. }) => {}
                Event::Heartbeat { channel } => assert_eq!(channel, 0),
            }
        }
    }

    fn on_method(&mut self, channel: u16, method: Method<'_>) {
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
            ConnectionClose { .. } | ConnectionCloseOk {} => self.was_closed_by_broker = true,
            _ => {}
        }
    }
}
