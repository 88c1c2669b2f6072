//! The filter expressions of AMQP 1.0. Any expression is refused, or can be applied to any message. An SQL condition and
//! its negation never both match.

#![no_main]

use springhare::command::FilterExpression;
use springhare::stream::MessageFilter;
use springhare_fuzz::Choices;
use wire::amqp10::{Encode, MessageProperties, Sections, Value, ValueBuf, put_descriptor, section};

const NAMES: [&str; 5] = ["a", "b", "subject", "message-id", "creation-time"];
const OPERANDS: [&str; 14] = [
    "a",
    "[b]",
    "p.subject",
    "p.message_id",
    "h.priority",
    "UTC()",
    "TRUE",
    "0",
    "-1",
    "170141183460469231731687303715884105727",
    "1.5E308",
    "'ü'",
    "''",
    "0xFF",
];
const OPERATORS: [&str; 11] = ["AND", "OR", "=", "<>", "<", ">=", "+", "-", "*", "/", "%"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let choices = &mut Choices::new(bytes);
    let message = message(choices);
    let Ok(sections) = Sections::split(&message) else { return };
    let matches = |expression| Some(MessageFilter::parse(&expression).ok()?.matches(&sections, 1000, &mut 0));
    let (symbols, strings) = (map(choices, Value::Symbol), map(choices, Value::String));
    for encoded in [symbols.into_bytes(), strings.into_bytes(), bytes.to_vec()] {
        matches(FilterExpression::Properties(encoded.clone().into()));
        matches(FilterExpression::ApplicationProperties(encoded.into()));
    }
    for text in [condition(choices, 5), String::from_utf8_lossy(choices.bytes(255)).into()] {
        if matches(FilterExpression::Sql(text.as_str().into())) == Some(true) {
            assert_ne!(matches(FilterExpression::Sql(format!("NOT ({text})").into())), Some(true), "{text}");
        }
    }
});

fn value<'a>(choices: &mut Choices<'a>) -> Value<'a> {
    let bytes = choices.bytes(8);
    choices.pick(&[
        Value::String("aüa"),
        Value::String("&p:a"),
        Value::String(str::from_utf8(bytes).unwrap_or("&&")),
        Value::Binary(bytes),
        Value::Ulong(u64::MAX),
        Value::Timestamp(i64::MIN),
        Value::Double(f64::INFINITY),
        Value::Uuid([0xff; 16]),
        Value::decode(bytes).unwrap_or_default(),
    ])
}

fn map<'a>(choices: &mut Choices<'a>, key: fn(&'a str) -> Value<'a>) -> ValueBuf {
    ValueBuf::map((0..choices.below(4)).map(|_| (key(choices.pick(&NAMES)), value(choices))))
}

fn message(choices: &mut Choices<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    let (message_id, subject) = (value(choices), value(choices).as_text());
    MessageProperties { message_id, subject, ..MessageProperties::default() }.encode(&mut out);
    put_descriptor(&mut out, section::APPLICATION_PROPERTIES);
    map(choices, Value::String).as_value().encode(&mut out);
    if choices.rarely() {
        let place = choices.below(out.len());
        out[place] = choices.below(256) as u8;
    }
    out
}

fn condition(choices: &mut Choices<'_>, depth: usize) -> String {
    if depth == 0 || !choices.flag() {
        return choices.pick(&OPERANDS).into();
    }
    let left = condition(choices, depth - 1);
    match choices.below(6) {
        0 => format!("(NOT {left})"),
        1 => format!("({left} NOT IN (1, {}))", condition(choices, depth - 1)),
        2 => {
            let pattern = String::from_iter((0..choices.below(8)).map(|_| choices.pick(&['%', '_', 'a', 'ü', '!'])));
            format!("({left} LIKE '{pattern}' ESCAPE '!')")
        }
        _ => format!("({left} {} {})", choices.pick(&OPERATORS), condition(choices, depth - 1)),
    }
}
