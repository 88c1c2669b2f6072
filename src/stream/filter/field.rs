//! What a filter can see of a message of AMQP 1.0.

use wire::amqp10::{MessageProperties, Symbol, Value};

use super::scalar::Scalar;

/// Compound values, decimals and NaN cannot be compared, and count as null.
pub fn scalar_of(value: Value<'_>) -> Scalar<'_> {
    match value {
        Value::Bool(flag) => Scalar::Bool(flag),
        Value::Ulong(number) => Scalar::Integer(number.into()),
        Value::Char(number) => Scalar::Integer(number.into()),
        Value::Timestamp(millis) => Scalar::Integer(millis.into()),
        Value::Float(number) if !number.is_nan() => Scalar::Float(number.into()),
        Value::Double(number) if !number.is_nan() => Scalar::Float(number),
        Value::Uuid(bytes) => Scalar::Uuid(bytes),
        Value::Binary(bytes) => Scalar::Bytes(bytes),
        Value::String(text) | Value::Symbol(text) => Scalar::Bytes(text.as_bytes()),
        _ => value.as_integer().map_or(Scalar::Null, |number| Scalar::Integer(number.into())),
    }
}

/// A field of the properties section.
#[derive(Debug)]
pub struct PropertyField {
    name: &'static str,
    /// Whether the field can hold a value of this type.
    pub can_hold: fn(Value<'_>) -> bool,
    read: for<'a> fn(&MessageProperties<'a>) -> Option<Value<'a>>,
}

impl PropertyField {
    /// The name is the specification's, such as `reply-to`.
    pub fn named(name: &str) -> Option<&'static Self> {
        FIELDS.iter().find(|field| field.name == name)
    }

    pub fn value_in<'a>(&self, properties: &MessageProperties<'a>) -> Scalar<'a> {
        (self.read)(properties).map_or(Scalar::Null, scalar_of)
    }
}

macro_rules! fields {
    ($($name:literal $types:pat => |$properties:ident| $read:expr;)*) => {
        static FIELDS: &[PropertyField] = &[$(
            PropertyField { name: $name, can_hold: |value| matches!(value, $types), read: |$properties| $read }
        ),*];
    };
}

fields! {
    "message-id" Value::Ulong(_) | Value::Uuid(_) | Value::Binary(_) | Value::String(_) => |it| Some(it.message_id);
    "user-id" Value::Binary(_) => |it| it.user_id.map(Value::Binary);
    "to" Value::String(_) => |it| it.to.map(Value::String);
    "subject" Value::String(_) => |it| it.subject.map(Value::String);
    "reply-to" Value::String(_) => |it| it.reply_to.map(Value::String);
    "correlation-id" Value::Ulong(_) | Value::Uuid(_) | Value::Binary(_) | Value::String(_) => |it| Some(it.correlation_id);
    "content-type" Value::Symbol(_) => |it| it.content_type.map(|Symbol(text)| Value::Symbol(text));
    "content-encoding" Value::Symbol(_) => |it| it.content_encoding.map(|Symbol(text)| Value::Symbol(text));
    "absolute-expiry-time" Value::Timestamp(_) => |it| it.absolute_expiry_time.map(Value::Timestamp);
    "creation-time" Value::Timestamp(_) => |it| it.creation_time.map(Value::Timestamp);
    "group-id" Value::String(_) => |it| it.group_id.map(Value::String);
    "group-sequence" Value::Uint(_) => |it| it.group_sequence.map(Value::Uint);
    "reply-to-group-id" Value::String(_) => |it| it.reply_to_group_id.map(Value::String);
}
