//! The performatives, which open and close connections, sessions and links, and move messages over them.
//!
//! A field of the type [`Value`] holds several symbols, or whatever else the standard allows there.

use super::composite::{FieldReader, composites, frame_bodies, read_descriptor};
use super::value::NULL;
use super::{Encode, Field, Malformed, Map, Source, Symbol, TargetOrCoordinator, Value, put_descriptor, put_list};
use crate::codec::Reader;

frame_bodies!(Performative {
    Open(Open<'a>),
    Begin(Begin<'a>),
    Attach(Attach<'a>),
    Flow(Flow<'a>),
    Transfer(Transfer<'a>),
    Disposition(Disposition<'a>),
    Detach(Detach<'a>),
    End(End<'a>),
    Close(Close<'a>),
});

composites! {
    Open<'a> = 0x10 {
        container_id: &'a str,
        hostname: Option<&'a str>,
        max_frame_size: Option<u32>,
        channel_max: Option<u16>,
        /// In milliseconds.
        idle_time_out: Option<u32>,
        outgoing_locales: Value<'a>,
        incoming_locales: Value<'a>,
        offered_capabilities: Value<'a>,
        desired_capabilities: Value<'a>,
        properties: Option<Map<'a>>,
    }
    Begin<'a> = 0x11 {
        remote_channel: Option<u16>,
        next_outgoing_id: u32,
        incoming_window: u32,
        outgoing_window: u32,
        handle_max: Option<u32>,
        offered_capabilities: Value<'a>,
        desired_capabilities: Value<'a>,
        properties: Option<Map<'a>>,
    }
    Attach<'a> = 0x12 {
        name: &'a str,
        handle: u32,
        role: Role,
        snd_settle_mode: SenderSettleMode,
        /// 0 if the receiver settles first, and 1 if it settles second.
        rcv_settle_mode: Option<u8>,
        source: Option<Source<'a>>,
        target: Option<TargetOrCoordinator<'a>>,
        unsettled: Option<Map<'a>>,
        incomplete_unsettled: bool,
        initial_delivery_count: Option<u32>,
        max_message_size: Option<u64>,
        offered_capabilities: Value<'a>,
        desired_capabilities: Value<'a>,
        properties: Option<Map<'a>>,
    }
    Flow<'a> = 0x13 {
        next_incoming_id: Option<u32>,
        incoming_window: u32,
        next_outgoing_id: u32,
        outgoing_window: u32,
        handle: Option<u32>,
        delivery_count: Option<u32>,
        link_credit: Option<u32>,
        available: Option<u32>,
        drain: bool,
        echo: bool,
        properties: Option<Map<'a>>,
    }
    Transfer<'a> = 0x14 {
        handle: u32,
        delivery_id: Option<u32>,
        delivery_tag: Option<&'a [u8]>,
        message_format: Option<u32>,
        settled: bool,
        more: bool,
        rcv_settle_mode: Option<u8>,
        state: Option<DeliveryState<'a>>,
        resume: bool,
        aborted: bool,
        batchable: bool,
    }
    Disposition<'a> = 0x15 {
        role: Role,
        first: u32,
        last: Option<u32>,
        settled: bool,
        state: Option<DeliveryState<'a>>,
        batchable: bool,
    }
    Detach<'a> = 0x16 {
        handle: u32,
        closed: bool,
        error: Option<Error<'a>>,
    }
    End<'a> = 0x17 {
        error: Option<Error<'a>>,
    }
    Close<'a> = 0x18 {
        error: Option<Error<'a>>,
    }
    Error<'a> = 0x1d {
        condition: Symbol<'a>,
        description: Option<&'a str>,
        info: Option<Map<'a>>,
    }
    Rejected<'a> = 0x25 {
        error: Option<Error<'a>>,
    }
    Modified<'a> = 0x27 {
        delivery_failed: bool,
        undeliverable_here: bool,
        message_annotations: Option<Map<'a>>,
    }
}

/// Which end of a link has sent a performative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Sender,
    Receiver,
}

impl Field<'_> for Role {
    #[inline(always)]
    fn read_after(code: u8, reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let is_receiver: Option<bool> = Field::read_after(code, reader)?;
        Ok(if is_receiver.ok_or(Malformed::WrongField)? { Self::Receiver } else { Self::Sender })
    }
}

impl Encode for Role {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        (*self == Self::Receiver).encode(out);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SenderSettleMode {
    Unsettled = 0,
    Settled = 1,
    #[default]
    Mixed = 2,
}

impl Field<'_> for SenderSettleMode {
    fn read_after(code: u8, reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        if code == NULL {
            return Ok(Self::default());
        }
        let number = usize::from(u8::read_after(code, reader)?);
        [Self::Unsettled, Self::Settled, Self::Mixed].get(number).copied().ok_or(Malformed::WrongField)
    }
}

impl Encode for SenderSettleMode {
    fn encode(&self, out: &mut Vec<u8>) {
        (*self as u8).encode(out);
    }
}

const RECEIVED: u8 = 0x23;
const ACCEPTED: u8 = 0x24;
const RELEASED: u8 = 0x26;
const DECLARED: u8 = 0x33;
const TRANSACTIONAL_STATE: u8 = 0x34;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeliveryState<'a> {
    Received {
        section_number: u32,
        section_offset: u64,
    },
    Accepted,
    Rejected(Rejected<'a>),
    Released,
    Modified(Modified<'a>),
    /// Either state of a transaction, by the id of that.
    Transactional(&'a [u8]),
}

impl<'a> Field<'a> for DeliveryState<'a> {
    #[inline(always)]
    fn read_after(code: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        match read_descriptor(code, reader)? {
            ACCEPTED => FieldReader::new(reader).map(|_| Self::Accepted),
            descriptor => Self::read_other(descriptor, reader),
        }
    }
}

impl<'a> DeliveryState<'a> {
    #[inline(never)]
    fn read_other(descriptor: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        match descriptor {
            RECEIVED => {
                let mut fields = FieldReader::new(reader)?;
                Ok(Self::Received { section_number: fields.field()?, section_offset: fields.field()? })
            }
            Rejected::DESCRIPTOR => Rejected::read_fields(reader).map(Self::Rejected),
            RELEASED => FieldReader::new(reader).map(|_| Self::Released),
            Modified::DESCRIPTOR => Modified::read_fields(reader).map(Self::Modified),
            DECLARED | TRANSACTIONAL_STATE => FieldReader::new(reader)?.field().map(Self::Transactional),
            _ => Err(Malformed::WrongDescriptor),
        }
    }
}

impl Encode for DeliveryState<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let (descriptor, fields): (_, &[_]) = match *self {
            Self::Rejected(rejected) => return rejected.encode(out),
            Self::Modified(modified) => return modified.encode(out),
            Self::Accepted => (ACCEPTED, &[]),
            Self::Released => (RELEASED, &[]),
            Self::Received { section_number, section_offset } => {
                (RECEIVED, &[Value::Uint(section_number), Value::Ulong(section_offset)])
            }
            Self::Transactional(id) => (TRANSACTIONAL_STATE, &[Value::Binary(id)]),
        };
        put_descriptor(out, descriptor);
        put_list(out, |list| fields.iter().for_each(|field| list.push(field)));
    }
}

impl<'a> Transfer<'a> {
    /// The transfer and the payload in a frame's body, without a look at the other performatives.
    #[inline(always)]
    pub fn with_payload(body: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let mut reader = Reader::new(body);
        Ok((Self::read_after(reader.u8()?, &mut reader)?, reader.rest()))
    }
}
