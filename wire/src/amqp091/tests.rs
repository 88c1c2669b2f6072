//! Tests the codec with bytes that are built from the specification's layouts, and with damaged and random bytes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::DecodeError;
use crate::value::*;

/// Each class with its methods and their layouts, in the letters of [`field`].
#[rustfmt::skip]
const METHODS: &[(u16, &[(u16, &str)])] = &[
    (10, &[(10, "bbFSS"), (11, "FtSt"), (20, "S"), (21, "S"), (30, "uiu"), (31, "uiu"), (40, "t00"), (41, "0"),
           (50, "usuu"), (51, ""), (60, "t"), (61, ""), (70, "St"), (71, "")]),
    (20, &[(10, "0"), (11, "0000"), (20, "1"), (21, "1"), (40, "usuu"), (41, "")]),
    (30, &[(10, "t5"), (11, "u")]),
    (40, &[(10, "00tt5F"), (11, ""), (20, "00t2"), (21, ""), (30, "00ttt1F"), (31, ""), (40, "00ttt1F"), (51, "")]),
    (50, &[(10, "00t5F"), (11, "tii"), (20, "00ttt1F"), (21, ""), (30, "00t1"), (31, "i"), (40, "00t3"), (41, "i"),
           (50, "00tttF"), (51, "")]),
    (60, &[(10, "iu1"), (11, ""), (20, "00tt4F"), (21, "t"), (30, "t1"), (31, "t"), (40, "00ss2"), (50, "usss"),
           (60, "sl1ss"), (70, "00t1"), (71, "l1ssi"), (72, "0"), (80, "l1"), (90, "l1"), (100, "1"), (110, "1"),
           (111, ""), (120, "l2")]),
    (85, &[(10, "1"), (11, "")]),
    (90, &[(10, ""), (11, ""), (20, ""), (21, ""), (30, ""), (31, "")]),
];
/// The 14 properties, from the highest flag down.
const PROPERTIES: &str = "ssFbbsssslssss";

fn methods() -> impl Iterator<Item = (MethodId, &'static str)> {
    METHODS.iter().flat_map(|&(class, all)| all.iter().map(move |&(method, layout)| (MethodId(class, method), layout)))
}

fn short(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[bytes.as_ref().len() as u8], bytes.as_ref()].concat()
}

fn long(bytes: Vec<u8>) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
}

fn octets(count: impl Into<proptest::collection::SizeRange>) -> BoxedStrategy<Vec<u8>> {
    vec(any::<u8>(), count).boxed()
}

fn lettered(letter: u8, content: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    content.prop_map(move |content| [&[letter][..], &content].concat())
}

fn table_of(value: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    vec((octets(0..6), value), 0..4)
        .prop_map(|fields| fields.into_iter().flat_map(|(name, value)| [short(name), value].concat()).collect())
}

fn value() -> impl Strategy<Value = Vec<u8>> {
    let widths = b"VbBsuIifDldT".iter().copied().zip([0, 1, 1, 2, 2, 4, 4, 4, 5, 8, 8, 8]);
    let scalar = prop_oneof![
        8 => select(widths.collect::<Vec<_>>()).prop_flat_map(|(letter, width)| lettered(letter, octets(width))),
        1 => lettered(b't', vec(0..=1u8, 1)),
        1 => lettered(b'S', octets(0..9).prop_map(long)),
        1 => lettered(b'x', octets(0..9).prop_map(long)),
    ];
    scalar.prop_recursive(3, 12, 3, |inner| {
        let array = vec(inner.clone(), 0..4).prop_map(|values| long(values.concat()));
        prop_oneof![lettered(b'A', array), lettered(b'F', table_of(inner).prop_map(long))]
    })
}

/// The bytes of one field. A digit is an octet of that many bits, so `0` is a reserved one.
fn field(letter: char) -> BoxedStrategy<Vec<u8>> {
    match letter {
        'b' => octets(1),
        'u' => octets(2),
        'i' => octets(4),
        'l' => octets(8),
        's' => prop_oneof![9 => octets(0..9), 1 => octets(255)].prop_map(short).boxed(),
        't' => vec(any::<char>(), 0..5).prop_map(|text| short(String::from_iter(text))).boxed(),
        'S' => octets(0..20).prop_map(long).boxed(),
        'F' => table_of(value()).prop_map(long).boxed(),
        bits => vec(0..1u8 << bits.to_digit(10).unwrap(), 1).boxed(),
    }
}

fn method_payload((MethodId(class, method), layout): (MethodId, &str)) -> impl Strategy<Value = Vec<u8>> + use<> {
    let fields = Vec::from_iter(layout.chars().map(field));
    fields.prop_map(move |fields| [&class.to_be_bytes()[..], &method.to_be_bytes(), &fields.concat()].concat())
}

fn any_method_payload() -> impl Strategy<Value = Vec<u8>> {
    select(Vec::from_iter(methods())).prop_flat_map(method_payload)
}

fn property_bytes() -> impl Strategy<Value = Vec<u8>> {
    Vec::from_iter(PROPERTIES.chars().map(|letter| proptest::option::of(field(letter)))).prop_map(|fields| {
        let flags = fields.iter().fold(0u16, |flags, field| flags << 1 | u16::from(field.is_some())) << 2;
        flags.to_be_bytes().into_iter().chain(fields.into_iter().flatten().flatten()).collect()
    })
}

/// Writes a table anew from its decoded values, at every depth.
fn rebuilt(table: Table<'_>) -> TableBuf {
    table.iter().fold(TableBuf::default(), |built, (name, value)| match value {
        Value::Table(inner) => built.with(name, Value::Table(rebuilt(inner).as_table())),
        Value::Array(inner) => built.with(name, Value::Array(ArrayBuf::from_iter(inner.iter()).as_array())),
        _ => built.with(name, value),
    })
}

fn encoded(method: &Method<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    method.encode(&mut bytes);
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_method_round_trips(payloads in Vec::from_iter(methods().map(method_payload))) {
        for (payload, (id, _)) in payloads.iter().zip(methods()) {
            let method = Method::decode(payload)?;
            prop_assert_eq!((method.id(), &encoded(&method)), (id, payload));
        }
    }

    #[test]
    fn a_method_with_bytes_missing_or_left_over_is_refused(payload in any_method_payload()) {
        for length in 0..payload.len() {
            prop_assert_eq!(Method::decode(&payload[..length]), Err(DecodeError::Truncated));
        }
        prop_assert_eq!(Method::decode(&[payload, vec![0]].concat()).err(), Some(DecodeError::TrailingBytes));
    }

    #[test]
    fn any_set_of_properties_round_trips(bytes in property_bytes()) {
        prop_assert_eq!(&Properties::decode(&bytes)?.to_bytes(), &bytes);
    }

    #[test]
    fn every_field_type_round_trips(bytes in table_of(value())) {
        let table = rebuilt(Table::decode(&bytes)?);
        prop_assert_eq!(table.as_table().as_bytes(), &bytes);
    }

    #[test]
    fn frames_parse_alike_wherever_the_input_is_split(
        sent in vec((select(&[FrameKind::Method, FrameKind::Header, FrameKind::Body, FrameKind::Heartbeat][..]),
                     any::<u16>(), octets(0..30)), 0..6),
    ) {
        let sent = Vec::from_iter(sent.iter().map(|&(kind, channel, ref payload)| Frame { kind, channel, payload }));
        let mut input = Vec::new();
        for frame in sent.iter() {frame.encode(&mut input);}
        for split in 0..=input.len() {
            let mut parsed = Vec::new();
let mut start = 0;
            for arrived in [split, input.len()] {
                while let Some(frame) = Frame::parse(&input[start..arrived], FRAME_MIN_BYTES)? {
                    start += frame.size();
                    parsed.push(frame);
                }
            }
            prop_assert_eq!(&parsed, &sent);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4096, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn damaged_and_random_bytes_are_refused_or_understood(
        mut bytes in prop_oneof![any_method_payload(), property_bytes(), table_of(value()), octets(0..40)],
        damage in vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        for (at, byte) in damage {
            if !bytes.is_empty() {
                *at.get_mut(&mut bytes) = byte;
            }
        }
        if let Ok(method) = Method::decode(&bytes) {
            let again = encoded(&method);
            prop_assert_eq!(Method::decode(&again), Ok(method));
        }
        if let Ok(properties) = Properties::decode(&bytes) {
            prop_assert_eq!(&properties.to_bytes(), &bytes);
        }
        if let Ok(table) = Table::decode(&bytes) {
            prop_assert_eq!(rebuilt(table).as_table().as_bytes().len(), bytes.len());
        }
        if let Ok(header) = ContentHeader::decode(&bytes) {
            prop_assert_eq!(header.properties.len() + ContentHeader::FIXED_BYTES, bytes.len());
        }
        if let Ok(Some(frame)) = Frame::parse(&bytes, u32::MAX) {
            prop_assert!(frame.size() <= bytes.len());
        }
    }
}

#[test]
fn no_other_method_is_known() {
    let ids = (0..=255).flat_map(|class| (0..=255).map(move |method| (class, method)));
    let known = ids
        .filter(|&(class, method)| {
            !matches!(Method::decode(&[0, class, 0, method]), Err(DecodeError::UnknownMethod(..)))
        })
        .map(|(class, method)| MethodId(class.into(), method.into()));
    assert_eq!(Vec::from_iter(known), Vec::from_iter(methods().map(|(id, _)| id)));
}

#[test]
fn bits_are_packed_lowest_first() {
    let nack = Method::BasicNack { delivery_tag: 258, multiple: false, requeue: true };
    assert_eq!(encoded(&nack), [0, 60, 0, 120, 0, 0, 0, 0, 0, 0, 1, 2, 0b10]);
}

#[test]
fn type_letters_are_rabbitmq_s_and_not_the_specification_s() {
    let table = Table::decode(b"\x01as\xff\xfe\x01bb\xff\x01cl\xff\xff\xff\xff\xff\xff\xff\xfd").unwrap();
    assert_eq!(Vec::from_iter(table.iter().map(|(_, value)| value)), [Value::I16(-2), Value::I8(-1), Value::I64(-3)]);
    assert_eq!(Table::decode(b"\x01aU\x00\x01"), Err(DecodeError::UnknownFieldType(b'U')));
}

#[test]
fn tables_and_arrays_nest_up_to_the_limit() {
    let in_table = |value: Vec<u8>| [&b"F"[..], &long([short("k"), value].concat())].concat();
    let in_array = |value: Vec<u8>| [&b"A"[..], &long(value)].concat();
    for wrap in [in_table, in_array] {
        let nested = |depth| [short("k"), (1..depth).fold(b"V".to_vec(), |value, _| wrap(value))].concat();
        assert!(Table::decode(&nested(TABLE_DEPTH)).is_ok());
        assert_eq!(Table::decode(&nested(TABLE_DEPTH + 1)), Err(DecodeError::TooDeep));
        assert_eq!(Table::decode(&nested(20_000)), Err(DecodeError::TooDeep));
    }
}

#[test]
fn an_oversized_frame_is_refused_from_its_head_alone() {
    let refusal = DecodeError::FrameTooLarge { size: u64::from(u32::MAX) + 8, max: FRAME_MIN_BYTES };
    assert_eq!(Frame::parse(&[3, 0, 1, 255, 255, 255, 255], FRAME_MIN_BYTES), Err(refusal));
}

#[test]
fn a_frame_needs_a_known_type_and_its_end_marker() {
    assert_eq!(Frame::parse(&[9, 0, 0, 0, 0, 0, 0, 0xCE], FRAME_MIN_BYTES), Err(DecodeError::UnknownFrameType(9)));
    assert_eq!(Frame::parse(&[8, 0, 0, 0, 0, 0, 0, 0], FRAME_MIN_BYTES), Err(DecodeError::BadFrameEnd(0)));
}
