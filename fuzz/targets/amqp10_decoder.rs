//! AMQP 1.0 values, frames and messages: whatever decodes must encode to something that decodes the same.
//!
//! Encodings are compared rather than values, because a float may be NaN.

#![no_main]

use wire::amqp10::{Encode, Frame, FrameKind, Performative, SaslFrame, Sections, Value, ValueBuf};

const MAX_FRAME_SIZE: u32 = 4096;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    frames(bytes);
    performative(bytes);
    sasl(bytes);
    message(bytes);
    if let Ok(decoded) = Value::decode(bytes) {
        value(decoded);
    }
});

fn encoded(value: &impl Encode) -> Vec<u8> {
    ValueBuf::of(value).into_bytes()
}

fn frames(mut rest: &[u8]) {
    while let Ok(Some(frame)) = Frame::parse(rest, MAX_FRAME_SIZE) {
        let whole = rest.split_off(..frame.size).unwrap();
        assert_eq!(Frame::parse(&whole[..whole.len() - 1], MAX_FRAME_SIZE), Ok(None));
        match frame.kind {
            FrameKind::Amqp => performative(frame.body),
            FrameKind::Sasl => sasl(frame.body),
        }
    }
}

fn performative(body: &[u8]) {
    let encode = |performative: Performative<'_>| match performative {
        Performative::Open(it) => encoded(&it),
        Performative::Begin(it) => encoded(&it),
        Performative::Attach(it) => encoded(&it),
        Performative::Flow(it) => encoded(&it),
        Performative::Transfer(it) => encoded(&it),
        Performative::Disposition(it) => encoded(&it),
        Performative::Detach(it) => encoded(&it),
        Performative::End(it) => encoded(&it),
        Performative::Close(it) => encoded(&it),
    };
    let Ok((decoded, payload)) = Performative::decode(body) else { return };
    let bytes = encode(decoded);
    let (again, rest) = Performative::decode(&bytes).unwrap();
    assert_eq!((&encode(again), rest.len()), (&bytes, 0));
    message(payload);
}

fn sasl(body: &[u8]) {
    let encode = |frame: SaslFrame<'_>| match frame {
        SaslFrame::Mechanisms(it) => encoded(&it),
        SaslFrame::Init(it) => encoded(&it),
        SaslFrame::Challenge(it) => encoded(&it),
        SaslFrame::Response(it) => encoded(&it),
        SaslFrame::Outcome(it) => encoded(&it),
    };
    let Ok((decoded, _)) = SaslFrame::decode(body) else { return };
    let bytes = encode(decoded);
    assert_eq!(encode(SaslFrame::decode(&bytes).unwrap().0), bytes);
}

/// The bare message is the end of the message, and is by itself a message with the same body.
fn message(bytes: &[u8]) {
    let Ok(sections) = Sections::split(bytes) else { return };
    assert!(bytes.ends_with(sections.bare_and_footer));
    let bare = [&encoded(&sections.header), sections.bare_and_footer].concat();
    let again = Sections::split(&bare).unwrap();
    assert_eq!((again.header, again.body, again.body_kind), (sections.header, sections.body, sections.body_kind));
    if let Ok(properties) = sections.properties() {
        let bytes = encoded(&properties);
        assert_eq!(encoded(&Sections::split(&bytes).unwrap().properties().unwrap()), bytes);
    }
    let maps = [sections.annotations(), sections.application_properties()].map(|map| map.map(Value::Map));
    for decoded in maps.into_iter().chain(sections.body_values()).flatten() {
        value(decoded);
    }
}

/// Whatever a checked value contains can be read, and is valid too.
fn value(decoded: Value<'_>) {
    let bytes = encoded(&decoded);
    assert_eq!(encoded(&Value::decode(&bytes).unwrap()), bytes);
    match decoded {
        Value::List(list) => list.iter().for_each(value),
        Value::Array(array) => array.iter().for_each(value),
        Value::Map(map) => map.iter().flat_map(<[_; 2]>::from).for_each(value),
        Value::Described(it) => [it.descriptor().unwrap(), it.value().unwrap()].into_iter().for_each(value),
        _ => {}
    }
}
