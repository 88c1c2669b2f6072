use wire::amqp10::{Encode, Header, MessageProperties, Symbol, Value, ValueBuf, put_descriptor, section};

use super::*;
use crate::limits::FILTER_FIELDS;

fn order() -> Vec<u8> {
    let mut message = Vec::new();
    Header { priority: Some(9), ..Header::default() }.encode(&mut message);
    let properties = MessageProperties {
        message_id: Value::Uuid([0xab; 16]),
        subject: Some("order.new"),
        reply_to: Some("&co"),
        content_type: Some(Symbol("text/plain")),
        creation_time: Some(1000),
        group_sequence: Some(7),
        ..MessageProperties::default()
    };
    properties.encode(&mut message);
    put_descriptor(&mut message, section::APPLICATION_PROPERTIES);
    let entries = [("region", Value::String("eu-west")), ("n", Value::Ubyte(2)), ("nothing", Value::Null)];
    ValueBuf::map(entries.map(|(key, value)| (Value::String(key), value))).as_value().encode(&mut message);
    message
}

fn properties(entries: &[(&str, Value<'_>)]) -> FilterExpression {
    FilterExpression::Properties(ValueBuf::fields(entries.iter().copied()).into_bytes().into())
}

fn application(entries: &[(&str, Value<'_>)]) -> FilterExpression {
    let map = ValueBuf::map(entries.iter().map(|&(key, value)| (Value::String(key), value)));
    FilterExpression::ApplicationProperties(map.into_bytes().into())
}

fn sql(text: &str) -> FilterExpression {
    FilterExpression::Sql(text.into())
}

fn matches(expression: &FilterExpression, message: &[u8]) -> bool {
    MessageFilter::parse(expression).unwrap().matches(&Sections::split(message).unwrap(), 5000, &mut 0)
}

#[test]
fn a_string_matches_whole_or_by_its_prefix_or_suffix() {
    for (reference, expected) in
        [("order.new", true), ("order", false), ("&p:order", true), ("&p:new", false), ("&s:.new", true), ("&s:", true)]
    {
        let filter = properties(&[("subject", Value::String(reference))]);
        assert_eq!(matches(&filter, &order()), expected, "{reference}");
        assert!(!matches(&filter, &[]), "{reference}");
    }
    assert!(matches(&properties(&[("reply-to", Value::String("&&co"))]), &order()));
}

#[test]
fn every_entry_of_a_filter_must_match() {
    let id = ("message-id", Value::Uuid([0xab; 16]));
    let others = [("content-type", Value::Symbol("text/plain")), ("creation-time", Value::Timestamp(1000))];
    assert!(matches(&properties(&[id, others[0], others[1], ("group-sequence", Value::Uint(7))]), &order()));
    assert!(!matches(&properties(&[id, ("group-sequence", Value::Uint(8))]), &order()));
    assert!(matches(&application(&[("n", Value::Double(2.0)), ("region", Value::String("&p:eu"))]), &order()));
    assert!(!matches(&application(&[("n", Value::Long(2)), ("region", Value::String("eu"))]), &order()));
}

#[test]
fn null_matches_any_application_property_that_is_present() {
    assert!(matches(&application(&[("n", Value::Null), ("nothing", Value::Null)]), &order()));
    assert!(!matches(&application(&[("absent", Value::Null)]), &order()));
}

#[test]
fn sql_sees_the_priority_the_properties_and_the_application_properties() {
    for text in [
        "header.priority = 9 AND h.priority = 9",
        "properties.subject LIKE 'order.%' AND p.content_type = 'text/plain' AND p.group_id IS NULL",
        "p.message_id = 0xABABABABABABABABABABABABABABABAB",
        "p.creation_time = UTC() - 4000",
        "region = 'eu-west' AND n + a.n + application_properties.n + [n] = 8 AND nothing IS NULL",
    ] {
        assert!(matches(&sql(text), &order()), "{text}");
        assert!(!matches(&sql(text), &[]), "{text}");
    }
    assert!(matches(&sql("h.priority = 4"), &[]));
}

#[test]
fn a_filter_that_cannot_be_applied_is_refused() {
    for expression in [
        properties(&[]),
        properties(&[("colour", Value::String("red"))]),
        properties(&[("subject", Value::Long(1))]),
        properties(&[("subject", Value::String("&x:order"))]),
        properties(&[("subject", Value::String("&pü"))]),
        application(&[("n", Value::Null); FILTER_FIELDS + 1]),
        application(&[("n", Value::Decimal32([0; 4]))]),
        FilterExpression::Properties(vec![0xc1, 9, 2].into()),
        sql("p.colour = 'red'"),
        sql("h.ttl > 0"),
        sql("application-properties.subject = 1"),
    ] {
        assert_eq!(MessageFilter::parse(&expression).unwrap_err().kind, RefusalKind::Invalid, "{expression:?}");
    }
}

#[test]
fn a_changed_expression_is_refused_or_never_matches_together_with_its_negation() {
    let whole =
        "NOT ( n * 2 - 1.5E3 <= - h.priority % 7 ) AND region NOT LIKE 'e_!%%' ESCAPE '!' OR [n] IN ( 0xFF , UTC ( ) )";
    let (words, mut random, mut valid) = (Vec::from_iter(whole.split(' ')), fastrand::Rng::with_seed(1), 0);
    for _ in 0..10_000 {
        let (mut changed, mut message) = (words.clone(), order());
        for _ in 0..random.usize(1..4) {
            let word = words[random.usize(..words.len())];
            changed[random.usize(..words.len())] = random.choice([word, word, &word[1..], "ü"]).unwrap();
        }
        let (text, place) = (changed.join(" "), random.usize(..message.len()));
        message[place] = random.u8(..);
        let (Ok(filter), Ok(sections)) = (MessageFilter::parse(&sql(&text)), Sections::split(&message)) else {
            continue;
        };
        let Ok(negation) = MessageFilter::parse(&sql(&format!("NOT ({text})"))) else { panic!("{text}") };
        assert!(!(filter.matches(&sections, 0, &mut 0) && negation.matches(&sections, 0, &mut 0)), "{text}");
        valid += 1;
    }
    assert!(valid > 100, "only {valid} changed expressions were valid");
}
