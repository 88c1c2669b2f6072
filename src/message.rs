//! A message: exchange, routing key, properties and body, in one run of shared bytes.
//!
//! A message is checked once, when it is made. The few facts that every step asks for are kept as flags, and all else
//! is decoded only where a feature needs it.

use std::ops::Range;

use bytes::Bytes;
use foldhash::HashMap;

use crate::limits;
use crate::protocol::wire::{Reader, Writer};
use crate::protocol::{Properties, Refusal, ReplyCode, Table, TableBuf, Value};

/// The pseudo-queue of direct reply-to, and the start of the names that stand in for it.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub(crate) const DEATHS_HEADER: &str = "x-death";
pub(crate) const DELIVERY_COUNT_HEADER: &str = "x-delivery-count";
const DELAY_HEADER: &str = "x-delay";

const PERSISTENT: u16 = 1;
const HAS_CC: u16 = 1 << 1;
const HAS_BCC: u16 = 1 << 2;
/// It has a `user-id`, or asks for a direct reply.
const NAMES_SENDER: u16 = 1 << 3;
/// Its bytes are a part of a receive buffer, and keep all of that alive.
const BORROWED: u16 = 1 << 4;
const FANNED_OUT: u16 = 1 << 5;
const EXPIRES: u16 = 1 << 6;
/// Between its properties and its body lie the end of a header frame and the head of a body frame.
const FRAMED: u16 = 1 << 7;
/// Dead-lettering has given it a new routing key, so its `CC` header no longer routes.
const CC_IS_SPENT: u16 = 1 << 14;
const HAS_DIED: u16 = 1 << 15;
/// What its bytes do not tell. The log keeps these in the top bits of the properties' length.
const HISTORY: u16 = CC_IS_SPENT | HAS_DIED;

#[derive(Clone, Debug)]
pub struct Message {
    /// Starts with exchange and routing key as short strings, and ends with the body. Framing may lie in between.
    bytes: Bytes,
    properties_at: u16,
    properties_end: u32,
    body_at: u32,
    flags: u16,
    priority: u8,
}

impl Message {
    pub fn new(exchange: &[u8], routing_key: &[u8], properties: &[u8], body: &[u8]) -> Result<Self, Refusal> {
        let mut builder = MessageBuilder::new(exchange, routing_key);
        builder.set_properties(properties, body.len());
        builder.extend_body(body);
        builder.finish()
    }

    /// A message that stays where it was received. `bytes` starts at the exchange and ends with the body.
    #[inline]
    pub fn in_place(bytes: Bytes, properties: Range<usize>, body_at: usize) -> Result<Self, Refusal> {
        Self::checked(bytes, properties, body_at, BORROWED)
    }

    /// The same for one whose content came as a header frame and one body frame.
    #[inline(always)]
    pub(crate) fn in_frames(bytes: Bytes, properties: Range<usize>, body_at: usize) -> Result<Self, Refusal> {
        Self::checked(
            bytes,
            properties.clone(),
            body_at,
            if body_at > properties.end { BORROWED | FRAMED } else { BORROWED },
        )
    }

    #[inline(always)]
    fn checked(bytes: Bytes, span: Range<usize>, body_at: usize, flags: u16) -> Result<Self, Refusal> {
        let (flags, priority) = match bytes[span.clone()] {
            [0, 0] => (flags, 0),
            [0x10, 0, delivery_mode] => (if delivery_mode == 2 { flags | PERSISTENT } else { flags }, 0),
            _ => inspect(&bytes[span.clone()], flags).map_err(|refusal| *refusal)?,
        };
        let (properties_at, properties_end) = (span.start as u16, span.end as u32);
        Ok(Self { bytes, properties_at, properties_end, body_at: body_at as u32, flags, priority })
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

    /// Properties and body with the framing between them, if they can go to a consumer as they came.
    #[inline]
    pub(crate) fn framed_content(&self) -> Option<&[u8]> {
        (self.flags & (FRAMED | HAS_BCC) == FRAMED).then(|| &self.bytes[self.properties_at.into()..])
    }

    pub fn shared_body(&self) -> Bytes {
        self.bytes.slice(self.body_at as usize..)
    }

    /// Roughly what the message takes in memory or on the wire.
    #[inline]
    pub fn weight(&self) -> usize {
        self.bytes.len() + 96
    }

    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.flags & PERSISTENT != 0
    }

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

    #[inline]
    pub fn expiration(&self) -> Option<u64> {
        if self.expires() { parse_expiration(self.properties().expiration?).ok() } else { None }
    }

    /// Whether this broker has dead-lettered it.
    pub fn has_died(&self) -> bool {
        self.flags & HAS_DIED != 0
    }

    /// Whether dead-lettering has given it a new routing key, so that its `CC` header no longer routes.
    pub fn cc_is_spent(&self) -> bool {
        self.flags & CC_IS_SPENT != 0
    }

    /// The entries of its `x-death` header, the latest first. Unless it [has died](Self::has_died), they are its
    /// publisher's word.
    pub(crate) fn deaths(&self) -> impl Iterator<Item = Table<'_>> {
        self.array_in(DEATHS_HEADER)
            .filter_map(|death| if let Value::Table(death) = death { Some(death) } else { None })
    }

    /// How many milliseconds a delayed exchange is to keep it, if any.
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
            ReplyCode::PreconditionFailed.because(reason)
        })?;
        Ok((millis > 0.0).then_some(millis.ceil() as u64))
    }

    /// With its delay negated, which tells consumers and further exchanges that it has been served.
    pub fn with_delay_served(&self) -> Self {
        self.with_header(DELAY_HEADER, Value::I64(-(self.delay().ok().flatten().unwrap_or(0) as i64)))
    }

    /// Whether a `CC` or `BCC` header adds routing keys.
    #[inline]
    pub fn has_more_keys(&self) -> bool {
        self.flags & (HAS_CC | HAS_BCC) != 0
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

    /// The properties for a consumer, if they differ from those published. `BCC` stays in the message until then,
    /// because it counts again when the message is routed anew.
    #[inline]
    pub fn properties_without_bcc(&self) -> Option<Vec<u8>> {
        (self.flags & HAS_BCC != 0).then(|| {
            let headers: TableBuf = self.headers().iter().filter(|(name, _)| *name != b"BCC").collect();
            Properties { headers: Some(headers.as_table()), ..self.properties() }.to_bytes()
        })
    }

    pub fn with_header(&self, name: &str, value: Value<'_>) -> Self {
        let headers = self.headers().with_replaced(name, value);
        self.rewritten(self.address(), &Properties { headers: Some(headers.as_table()), ..self.properties() })
    }

    /// The same body and history under another address and other properties, which must be valid.
    pub fn rewritten(&self, (exchange, routing_key): (&[u8], &[u8]), properties: &Properties<'_>) -> Self {
        let mut builder = MessageBuilder::new(exchange, routing_key);
        builder.set_properties(&properties.to_bytes(), self.body().len());
        builder.extend_body(self.body());
        builder.finish_with(self.flags & HISTORY).expect("the broker changes valid properties into valid ones")
    }

    pub fn into_dead(mut self, has_new_key: bool) -> Self {
        self.flags |= HAS_DIED;
        if has_new_key {
            self.flags = (self.flags | CC_IS_SPENT) & !HAS_CC;
        }
        self
    }

    /// Hands `write` the pieces of the message as the log keeps it: exchange and routing key as short strings, the
    /// properties as a long string, and the body.
    #[inline]
    pub fn with_stored_form(&self, write: impl FnOnce(&[&[u8]])) {
        let properties = self.property_bytes();
        let length = properties.len() as u32 | u32::from(self.flags & HISTORY) << 16;
        write(&[self.address_bytes(), &length.to_be_bytes(), properties, self.body()]);
    }

    /// Copies the message, so that it does not keep a read buffer alive.
    pub fn from_stored(stored: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(stored);
        let (_exchange, _routing_key, length) = (reader.short().ok()?, reader.short().ok()?, reader.u32().ok()?);
        let (history, properties_at) = ((length >> 16) as u16 & HISTORY, stored.len() - reader.rest().len());
        let body_at = properties_at + (length & !(u32::from(HISTORY) << 16)) as usize;
        stored.get(..body_at)?;
        Self::checked(Bytes::copy_from_slice(stored), properties_at..body_at, body_at, history).ok()
    }

    /// Notes that several queues are about to hold the message, so that they go on sharing one copy.
    #[inline]
    pub fn fan_out(&mut self) {
        self.flags |= FANNED_OUT;
    }

    #[inline]
    pub fn is_borrowed(&self) -> bool {
        self.flags & BORROWED != 0
    }
}

/// Adds to `flags` what the properties tell, and finds the priority. The box keeps the result in registers.
fn inspect(properties: &[u8], mut flags: u16) -> Result<(u16, u8), Box<Refusal>> {
    let properties = Properties::decode(properties).map_err(Refusal::from)?;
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
        flags |= copy_flags(headers)?;
        if flags & CC_IS_SPENT != 0 {
            flags &= !HAS_CC;
        }
    }
    Ok((flags, properties.priority.unwrap_or(0)))
}

fn parse_expiration(text: &[u8]) -> Result<u64, Refusal> {
    let millis = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    millis.filter(|millis| *millis <= limits::EXPIRY_MILLIS).ok_or_else(|| {
        ReplyCode::PreconditionFailed.because(format!(
            "invalid expiration '{}': expected milliseconds from 0 to {}",
            String::from_utf8_lossy(text),
            limits::EXPIRY_MILLIS
        ))
    })
}

fn copy_flags(headers: Table<'_>) -> Result<u16, Refusal> {
    headers.iter().try_fold(0, |flags, field| match field {
        (b"CC", Value::Array(_)) => Ok(flags | HAS_CC),
        (b"BCC", Value::Array(_)) => Ok(flags | HAS_BCC),
        (b"CC" | b"BCC", _) => {
            Err(ReplyCode::PreconditionFailed.because("invalid message: the headers CC and BCC must be arrays"))
        }
        _ => Ok(flags),
    })
}

/// Collects a message that arrives in pieces.
#[derive(Debug)]
pub struct MessageBuilder {
    bytes: Vec<u8>,
    properties: Range<usize>,
    final_size: usize,
}

impl MessageBuilder {
    pub fn new(exchange: &[u8], routing_key: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(2 + exchange.len() + routing_key.len());
        bytes.short(exchange);
        bytes.short(routing_key);
        Self { properties: bytes.len()..bytes.len(), bytes, final_size: 0 }
    }

    pub fn set_properties(&mut self, properties: &[u8], body_size: usize) {
        self.properties = self.bytes.len()..self.bytes.len() + properties.len();
        self.final_size = self.properties.end + body_size;
        self.append(properties);
    }

    pub fn extend_body(&mut self, piece: &[u8]) {
        self.append(piece);
    }

    /// Grows towards the announced size only in proportion to what has really arrived.
    fn append(&mut self, piece: &[u8]) {
        let needed = self.bytes.len() + piece.len();
        if needed > self.bytes.capacity() {
            self.bytes.reserve_exact((8 * needed).min(self.final_size).max(needed) - self.bytes.len());
        }
        self.bytes.extend_from_slice(piece);
    }

    pub fn body_size(&self) -> usize {
        self.bytes.len() - self.properties.end
    }

    pub fn missing_size(&self) -> usize {
        self.final_size - self.bytes.len()
    }

    pub fn finish(self) -> Result<Message, Refusal> {
        self.finish_with(0)
    }

    fn finish_with(self, flags: u16) -> Result<Message, Refusal> {
        let body_at = self.properties.end;
        Message::checked(self.bytes.into(), self.properties, body_at, flags)
    }
}

/// Copies messages out of their receive buffers. Those that shared their bytes before share them afterwards.
#[derive(Default)]
pub struct Copier {
    /// By the address of the original, which is kept so that the address cannot come to mean another message.
    copies: HashMap<usize, (Bytes, Bytes)>,
}

impl Copier {
    pub fn detach(&mut self, message: &mut Message) {
        if !message.is_borrowed() {
            return;
        }
        message.flags &= !BORROWED;
        let original = &message.bytes;
        message.bytes = if message.flags & FANNED_OUT == 0 {
            Bytes::copy_from_slice(original)
        } else {
            let known = self.copies.entry(original.as_ptr().addr());
            known.or_insert_with(|| (original.clone(), Bytes::copy_from_slice(original))).1.clone()
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn borrowed(buffer: &Bytes) -> Message {
        Message::in_place(buffer.clone(), 4..6, 6).unwrap()
    }

    #[test]
    fn a_detached_message_lets_go_of_its_receive_buffer() {
        let buffer = Bytes::copy_from_slice(b"\x01x\x01k\0\0body");
        let mut message = borrowed(&buffer);
        Copier::default().detach(&mut message);
        assert!(buffer.is_unique());
        assert_eq!((message.address(), message.body()), ((&b"x"[..], &b"k"[..]), &b"body"[..]));
    }

    #[test]
    fn the_copies_of_a_fan_out_stay_one() {
        let mut first = borrowed(&Bytes::copy_from_slice(b"\x01x\x01k\0\0body"));
        first.fan_out();
        let (mut second, mut copier) = (first.clone(), Copier::default());
        copier.detach(&mut first);
        copier.detach(&mut second);
        assert_eq!(first.body().as_ptr(), second.body().as_ptr());
    }

    #[test]
    fn an_announced_body_size_reserves_no_memory() {
        let mut builder = MessageBuilder::new(b"", b"key");
        builder.set_properties(&[0, 0], 16 << 20);
        builder.extend_body(&[0; 100]);
        assert!(builder.bytes.capacity() < 1000);
    }
}
