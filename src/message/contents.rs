//! A message: exchange, routing key, properties and body, in one run of shared bytes.
//!
//! A message is validated once, when it is made. The few facts that every step needs are kept as flags, and everything
//! else is decoded only where a feature needs it.

use std::ops::Range;

use bytes::Bytes;
use wire::amqp091::Properties;
use wire::codec::{Reader, Writer};
use wire::value::{Table, TableBuf, Value};

use super::mqtt::{ENVELOPE_HEADER, envelope_flags};
use super::{DIRECT_REPLY_TO, Encoding, MessageBuilder, SharedBytes};
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

pub(crate) const DEATHS_HEADER: &str = "x-death";
pub(crate) const DELIVERY_COUNT_HEADER: &str = "x-delivery-count";
/// How many of the counted deliveries a consumer has released, which AMQP 1.0 does not count as failed.
pub(crate) const RELEASE_COUNT_HEADER: &str = "x-released-count";
/// How many deliveries had failed when a consumer of AMQP 1.0 had the message dead-lettered.
pub(crate) const FAILED_COUNT_HEADER: &str = "x-failed-count";
const DELAY_HEADER: &str = "x-delay";

const PERSISTENT: u16 = 1;
const HAS_CC: u16 = 1 << 1;
const HAS_BCC: u16 = 1 << 2;
/// The message has a `user-id`, or asks for a direct reply.
const NAMES_SENDER: u16 = 1 << 3;
/// The message's bytes are part of a receive buffer, and keep the whole buffer alive.
pub(super) const BORROWED: u16 = 1 << 4;
/// Several queues share the message's bytes.
pub(super) const FANNED_OUT: u16 = 1 << 5;
const EXPIRES: u16 = 1 << 6;
/// The bytes are the three frames of an AMQP 0-9-1 publish, from the exchange to the end of the body.
const AS_RECEIVED: u16 = 1 << 7;
/// The message has an [envelope](super::mqtt::Envelope), and what that says.
pub(super) const HAS_ENVELOPE: u16 = 1 << 8;
pub(super) const HAS_OWN_TOPIC: u16 = 1 << 9;
pub(super) const MAY_BE_REPEATED: u16 = 1 << 10;
/// Consumers get neither `BCC` nor the envelope.
const HAS_HIDDEN_HEADER: u16 = HAS_BCC | HAS_ENVELOPE;
/// Three bits hold the message's [`Encoding`].
const ENCODING_SHIFT: u16 = 11;
const ENCODING: u16 = 0b111 << ENCODING_SHIFT;
/// Dead-lettering has given the message a new routing key, so its `CC` header no longer routes.
const CC_IS_SPENT: u16 = 1 << 14;
const HAS_DIED: u16 = 1 << 15;
/// The flags that cannot be derived from the message's bytes. The log keeps them in the top bits of the properties'
/// length.
const STORED_FLAGS: u16 = ENCODING | CC_IS_SPENT | HAS_DIED;

/// About what a queued message takes beside its bytes: its entry in the queue, and the count of its references.
const OVERHEAD_BYTES: usize = 136;

/// A published message. Cloning it is cheap, because clones share the bytes.
#[derive(Debug)]
pub struct Message {
    /// Starts with the exchange and the routing key as short strings, has the properties, and ends with the body. Bytes
    /// of the protocol may lie between these parts.
    pub(super) bytes: SharedBytes,
    properties_at: u16,
    properties_end: u32,
    body_at: u32,
    pub(super) flags: u16,
    priority: u8,
}

/// Always inlined, so that a clone is built field by field in its final place. A move copies in wider pieces, which stalls
/// the processor if the fields have only just been written.
impl Clone for Message {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { bytes: self.bytes.clone(), ..*self }
    }
}

/// What a message keeps of its properties without decoding them again. Making one validates the properties.
#[derive(Clone, Copy, Debug)]
pub struct PropertySummary {
    flags: u16,
    priority: u8,
}

impl PropertySummary {
    /// The error is boxed so that the result fits in registers. The two most common property lists need no decoding.
    #[inline(always)]
    pub fn of(properties: &[u8]) -> Result<Self, Box<Refusal>> {
        match *properties {
            [0, 0] => Ok(Self { flags: 0, priority: 0 }),
            [0x10, 0, delivery_mode] => {
                Ok(Self { flags: if delivery_mode == 2 { PERSISTENT } else { 0 }, priority: 0 })
            }
            _ => inspect(properties),
        }
    }

    #[inline(always)]
    pub(super) fn in_encoding(self, encoding: Encoding) -> Self {
        Self { flags: self.flags | (encoding as u16) << ENCODING_SHIFT, ..self }
    }
}

impl Message {
    pub fn new(exchange: &[u8], routing_key: &[u8], properties: &[u8], body: &[u8]) -> Result<Self, Refusal> {
        let mut builder = MessageBuilder::with_room(exchange, routing_key, properties.len() + body.len());
        builder.set_properties(properties, body.len());
        builder.extend_body(body);
        builder.finish()
    }

    /// A message that stays in the frames of its AMQP 0-9-1 publish. `bytes` starts at the exchange and ends with the
    /// body, and `summary` is that of the bytes in `properties`.
    #[inline(always)]
    pub(crate) fn as_received(
        bytes: SharedBytes,
        properties: Range<usize>,
        summary: PropertySummary,
        body_at: usize,
    ) -> Self {
        let flags = if body_at > properties.end { BORROWED | AS_RECEIVED } else { BORROWED };
        Self::from_parts(bytes, properties, PropertySummary { flags: summary.flags | flags, ..summary }, body_at)
    }

    /// Validates the properties in `span`, and adds the flags that follow from them.
    pub(super) fn checked(bytes: Bytes, span: Range<usize>, body_at: usize, flags: u16) -> Result<Self, Refusal> {
        let mut summary = PropertySummary::of(&bytes[span.clone()]).map_err(|refusal| *refusal)?;
        summary.flags |= flags;
        if flags & CC_IS_SPENT != 0 {
            summary.flags &= !HAS_CC;
        }
        Ok(Self::from_parts(bytes.into(), span, summary, body_at))
    }

    #[inline(always)]
    pub(super) fn from_parts(
        bytes: SharedBytes,
        properties: Range<usize>,
        summary: PropertySummary,
        body_at: usize,
    ) -> Self {
        let (properties_at, properties_end) = (properties.start as u16, properties.end as u32);
        let PropertySummary { flags, priority } = summary;
        Self { bytes, properties_at, properties_end, body_at: body_at as u32, flags, priority }
    }

    /// The exchange and the routing key.
    #[inline]
    pub fn address(&self) -> (&[u8], &[u8]) {
        let (exchange, rest) = self.bytes[1..].split_at(self.bytes[0].into());
        (exchange, &rest[1..=rest[0].into()])
    }

    /// The exchange and the routing key as they are on the wire.
    #[inline]
    pub fn address_bytes(&self) -> &[u8] {
        let (exchange, routing_key) = self.address();
        &self.bytes[..2 + exchange.len() + routing_key.len()]
    }

    /// Whether the message has this address, which must come from [`Message::address_bytes`].
    #[inline]
    pub fn has_address(&self, address: &[u8]) -> bool {
        self.bytes.starts_with(address)
    }

    #[inline]
    pub fn property_bytes(&self) -> &[u8] {
        &self.bytes[self.properties_at.into()..self.properties_end as usize]
    }

    #[inline(never)]
    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(self.property_bytes()).unwrap_or_default()
    }

    pub fn headers(&self) -> Table<'_> {
        self.properties().headers.unwrap_or_default()
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.bytes[self.body_at as usize..]
    }

    /// The publish from the exchange to the end of the body, if a consumer can get those bytes as they came.
    #[inline]
    pub(crate) fn bytes_as_received(&self) -> Option<&[u8]> {
        (self.flags & (AS_RECEIVED | HAS_HIDDEN_HEADER) == AS_RECEIVED).then_some(&self.bytes)
    }

    pub fn shared_body(&self) -> Bytes {
        self.bytes.to_bytes_from(self.body_at as usize)
    }

    /// The body as a consumer of AMQP 0-9-1 gets it.
    pub fn payload(&self) -> Bytes {
        match self.encoding() {
            Encoding::Amqp091 | Encoding::Stream | Encoding::Mqtt => self.shared_body(),
            Encoding::Amqp10 => super::amqp10::payload_of(self),
        }
    }

    /// Roughly what the message takes in memory or on the wire.
    #[inline]
    pub fn weight(&self) -> usize {
        self.bytes.len() + OVERHEAD_BYTES
    }

    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.flags & PERSISTENT != 0
    }

    /// Whether the message has a `user-id` to check, or asks for a direct reply.
    #[inline]
    pub fn names_sender(&self) -> bool {
        self.flags & NAMES_SENDER != 0
    }

    #[inline]
    pub fn priority(&self) -> u8 {
        self.priority
    }

    #[inline]
    pub fn expires(&self) -> bool {
        self.flags & EXPIRES != 0
    }

    /// Whether a queue must give the message a deadline, or must check that it is no repetition.
    #[inline]
    pub fn needs_queue_features(&self) -> bool {
        self.flags & (EXPIRES | MAY_BE_REPEATED) != 0
    }

    #[inline]
    pub fn expiration(&self) -> Option<u64> {
        if self.expires() { parse_expiration(self.properties().expiration?).ok() } else { None }
    }

    /// Whether this broker has dead-lettered the message.
    pub fn has_died(&self) -> bool {
        self.flags & HAS_DIED != 0
    }

    /// Whether dead-lettering has given the message a new routing key, so that its `CC` header no longer routes.
    pub fn cc_is_spent(&self) -> bool {
        self.flags & CC_IS_SPENT != 0
    }

    /// The entries of the `x-death` header, the latest first. Unless the message [has died](Self::has_died) here, they
    /// come from its publisher and cannot be trusted.
    pub(crate) fn deaths(&self) -> impl Iterator<Item = Table<'_>> {
        self.array_in(DEATHS_HEADER)
            .filter_map(|death| if let Value::Table(death) = death { Some(death) } else { None })
    }

    /// How many deliveries have failed, in the queues that have dead-lettered the message and, if it is `redelivered`,
    /// in its present queue.
    pub(crate) fn failed_deliveries(&self, redelivered: bool) -> u32 {
        let count = |header, is_trusted: bool| {
            let count = is_trusted.then(|| self.headers().get(header)?.as_integer()?.try_into().ok());
            count.flatten().unwrap_or(0_u32)
        };
        let here = count(DELIVERY_COUNT_HEADER, redelivered).saturating_sub(count(RELEASE_COUNT_HEADER, redelivered));
        here.saturating_add(count(FAILED_COUNT_HEADER, self.has_died()))
    }

    /// The delay in milliseconds that the `x-delay` header asks of a delayed exchange. `None` if it is missing or not
    /// positive.
    pub fn delay(&self) -> Result<Option<u64>, Refusal> {
        let millis = match self.headers().get(DELAY_HEADER) {
            None | Some(Value::Void) => return Ok(None),
            Some(Value::F32(millis)) => Some(millis.into()),
            Some(Value::F64(millis)) => Some(millis),
            Some(value) => value.as_integer().map(|it| it as f64).or_else(|| value.as_text()?.trim().parse().ok()),
        };
        let millis = millis.filter(|millis| *millis <= limits::EXPIRY_MILLIS as f64).ok_or_else(|| {
            let reason = format!(
                "invalid header '{DELAY_HEADER}': expected a number of milliseconds up to {}",
                limits::EXPIRY_MILLIS
            );
            RefusalKind::Invalid.because(reason)
        })?;
        Ok((millis > 0.0).then_some(millis.ceil() as u64))
    }

    /// The message with its `x-delay` negated, which tells consumers and further exchanges that the delay has passed.
    pub fn with_delay_served(&self) -> Self {
        self.with_header(DELAY_HEADER, Value::I64(-(self.delay().ok().flatten().unwrap_or(0) as i64)))
    }

    /// Whether a `CC` or `BCC` header adds routing keys.
    #[inline]
    pub fn has_more_keys(&self) -> bool {
        self.flags & (HAS_CC | HAS_BCC) != 0
    }

    /// Whether a direct or topic exchange needs more than the routing key: further keys, or a topic of MQTT.
    #[inline]
    pub fn is_routed_by_headers(&self) -> bool {
        self.flags & (HAS_CC | HAS_BCC | HAS_OWN_TOPIC) != 0
    }

    /// The routing keys in the header `CC` or `BCC`.
    pub fn keys_in(&self, header: &str) -> impl Iterator<Item = &[u8]> {
        self.array_in(header).filter_map(Value::as_string)
    }

    fn array_in(&self, header: &str) -> impl Iterator<Item = Value<'_>> + use<'_> {
        let items = match self.headers().get(header) {
            Some(Value::Array(items)) => items,
            _ => Default::default(),
        };
        items.iter()
    }

    #[inline]
    pub fn encoding(&self) -> Encoding {
        Encoding::from_tag((self.flags & ENCODING) >> ENCODING_SHIFT).expect("a message is made with a known encoding")
    }

    /// Declares that the body is a whole message in this encoding.
    pub fn in_encoding(mut self, encoding: Encoding) -> Self {
        self.flags = self.flags & !(ENCODING | AS_RECEIVED) | (encoding as u16) << ENCODING_SHIFT;
        self
    }

    /// The properties for a consumer of AMQP 0-9-1, or `None` if the stored properties can be sent as they are.
    #[inline]
    pub fn properties_for_consumer(&self) -> Option<Vec<u8>> {
        self.visible_headers().map(|headers| self.properties_with(&headers).to_bytes())
    }

    /// Removes the headers that no consumer gets. `BCC` stays until delivery, because it applies again when the message
    /// is routed anew.
    pub fn remove_hidden_headers(&mut self) {
        if let Some(headers) = self.visible_headers() {
            *self = self.rewritten(self.address(), &self.properties_with(&headers));
        }
    }

    /// `None` if no header is hidden.
    #[inline]
    fn visible_headers(&self) -> Option<TableBuf> {
        let is_visible = |(name, _): &(&[u8], _)| *name != b"BCC" && *name != ENVELOPE_HEADER.as_bytes();
        (self.flags & HAS_HIDDEN_HEADER != 0).then(|| self.headers().iter().filter(is_visible).collect())
    }

    /// A message from MQTT has no table of headers if that would have been only for its envelope.
    fn properties_with<'a>(&'a self, headers: &'a TableBuf) -> Properties<'a> {
        let headers = Some(headers.as_table()).filter(|table| !table.is_empty() || self.flags & HAS_BCC != 0);
        Properties { headers, ..self.properties() }
    }

    pub fn with_header(&self, name: &str, value: Value<'_>) -> Self {
        let headers = self.headers().with_replaced(name, value);
        self.rewritten(self.address(), &Properties { headers: Some(headers.as_table()), ..self.properties() })
    }

    /// A message with the same body and stored flags, but another address and other properties. The properties must be
    /// valid.
    pub fn rewritten(&self, address: (&[u8], &[u8]), properties: &Properties<'_>) -> Self {
        self.with_parts(address, properties, &[self.body()])
    }

    /// Like [`Message::rewritten`], but also with another body, which is given in pieces.
    pub(super) fn with_parts(
        &self,
        (exchange, routing_key): (&[u8], &[u8]),
        properties: &Properties<'_>,
        body: &[&[u8]],
    ) -> Self {
        let (properties, body_bytes) = (properties.to_bytes(), body.iter().map(|piece| piece.len()).sum());
        let mut builder = MessageBuilder::with_room(exchange, routing_key, properties.len() + body_bytes);
        builder.set_properties(&properties, body_bytes);
        for piece in body {
            builder.extend_body(piece);
        }
        builder.finish_with(self.flags & STORED_FLAGS).expect("the broker changes valid properties into valid ones")
    }

    /// Marks the message as dead-lettered. With a new routing key, its `CC` header no longer routes.
    pub fn into_dead(mut self, has_new_key: bool) -> Self {
        self.flags |= HAS_DIED;
        if has_new_key {
            self.flags = (self.flags | CC_IS_SPENT) & !HAS_CC;
        }
        self
    }

    /// Calls `write` with the pieces of the message as the log keeps it: the exchange and the routing key as short
    /// strings, the properties as a long string, and the body.
    #[inline]
    pub fn with_stored_form(&self, write: impl FnOnce(&[&[u8]])) {
        let properties = self.property_bytes();
        debug_assert!(properties.len() < 1 << (16 + ENCODING_SHIFT), "the length leaves room for the stored flags");
        let length = properties.len() as u32 | u32::from(self.flags & STORED_FLAGS) << 16;
        write(&[self.address_bytes(), &length.to_be_bytes(), properties, self.body()]);
    }

    /// The size of what [`Message::put_stream_head`] writes, without the key.
    pub(crate) const STREAM_HEAD_BYTES: usize = 8;

    /// Writes all that precedes the body in the stored form of a message in [`Encoding::Stream`].
    pub(crate) fn put_stream_head(out: &mut Vec<u8>, key: &[u8]) {
        out.short(b"");
        out.short(key);
        out.u32(2 | (Encoding::Stream as u32) << (16 + ENCODING_SHIFT));
        out.u16(0);
    }

    /// The pieces of [`Message::with_stored_form`] as one run of bytes, if the message happens to lie that way.
    pub(crate) fn as_stored(&self) -> Option<Bytes> {
        let between = &self.bytes[self.address_bytes().len()..self.properties_at.into()];
        let mut has_length = false;
        self.with_stored_form(|pieces| has_length = pieces[1] == between);
        (has_length && self.properties_end == self.body_at).then(|| self.bytes.to_bytes_from(0))
    }

    /// Decodes a message from the log, or returns `None` if it is not valid. The bytes are copied, so that the message
    /// does not keep a read buffer alive.
    pub fn from_stored(stored: &[u8]) -> Option<Self> {
        Self::from_stored_shared(Bytes::copy_from_slice(stored))
    }

    /// Like [`Message::from_stored`], but without a copy.
    pub fn from_stored_shared(stored: Bytes) -> Option<Self> {
        let mut reader = Reader::new(&stored);
        let _exchange = reader.short().ok()?;
        let _routing_key = reader.short().ok()?;
        let length = reader.u32().ok()?;
        let flags = (length >> 16) as u16 & STORED_FLAGS;
        let properties_at = stored.len() - reader.rest().len();
        let body_at = properties_at + (length & !(u32::from(STORED_FLAGS) << 16)) as usize;
        stored.get(..body_at)?;
        Encoding::from_tag((flags & ENCODING) >> ENCODING_SHIFT)?;
        Self::checked(stored, properties_at..body_at, body_at, flags).ok()
    }

    /// Notes that several queues are about to hold the message, so that they keep sharing one copy.
    #[inline]
    pub fn fan_out(&mut self) {
        self.flags |= FANNED_OUT;
    }

    /// Whether the message still points into a receive buffer.
    #[inline]
    pub fn is_borrowed(&self) -> bool {
        self.flags & BORROWED != 0
    }
}

fn inspect(properties: &[u8]) -> Result<PropertySummary, Box<Refusal>> {
    let mut flags = 0;
    let properties =
        Properties::decode(properties).map_err(|error| RefusalKind::Malformed.because(error.to_string()))?;
    if properties.delivery_mode == Some(2) {
        flags |= PERSISTENT;
    }
    if properties.user_id.is_some() || properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()) {
        flags |= NAMES_SENDER;
    }
    if let Some(expiration) = properties.expiration {
        parse_expiration(expiration)?;
        flags |= EXPIRES;
    }
    if let Some(headers) = properties.headers {
        flags |= header_flags(headers)?;
    }
    Ok(PropertySummary { flags, priority: properties.priority.unwrap_or(0) })
}

fn parse_expiration(text: &[u8]) -> Result<u64, Refusal> {
    let millis = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    millis.filter(|millis| *millis <= limits::EXPIRY_MILLIS).ok_or_else(|| {
        RefusalKind::Invalid.because(format!(
            "invalid expiration '{}': expected milliseconds from 0 to {}",
            String::from_utf8_lossy(text),
            limits::EXPIRY_MILLIS
        ))
    })
}

/// The flags for the envelope, and for the headers `CC` and `BCC`, which must be arrays.
fn header_flags(headers: Table<'_>) -> Result<u16, Refusal> {
    headers.iter().try_fold(0, |flags, field| match field {
        (b"CC", Value::Array(_)) => Ok(flags | HAS_CC),
        (b"BCC", Value::Array(_)) => Ok(flags | HAS_BCC),
        (b"CC" | b"BCC", _) => {
            Err(RefusalKind::Invalid.because("invalid message: the headers CC and BCC must be arrays"))
        }
        (name, Value::Bytes(envelope)) if name == ENVELOPE_HEADER.as_bytes() => Ok(flags | envelope_flags(envelope)),
        _ => Ok(flags),
    })
}
