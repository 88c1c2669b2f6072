//! Writes deliveries as MESSAGE frames.

use wire::stomp::{FRAME_END, put_number};

use super::conversion::put_message_headers;
use super::subscriptions::StompSubscription;
use crate::client::Delivered;
use crate::frontend::SocketOutput;
use crate::frontend::output::UNCOPIED_BODY_BYTES;
use crate::message::{Encoding, Message};

/// Keeps the headers of the last message, since the next one mostly has the same address and properties.
#[derive(Debug, Default)]
pub struct MessageWriter {
    address: Vec<u8>,
    properties: Vec<u8>,
    headers: Vec<u8>,
}

impl MessageWriter {
    #[inline]
    pub fn write(&mut self, delivered: Delivered<'_>, subscription: &StompSubscription, output: &mut SocketOutput) {
        let message = delivered.message;
        if self.properties != message.property_bytes() || !message.has_address(&self.address) {
            self.convert(message);
        }
        let converted = (message.encoding() == Encoding::Amqp10).then(|| message.payload());
        let body = converted.as_deref().unwrap_or(message.body());
        let out = output.buffer();
        subscription.put_frame_start(out, delivered.delivery_tag);
        out.extend_from_slice(if delivered.redelivered { b"redelivered:true\n" } else { b"redelivered:false\n" });
        out.extend_from_slice(&self.headers);
        if !body.is_empty() {
            out.extend_from_slice(b"content-length:");
            put_number(out, body.len());
            out.push(b'\n');
        }
        out.push(b'\n');
        if body.len() < UNCOPIED_BODY_BYTES {
            out.extend_from_slice(body);
        } else {
            output.push_shared(converted.unwrap_or_else(|| message.shared_body()));
        }
        output.buffer().extend_from_slice(FRAME_END);
        output.end_message();
    }

    #[inline(never)]
    fn convert(&mut self, message: &Message) {
        message.address_bytes().clone_into(&mut self.address);
        message.property_bytes().clone_into(&mut self.properties);
        self.headers.clear();
        put_message_headers(&mut self.headers, message);
    }
}
