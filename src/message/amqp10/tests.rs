//! Properties of the conversions, on seeded random messages.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wire::amqp10::{self, Encode, Header, MessageProperties, Sections, ValueBuf, put_descriptor, put_list, section};
use wire::amqp091::Properties;
use wire::value::{ArrayBuf, TableBuf, Value};

use super::*;
use crate::message::Message;

fn receive(encoded: &[u8]) -> Option<Message> {
    let message = IncomingMessage::new(&Sections::split(encoded).ok()?).ok()?.into_message(b"x", b"key").ok()?;
    let mut stored = Vec::new();
    message.with_stored_form(|pieces| stored = pieces.concat());
    Some(Message::from_stored(&stored).expect("what is taken can be read back"))
}

/// Also checks that every section is valid.
fn deliver(message: &Message, redelivered: bool) -> Vec<u8> {
    let mut encoded = Vec::new();
    let rest = put_sections_before_body(&mut encoded, message, redelivered);
    encoded.extend_from_slice(&message.body()[rest..]);
    let sections = Sections::split(&encoded).unwrap();
    assert_eq!(sections.annotations().unwrap().get("x-routing-key"), Some(amqp10::Value::String("key")));
    assert!(sections.properties().is_ok() && sections.application_properties().is_ok());
    encoded
}

fn any_value() -> impl Strategy<Value = ValueBuf> {
    use amqp10::Value::*;
    let scalar =
        (0..16_usize, any::<u128>(), ".{0,6}").prop_map(|(kind, bits, text): (usize, _, std::string::String)| {
            let numbers =
                [Null, Bool(true), Ubyte(bits as u8), Uint(bits as u32), Ulong(bits as u64), Short(bits as i16)];
            let more = [Long(bits as i64), Double(bits as f64), Char(bits as u32), Timestamp(bits as i64)];
            let bytes = [Uuid(bits.to_be_bytes()), Decimal128(bits.to_be_bytes()), Binary(text.as_bytes())];
            ValueBuf::of(
                &[&numbers[..], &more, &bytes, &[String(&text), Symbol(&text), Int(bits as i32)]].concat()[kind],
            )
        });
    scalar.prop_recursive(3, 12, 3, |inner| {
        let list = |items: Vec<ValueBuf>| {
            ValueBuf::with(|out| put_list(out, |list| items.iter().for_each(|item| list.push(&item.as_value()))))
        };
        let map = |(key, value): (ValueBuf, ValueBuf)| ValueBuf::map([(key.as_value(), value.as_value())]);
        prop_oneof![vec(inner.clone(), 0..3).prop_map(list), (inner.clone(), inner).prop_map(map)]
    })
}

fn any_map() -> impl Strategy<Value = ValueBuf> {
    let names = "x-opt-[ab]|[ab]|CC|x-death|x-opt-deaths|x-exchange|x-delay|x-delivery-count|x-basic-type";
    btree_map(names, any_value(), 0..4)
        .prop_map(|entries| ValueBuf::fields(entries.iter().map(|(name, value)| (&name[..], value.as_value()))))
}

prop_compose! {
    fn any_sections()(
        durable: bool, priority: Option<u8>, ttl: Option<u32>, creation_time: Option<i64>, to: Option<String>,
        annotations in any_map(), id in any_value(), application in any_map(), body in any_value(),
    ) -> Vec<u8> {
        let mut out = Vec::new();
        let put = |out: &mut Vec<u8>, descriptor, value: &ValueBuf| {
            put_descriptor(out, descriptor);
            value.as_value().encode(out);
        };
        Header { durable, priority, ttl, ..Header::default() }.encode(&mut out);
        put(&mut out, section::MESSAGE_ANNOTATIONS, &annotations);
        let (message_id, reply_to) = (id.as_value(), to.as_deref());
        MessageProperties { message_id, reply_to, creation_time, ..Default::default() }.encode(&mut out);
        put(&mut out, section::APPLICATION_PROPERTIES, &application);
        let is_data = matches!(body.as_value(), amqp10::Value::Binary(_));
        put(&mut out, if is_data { section::DATA } else { section::AMQP_VALUE }, &body);
        out
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_consumer_of_the_same_protocol_gets_the_bare_message_and_its_annotations(
        sent in any_sections(), added in any_map(), redelivered: bool,
    ) {
        let message = with_annotations(&receive(&sent).unwrap(), &added.clone().into_bytes()).unwrap();
        let delivered = deliver(&message, redelivered);
        let [sent, got] = [&sent, &delivered].map(|it| Sections::split(it).unwrap());
        prop_assert_eq!(got.bare_and_footer, sent.bare_and_footer);
        prop_assert_eq!(Header { first_acquirer: false, delivery_count: None, ..got.header }, sent.header);
        for name in ["x-opt-a", "x-opt-b", "a"] {
            let expected = added.as_map().unwrap().get(name).or(sent.annotations().unwrap().get(name));
            prop_assert_eq!(got.annotations().unwrap().get(name), expected);
        }
    }

    #[test]
    fn the_body_and_the_header_survive_the_way_through_the_other_protocol(sent in any_sections()) {
        let message = receive(&sent).unwrap();
        let delivered = deliver(&Message::new(b"", b"key", message.property_bytes(), &message.payload()).unwrap(), false);
        let [sent, got] = [&sent, &delivered].map(|it| Sections::split(it).unwrap());
        prop_assert_eq!((got.body, Header { first_acquirer: false, ..got.header }), (sent.body, sent.header));
    }

    #[test]
    fn properties_and_headers_survive_the_way_through_amqp_1_0(
        [id, reply_to, kind, text] in [r"urn:uuid:[0-9a-f]{8}(-0000){3}-0{12}|\PC{1,20}"; 4],
        priority: Option<u8>, timestamp: Option<u32>, number: i64, body: Vec<u8>,
    ) {
        let list = ArrayBuf::from_iter([Value::I16(number as i16), Value::Void]);
        let headers = TableBuf::from_iter([
            ("x-list", Value::Array(list.as_array())), ("n", Value::I64(number)), ("s", Value::text(&text)),
        ]);
        let [message_id, reply_to, kind] = [&id, &reply_to, &kind].map(|text| Some(text.as_bytes()));
        let (headers, timestamp) = (Some(headers.as_table()), timestamp.map(u64::from));
        let sent = Properties { message_id, reply_to, kind, headers, priority, timestamp, ..Properties::default() };
        let got = receive(&deliver(&Message::new(b"", b"key", &sent.to_bytes(), &body).unwrap(), false)).unwrap();
        prop_assert_eq!((got.properties(), &got.payload()[..]), (sent, &body[..]));
    }

    #[test]
    fn a_damaged_message_is_refused_or_can_be_delivered(sent in any_sections(), damage in vec(any::<(usize, u8)>(), 20)) {
        for (at, byte) in damage {
            let mut damaged = sent.clone();
            damaged[at % sent.len()] = byte;
            if let Some(message) = receive(&damaged) {
                deliver(&message, true);
                deliver(&Message::new(b"", b"key", message.property_bytes(), &message.payload()).unwrap(), true);
            }
        }
    }
}
