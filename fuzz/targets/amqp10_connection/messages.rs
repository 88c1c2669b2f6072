//! Addresses, messages and management requests, chosen from few enough names that they meet.

use springhare_fuzz::Choices;
use wire::amqp10::{Encode, Header, MessageProperties, Value, ValueBuf, put_descriptor, put_map, section};

pub fn address(choices: &mut Choices<'_>) -> Option<&'static str> {
    choices.pick(&[
        Some("/queue/a"),
        Some("/queues/a"),
        Some("/queues/b"),
        Some("/exchanges/amq.topic/a"),
        Some("/exchanges/x"),
        Some("/topic/#"),
        Some("/queue"),
        Some("/queues/%"),
        Some("/management"),
        None,
    ])
}

fn value<'a>(choices: &mut Choices<'a>) -> Value<'a> {
    match choices.below(3) {
        0 => Value::decode(choices.bytes(24)).unwrap_or_default(),
        1 => Value::Long(choices.pick(&[1, 0, 100, -1, i64::MAX])),
        _ => choices.pick(&[Value::String("a"), Value::Symbol("b"), Value::Uuid([1; 16]), Value::Binary(b"\xff")]),
    }
}

pub fn annotations(choices: &mut Choices<'_>) -> ValueBuf {
    let names = ["x-opt-a", "x-delay", "x-cc", "x-deduplication-header", "x-opt-deaths", "x-basic-type", "a"];
    let entries = Vec::from_iter((0..choices.below(3)).map(|_| (choices.pick(&names), value(choices))));
    ValueBuf::fields(entries)
}

/// A filter set, which is in force if the link's queue is a stream.
pub fn filters(choices: &mut Choices<'_>) -> ValueBuf {
    let (offset, subject) =
        (Value::Symbol("rabbitmq:stream-offset-spec"), ValueBuf::fields([("subject", value(choices))]));
    let filters = [
        (offset, if choices.rarely() { value(choices) } else { Value::String("first") }),
        (Value::Symbol("rabbitmq:stream-filter"), value(choices)),
        (Value::Ulong(0x173), subject.as_value()),
        (Value::Ulong(0x120), Value::String("p.message_id <> 1 OR p.subject LIKE '%a'")),
    ];
    ValueBuf::with(|out| {
        put_map(out, |map| {
            for (descriptor, value) in filters.into_iter().filter(|_| choices.flag()) {
                map.push(&Value::Symbol("filter"));
                let described = map.element();
                described.push(0);
                descriptor.encode(described);
                value.encode(described);
            }
        })
    })
}

fn put_section(out: &mut Vec<u8>, descriptor: u8, value: Value<'_>) {
    put_descriptor(out, descriptor);
    value.encode(out);
}

pub fn message(choices: &mut Choices<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    if choices.flag() {
        let priority = choices.pick(&[None, Some(1), Some(255)]);
        let ttl = choices.pick(&[None, Some(0), Some(100), Some(u32::MAX)]);
        Header { durable: choices.flag(), priority, ttl, ..Header::default() }.encode(&mut out);
    }
    if choices.flag() {
        put_section(&mut out, section::MESSAGE_ANNOTATIONS, annotations(choices).as_value());
    }
    if choices.flag() {
        let properties = MessageProperties {
            message_id: value(choices),
            user_id: choices.pick(&[None, Some(&b"guest"[..]), Some(b"other")]),
            to: address(choices),
            subject: choices.pick(&[None, Some("a")]),
            reply_to: address(choices),
            ..MessageProperties::default()
        };
        properties.encode(&mut out);
    }
    match choices.below(8) {
        0..=5 => put_section(&mut out, section::DATA, Value::Binary(&vec![7; choices.pick(&[1, 0, 600, 5000])])),
        6 => put_section(&mut out, section::AMQP_VALUE, value(choices)),
        _ => out.extend(choices.bytes(40)),
    }
    out
}

pub fn request(choices: &mut Choices<'_>) -> Vec<u8> {
    let (verb, path) = choices.pick(&[
        ("PUT", "/queues/b"),
        ("PUT", "/queues/a"),
        ("GET", "/queues/a"),
        ("DELETE", "/queues/a"),
        ("DELETE", "/queues/b/messages"),
        ("PUT", "/exchanges/x"),
        ("DELETE", "/exchanges/x"),
        ("POST", "/bindings"),
        ("GET", "/bindings?src=x&dstq=b&key=a"),
        ("DELETE", "/bindings/src=x;dstq=b;key=a;args="),
        ("PUT", "/auth/tokens"),
    ]);
    let argument = choices.pick(&[
        ("x-queue-type", Value::String("quorum")),
        ("x-queue-type", Value::String("stream")),
        ("x-max-length", Value::Long(2)),
        ("x-max-priority", Value::Long(3)),
        ("x-dead-letter-exchange", Value::String("x")),
        ("x-single-active-consumer", Value::Bool(true)),
    ]);
    let arguments = ValueBuf::map([(Value::String(argument.0), argument.1)]);
    let fields = [
        ("arguments", arguments.as_value()),
        ("exclusive", Value::Bool(choices.rarely())),
        ("type", Value::String("fanout")),
        ("source", Value::String("x")),
        ("destination_queue", Value::String("b")),
        ("binding_key", Value::String("a")),
    ];
    let body = ValueBuf::map(fields.map(|(name, value)| (Value::String(name), value)));
    let properties = MessageProperties {
        message_id: Value::Ulong(1),
        to: Some(path),
        subject: Some(verb),
        reply_to: Some("$me"),
        ..MessageProperties::default()
    };
    let mut out = ValueBuf::of(&properties).into_bytes();
    let body = if choices.rarely() { value(choices) } else { body.as_value() };
    put_section(&mut out, section::AMQP_VALUE, body);
    out
}
