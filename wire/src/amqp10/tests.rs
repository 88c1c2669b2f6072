use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::frame::TransferHead;
use super::*;

fn encoded(value: &impl Encode) -> Vec<u8> {
    ValueBuf::of(value).into_bytes()
}

fn section_of(descriptor: u8, value: Value<'_>) -> Vec<u8> {
    [&[0, 0x53, descriptor][..], &encoded(&value)].concat()
}

#[test]
fn each_scalar_has_the_encoding_of_the_standard() {
    let cases: [(Value<'_>, &[u8]); 12] = [
        (Value::Null, b"\x40"),
        (Value::Bool(true), b"\x41"),
        (Value::Uint(0), b"\x43"),
        (Value::Uint(255), b"\x52\xff"),
        (Value::Uint(256), b"\x70\0\0\x01\0"),
        (Value::Int(-128), b"\x54\x80"),
        (Value::Long(128), b"\x81\0\0\0\0\0\0\0\x80"),
        (Value::Short(-2), b"\x61\xff\xfe"),
        (Value::Float(1.5), b"\x72\x3f\xc0\0\0"),
        (Value::Char(0x1f407), b"\x73\0\x01\xf4\x07"),
        (Value::String("é"), b"\xa1\x02\xc3\xa9"),
        (Value::Symbol("s"), b"\xa3\x01s"),
    ];
    for (value, bytes) in cases {
        assert_eq!((&encoded(&value)[..], Value::decode(bytes)), (bytes, Ok(value)));
    }
}

#[test]
fn lists_maps_and_arrays_of_any_length_come_back() {
    for length in [0, 1, 126, 127, 128, 254, 255, 256, 1000] {
        let keys = (0..length).map(Value::Uint);
        let map = ValueBuf::map(keys.clone().map(|key| (key, Value::Null))).into_bytes();
        let Ok(Value::Map(map)) = Value::decode(&map) else { panic!("{length}") };
        assert!(map.iter().map(|(key, _)| key).eq(keys));
        let array = ValueBuf::symbols((0..length).map(|_| "a")).into_bytes();
        assert_eq!(Value::decode(&array).unwrap().symbols().count(), length as usize);
    }
}

#[test]
fn an_array_shares_its_descriptor() {
    let Ok(Value::Array(array)) = Value::decode(b"\xe0\x07\x02\0\x53\x09\x50\x01\x02") else { panic!() };
    assert_eq!(Vec::from_iter(array.iter().map(|it| encoded(&it))), [b"\0\x53\x09\x50\x01", b"\0\x53\x09\x50\x02"]);
}

#[test]
fn what_is_too_deep_or_claims_too_much_is_refused() {
    let nested = |depth| (0..depth).fold(vec![0x40], |inner, _| [&[0, 0x44][..], &inner].concat());
    assert!(Value::decode(&nested(VALUE_DEPTH)).is_ok());
    for (bytes, error) in [
        (&nested(VALUE_DEPTH + 1)[..], Malformed::TooDeep),
        (&[0; 1 << 20], Malformed::Truncated),
        (b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40", Malformed::TooManyEmptyElements),
        (b"\xd0\0\0\0\x05\xff\xff\xff\xff\x40", Malformed::Truncated),
        (b"\xb0\xff\xff\xff\xff", Malformed::Truncated),
        (b"\xc1\x02\x01\x40", Malformed::WrongCount),
        (b"\xc0\x03\x01\x40\x40", Malformed::WrongCount),
        (b"\xa1\x01\xff", Malformed::NotUtf8),
        (b"\x57\0", Malformed::UnknownFormatCode),
    ] {
        assert_eq!(Value::decode(bytes), Err(error));
    }
}

#[test]
fn a_performative_leaves_out_trailing_defaults_and_may_have_a_symbolic_descriptor() {
    let detach = Detach { handle: 1, ..Detach::default() };
    assert_eq!(encoded(&detach), b"\0\x53\x16\xc0\x03\x01\x52\x01");
    let named = b"\0\xa3\x10amqp:detach:list\xc0\x03\x01\x52\x01rest";
    assert_eq!(Performative::decode(named), Ok((Performative::Detach(detach), &b"rest"[..])));
    assert_eq!(Performative::decode(b"\0\x53\x16\x45"), Err(Malformed::WrongField));
}

#[test]
fn an_attach_with_everything_in_it_comes_back() {
    let (name, symbols) = ("n".repeat(300), ValueBuf::symbols(["a", "b"]));
    let modified = DeliveryState::Modified(Modified { delivery_failed: true, ..Modified::default() });
    let source = Source { default_outcome: Some(modified), capabilities: symbols.as_value(), ..Source::default() };
    let target = Some(TargetOrCoordinator::Target(Target { address: Some("/queues/q"), ..Target::default() }));
    let attach = Attach { name: &name, role: Role::Receiver, source: Some(source), target, ..Attach::default() };
    assert_eq!(Attach::decode(&encoded(&attach)), Ok(attach));
}

#[test]
fn a_transfer_is_parsed_only_when_all_of_it_has_arrived() {
    let (mut bytes, head) =
        (vec![], TransferHead { channel: 7, handle: 8, delivery_id: 9, settled: true, more: false });
    frame::begin_transfer(&mut bytes, head);
    bytes.extend_from_slice(b"payload");
    frame::set_size(&mut bytes, 0, frame::TRANSFER_HEAD_BYTES + 7);
    assert!((0..bytes.len()).all(|end| Frame::parse(&bytes[..end], 512) == Ok(None)));
    let frame = Frame::parse(&bytes, 512).unwrap().unwrap();
    let (delivery_id, delivery_tag, message_format) = (Some(9), Some(&[0, 0, 0, 9][..]), Some(0));
    let transfer =
        Transfer { handle: 8, delivery_id, delivery_tag, message_format, settled: true, ..Default::default() };
    assert_eq!((frame.channel, Transfer::with_payload(frame.body)), (7, Ok((transfer, &b"payload"[..]))));
    assert_eq!(Frame::parse(&bytes[..8], 39), Err(Malformed::FrameTooLarge));
    assert_eq!(Frame::parse(b"\0\0\0\x08\x03\0\0\0", 512), Err(Malformed::FrameHeader));
}

#[test]
fn sections_must_come_in_order() {
    let header = encoded(&Header { durable: true, ..Header::default() });
    let [data, value, footer] =
        [(section::DATA, Value::Binary(b"a")), (section::AMQP_VALUE, Value::Null), (section::FOOTER, Value::Null)]
            .map(|(descriptor, value)| section_of(descriptor, value));
    let message = [&header[..], &data, &data, &footer].concat();
    let sections = Sections::split(&message).unwrap();
    assert_eq!((sections.header.durable, Vec::from_iter(sections.data())), (true, vec![&b"a"[..]; 2]));
    assert_eq!(sections.bare_and_footer, &message[header.len()..]);
    for pair in [[&data, &header], [&header, &header], [&data, &value], [&value, &value], [&footer, &data]] {
        assert_eq!(Sections::split(&pair.map(Vec::as_slice).concat()).err(), Some(Malformed::SectionOrder));
    }
}

#[test]
fn a_management_request_may_have_its_body_before_its_properties() {
    let properties = encoded(&MessageProperties { subject: Some("DELETE"), ..MessageProperties::default() });
    let request = [section_of(section::AMQP_VALUE, Value::Null), properties].concat();
    let sections = Sections::split_in_any_order(&request).unwrap();
    assert_eq!(sections.properties().unwrap().subject, Some("DELETE"));
    assert_eq!(Vec::from_iter(sections.body_values()), [Ok(Value::Null)]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_decodes_is_encoded_to_the_same_value(
        bytes in vec(prop_oneof![0..6u8, 0x40..0x57u8, Just(0xa1), Just(0xc0), Just(0xc1), Just(0xe0), any::<u8>()], 0..9)
    ) {
        if let Ok(value) = Value::decode(&bytes) {
            let again = encoded(&value);
            prop_assert_eq!(format!("{:?}", Value::decode(&again).unwrap()), format!("{value:?}"));
        }
    }
}
