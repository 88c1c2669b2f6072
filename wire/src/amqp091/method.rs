//! Every method, declared once. Decoding and encoding come from this table.

use super::field::{FieldReader, FieldWriter, field_type};
use super::frame::FrameKind;
use crate::codec::DecodeError;
use crate::value::Table;

pub const CONNECTION_CLASS: u16 = 10;
pub const BASIC_CLASS: u16 = 60;

/// A class id and a method id. The default is zero for both, which a close uses when no method caused it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId(pub u16, pub u16);

impl MethodId {
    pub const PUBLISH: Self = Self(BASIC_CLASS, 40);
    pub const ACK: Self = Self(BASIC_CLASS, 80);

    /// Reads the ids of a method frame without decoding its fields.
    #[inline]
    pub fn of(kind: FrameKind, payload: &[u8]) -> Option<Self> {
        let &[a, b, c, d] = payload.first_chunk().filter(|_| kind == FrameKind::Method)?;
        Some(Self(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])))
    }

    /// Whether a message follows the method: `basic.publish`, `basic.return`, `basic.deliver` or `basic.get-ok`.
    #[inline]
    pub fn has_content(self) -> bool {
        matches!(self, Self(BASIC_CLASS, 40 | 50 | 60 | 71))
    }

    /// Whether the method is `basic.ack`, `basic.reject` or `basic.nack`.
    pub fn settles_delivery(self) -> bool {
        matches!(self, Self(BASIC_CLASS, 80 | 90 | 120))
    }
}

/// Declares the methods, each with its class id, method id, name and fields. Fields in square brackets are reserved:
/// they are skipped when read, and written as zero.
macro_rules! methods {
    ($(
        $class:literal $method:literal $name:ident $([$($before:ident)*])? { $($field:ident: $kind:ident),* }
        $([$($after:ident)*])?;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method<'a> {
            $($name { $($field: field_type!($kind, 'a)),* },)*
        }

        impl<'a> Method<'a> {
            /// Decodes the payload of a method frame.
            #[inline]
            pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = FieldReader::new(payload);
                let method = match (reader.u16()?, reader.u16()?) {
                    $(($class, $method) => {
                        $($(reader.$before()?;)*)?
                        let method = Self::$name { $($field: reader.$kind()?),* };
                        $($(reader.$after()?;)*)?
                        method
                    })*
                    (class, method) => return Err(DecodeError::UnknownMethod(class, method)),
                };
                reader.finish().map(|()| method)
            }

            /// Appends the payload of a method frame. It is inlined, so that a caller with a known method gets only the
            /// code for that method.
            #[inline(always)]
            pub fn encode(&self, out: &mut Vec<u8>) {
                let mut writer = FieldWriter::new(out);
                match *self {
                    $(Self::$name { $($field),* } => {
                        writer.u32($class << 16 | $method);
                        $($(writer.$before(Default::default());)*)?
                        $(writer.$kind($field);)*
                        $($(writer.$after(Default::default());)*)?
                    })*
                }
            }

            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$name { .. } => MethodId($class, $method),)*
                }
            }

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name { .. } => stringify!($name),)*
                }
            }
        }
    };
}

methods! {
    10 10 ConnectionStart { major: u8, minor: u8, properties: table, mechanisms: long, locales: long };
    10 11 ConnectionStartOk { properties: table, mechanism: text, response: long, locale: text };
    10 20 ConnectionSecure { challenge: long };
    10 21 ConnectionSecureOk { response: long };
    10 30 ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 31 ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 40 ConnectionOpen { vhost: text } [short bit];
    10 41 ConnectionOpenOk {} [short];
    10 50 ConnectionClose { reply_code: u16, reply_text: short, class_id: u16, method_id: u16 };
    10 51 ConnectionCloseOk {};
    10 60 ConnectionBlocked { reason: text };
    10 61 ConnectionUnblocked {};
    10 70 ConnectionUpdateSecret { secret: long, reason: text };
    10 71 ConnectionUpdateSecretOk {};

    20 10 ChannelOpen {} [short];
    20 11 ChannelOpenOk {} [long];
    20 20 ChannelFlow { active: bit };
    20 21 ChannelFlowOk { active: bit };
    20 40 ChannelClose { reply_code: u16, reply_text: short, class_id: u16, method_id: u16 };
    20 41 ChannelCloseOk {};

    30 10 AccessRequest { realm: text, exclusive: bit, passive: bit, active: bit, write: bit, read: bit };
    30 11 AccessRequestOk { ticket: u16 };

    40 10 ExchangeDeclare [u16] {
        exchange: text, kind: text, passive: bit, durable: bit, auto_delete: bit, internal: bit, nowait: bit,
        arguments: table
    };
    40 11 ExchangeDeclareOk {};
    40 20 ExchangeDelete [u16] { exchange: text, if_unused: bit, nowait: bit };
    40 21 ExchangeDeleteOk {};
    40 30 ExchangeBind [u16] { destination: text, source: text, routing_key: text, nowait: bit, arguments: table };
    40 31 ExchangeBindOk {};
    40 40 ExchangeUnbind [u16] { destination: text, source: text, routing_key: text, nowait: bit, arguments: table };
    40 51 ExchangeUnbindOk {};

    50 10 QueueDeclare [u16] {
        queue: text, passive: bit, durable: bit, exclusive: bit, auto_delete: bit, nowait: bit, arguments: table
    };
    50 11 QueueDeclareOk { queue: text, message_count: u32, consumer_count: u32 };
    50 20 QueueBind [u16] { queue: text, exchange: text, routing_key: text, nowait: bit, arguments: table };
    50 21 QueueBindOk {};
    50 30 QueuePurge [u16] { queue: text, nowait: bit };
    50 31 QueuePurgeOk { message_count: u32 };
    50 40 QueueDelete [u16] { queue: text, if_unused: bit, if_empty: bit, nowait: bit };
    50 41 QueueDeleteOk { message_count: u32 };
    50 50 QueueUnbind [u16] { queue: text, exchange: text, routing_key: text, arguments: table };
    50 51 QueueUnbindOk {};

    60 10 BasicQos { prefetch_size: u32, prefetch_count: u16, global: bit };
    60 11 BasicQosOk {};
    60 20 BasicConsume [u16] {
        queue: text, consumer_tag: text, no_local: bit, no_ack: bit, exclusive: bit, nowait: bit, arguments: table
    };
    60 21 BasicConsumeOk { consumer_tag: text };
    60 30 BasicCancel { consumer_tag: text, nowait: bit };
    60 31 BasicCancelOk { consumer_tag: text };
    60 40 BasicPublish [u16] { exchange: short, routing_key: short, mandatory: bit, immediate: bit };
    60 50 BasicReturn { reply_code: u16, reply_text: short, exchange: short, routing_key: short };
    60 60 BasicDeliver { consumer_tag: short, delivery_tag: u64, redelivered: bit, exchange: short, routing_key: short };
    60 70 BasicGet [u16] { queue: text, no_ack: bit };
    60 71 BasicGetOk { delivery_tag: u64, redelivered: bit, exchange: short, routing_key: short, message_count: u32 };
    60 72 BasicGetEmpty {} [short];
    60 80 BasicAck { delivery_tag: u64, multiple: bit };
    60 90 BasicReject { delivery_tag: u64, requeue: bit };
    60 100 BasicRecoverAsync { requeue: bit };
    60 110 BasicRecover { requeue: bit };
    60 111 BasicRecoverOk {};
    60 120 BasicNack { delivery_tag: u64, multiple: bit, requeue: bit };

    85 10 ConfirmSelect { nowait: bit };
    85 11 ConfirmSelectOk {};

    90 10 TxSelect {};
    90 11 TxSelectOk {};
    90 20 TxCommit {};
    90 21 TxCommitOk {};
    90 30 TxRollback {};
    90 31 TxRollbackOk {};
}

impl Method<'_> {
    /// Whether the sender wants no reply.
    pub fn is_nowait(&self) -> bool {
        match *self {
            Self::ExchangeDeclare { nowait, .. }
            | Self::ExchangeDelete { nowait, .. }
            | Self::ExchangeBind { nowait, .. }
            | Self::ExchangeUnbind { nowait, .. }
            | Self::QueueDeclare { nowait, .. }
            | Self::QueueBind { nowait, .. }
            | Self::QueuePurge { nowait, .. }
            | Self::QueueDelete { nowait, .. }
            | Self::BasicConsume { nowait, .. }
            | Self::BasicCancel { nowait, .. }
            | Self::ConfirmSelect { nowait } => nowait,
            _ => false,
        }
    }
}
