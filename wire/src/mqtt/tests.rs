use proptest::prelude::*;

use super::topic::{TopicError, TopicFilter};
use super::*;

fn decode(bytes: &[u8], version: Version) -> Result<Packet<'_>, PacketError> {
    let raw = RawPacket::parse(bytes, MAX_PACKET_SIZE)?.expect("the packet is whole");
    assert_eq!(raw.size(), bytes.len());
    Packet::decode(raw, version)
}

fn encoded(packet: Packet<'_>, version: Version) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.encode(version, &mut bytes);
    bytes
}

/// Calls `check` with packets of every kind, each with all that `version` can carry.
fn for_each_sample(version: Version, mut check: impl FnMut(Packet<'_>)) {
    use Property::*;
    let is_5 = version == Version::V5;
    let list = |properties: &[Property<'_>]| {
        Properties::write(&mut Vec::new(), properties.iter().copied().filter(|_| is_5)).bytes().to_vec()
    };
    let of_message = [PayloadIsUtf8(true), MessageExpiryInterval(9), ContentType("é"), CorrelationData(b"\0\xff")];
    let of_publish = list(&[&of_message[..], &[TopicAlias(3), SubscriptionIdentifier(MAX_VARINT)]].concat());
    let of_will = list(&[&of_message[..], &[WillDelayInterval(5), ResponseTopic("a/b")]].concat());
    let of_connect = list(&[SessionExpiryInterval(1), ReceiveMaximum(2), AuthenticationMethod("m")]);
    let of_connack = list(&[AssignedClientIdentifier("id"), MaximumQos(1), RetainAvailable(false), ServerKeepAlive(3)]);
    let of_any = list(&[User("k", "1"), User("k", "2")]);
    let properties = Properties::new(&of_any);

    let will_properties = Properties::new(&of_will);
    let will = Will { topic: "w", payload: b"bye", qos: Qos::ExactlyOnce, retain: true, properties: will_properties };
    check(Packet::Connect(Connect::new(version, "")));
    check(Packet::Connect(Connect {
        clean_start: false,
        keep_alive: 300,
        user_name: Some("user"),
        password: Some(b"\xff"),
        will: Some(will),
        properties: Properties::new(&of_connect),
        ..Connect::new(version, "client")
    }));
    let (session_present, code) = (version != Version::V31, ReasonCode::Success);
    check(Packet::ConnAck(ConnAck { session_present, code, properties: Properties::new(&of_connack) }));
    check(Packet::ConnAck(ConnAck { code: ReasonCode::NotAuthorized, ..ConnAck::default() }));
    check(Packet::Publish(Publish { head: PublishHead { topic: "t", ..PublishHead::default() }, payload: b"" }));
    let (qos, properties_of_publish) = (Qos::AtLeastOnce, Properties::new(&of_publish));
    let head =
        PublishHead { topic: "a/é", qos, retain: true, dup: true, packet_id: 7, properties: properties_of_publish };
    check(Packet::Publish(Publish { head, payload: &[1; 200] }));
    for kind in [AckKind::PubAck, AckKind::PubRec, AckKind::PubRel, AckKind::PubComp] {
        check(Packet::Ack(Ack::new(kind, u16::MAX, code)));
        check(Packet::Ack(Ack { kind, packet_id: 1, reason: Reason { code, properties } }));
    }
    let options = SubscriptionOptions::from_byte(if is_5 { 0x2e } else { 2 }).unwrap();
    let (mut first, mut second) = (Vec::new(), Vec::new());
    let subscriptions = Subscriptions::write(&mut first, [("a/#", options), ("b", qos.into())]);
    assert_eq!(Vec::from_iter(subscriptions.iter()), [("a/#", options), ("b", qos.into())]);
    check(Packet::Subscribe(Subscribe { packet_id: 2, properties, subscriptions }));
    check(Packet::SubAck(SubAck { packet_id: 2, properties, codes: &[2, 0x80] }));
    let filters = Filters::write(&mut second, ["a/#", "b"]);
    assert_eq!(Vec::from_iter(filters.iter()), ["a/#", "b"]);
    check(Packet::Unsubscribe(Unsubscribe { packet_id: 3, properties, filters }));
    check(Packet::UnsubAck(SubAck { packet_id: 3, properties, codes: if is_5 { &[0, 0x11] } else { &[] } }));
    for packet in [Packet::PingReq, Packet::PingResp, Packet::Disconnect(Reason::default())] {
        check(packet);
    }
    if is_5 {
        check(Packet::Disconnect(Reason { code: ReasonCode::SessionTakenOver, properties }));
        check(Packet::Auth(Reason { code: ReasonCode::Reauthenticate, properties }));
    }
}

#[test]
fn every_packet_is_read_as_it_was_written() {
    for version in Version::ALL {
        for_each_sample(version, |packet| assert_eq!(decode(&encoded(packet, version), version), Ok(packet)));
    }
}

#[test]
fn a_packet_that_is_cut_at_any_byte_waits_for_its_rest() {
    for version in Version::ALL {
        for_each_sample(version, |packet| {
            let bytes = encoded(packet, version);
            for cut in 0..bytes.len() {
                assert_eq!(RawPacket::parse(&bytes[..cut], bytes.len()), Ok(None), "{packet:?} at {cut}");
            }
            let followed = [&bytes[..], b"\xc0"].concat();
            assert_eq!(RawPacket::parse(&followed, bytes.len()).unwrap().unwrap().size(), bytes.len());
        });
    }
}

#[test]
fn the_bytes_are_those_of_the_specification() {
    let connect = Connect { keep_alive: 10, user_name: Some("u"), ..Connect::new(Version::V311, "c") };
    assert_eq!(encoded(Packet::Connect(connect), Version::V311), b"\x10\x10\0\x04MQTT\x04\x82\0\x0a\0\x01c\0\x01u");
    let properties = Properties::new(b"\x23\0\x05");
    assert_eq!(Vec::from_iter(properties.iter()), [Property::TopicAlias(5)]);
    let head = PublishHead { topic: "a/b", qos: Qos::AtLeastOnce, packet_id: 10, properties, ..PublishHead::default() };
    let publish = Packet::Publish(Publish { head, payload: b"hi" });
    assert_eq!(encoded(publish, Version::V5), b"\x32\x0d\0\x03a/b\0\x0a\x03\x23\0\x05hi");
    assert_eq!(encoded(publish, Version::V311), b"\x32\x09\0\x03a/b\0\x0ahi");
    assert_eq!(
        encoded(Packet::Ack(Ack::new(AckKind::PubRel, 258, ReasonCode::Success)), Version::V5),
        b"\x62\x02\x01\x02"
    );
}

#[test]
fn older_versions_get_their_own_return_codes() {
    use ReasonCode::*;
    let codes =
        [UnsupportedProtocolVersion, ClientIdentifierNotValid, ServerBusy, BadUserNameOrPassword, QuotaExceeded];
    for (code, number) in codes.into_iter().zip(1..) {
        assert_eq!(
            encoded(Packet::ConnAck(ConnAck { code, ..ConnAck::default() }), Version::V311),
            [0x20, 2, 0, number]
        );
    }
    let ack = SubAck { packet_id: 1, properties: Properties::NONE, codes: &[1, 0x87] };
    assert_eq!(encoded(Packet::SubAck(ack), Version::V311), [0x90, 4, 0, 1, 1, 0x80]);
    assert_eq!(encoded(Packet::UnsubAck(ack), Version::V311), [0xb0, 2, 0, 1]);
}

#[test]
fn the_size_of_a_publish_is_known_beforehand_at_each_step_of_the_length() {
    let head = PublishHead { topic: "t", qos: Qos::ExactlyOnce, packet_id: 1, ..PublishHead::default() };
    for payload_size in [0x80, 0x4000, 0x20_0000].into_iter().flat_map(|step| step - 8..step) {
        let mut bytes = Vec::new();
        head.encode(Version::V5, payload_size, &mut bytes);
        let announced = FixedHeader::parse(&bytes, MAX_PACKET_SIZE).unwrap().unwrap().packet_size();
        assert_eq!([announced, head.packet_size(Version::V5, payload_size)], [bytes.len() + payload_size; 2]);
    }
}

#[test]
fn a_packet_above_the_limit_is_refused_from_its_header() {
    assert_eq!(RawPacket::parse(b"\x30\x80\x01", 131), Ok(None));
    let error = RawPacket::parse(b"\x30\x80\x01", 130).unwrap_err();
    assert_eq!(
        (error, error.reason_code()),
        (PacketError::TooLarge { size: 131, limit: 130 }, ReasonCode::PacketTooLarge)
    );
    assert_eq!(RawPacket::parse(b"\x30\xff\xff\xff\xff", usize::MAX), Err(PacketError::BadVarint));
}

fn refusal(first_byte: u8, body: &[u8], version: Version) -> Option<PacketError> {
    decode(&[&[first_byte, body.len() as u8], body].concat(), version).err()
}

#[test]
fn each_rule_on_the_form_of_a_packet_is_enforced() {
    use PacketError::*;
    use Version::{V5, V311};
    let cases: &[(Version, u8, &[u8], PacketError)] = &[
        (V311, 0x00, b"", ReservedType(0)),
        (V311, 0xf0, b"", ReservedType(15)),
        (V311, 0xc1, b"", BadFlags(PacketKind::PingReq)),
        (V311, 0xc0, b"x", TrailingBytes),
        (V311, 0xe0, b"\0", TrailingBytes),
        (V311, 0x10, b"\0\x04QTTM\x04\x02\0\0\0\0", UnknownProtocol),
        (V311, 0x10, b"\0\x04MQTT\x06", UnsupportedVersion(6)),
        (V311, 0x10, b"\0\x06MQIsdp\x04", UnsupportedVersion(4)),
        (V311, 0x10, b"\0\x04MQTT\x04\x03\0\0\0\0", BadFlags(PacketKind::Connect)),
        (V311, 0x10, b"\0\x04MQTT\x04\x22\0\0\0\0", WillFlagsWithoutWill),
        (V311, 0x10, b"\0\x04MQTT\x04\x1e\0\0\0\0\0\x01w\0\0", BadQos),
        (V311, 0x10, b"\0\x04MQTT\x04\x42\0\0\0\0\0\0", PasswordWithoutUserName),
        (V311, 0x10, b"\0\x04MQTT\x04\x82\0\0\0\0", Truncated),
        (V5, 0x10, b"\0\x04MQTT\x05\x02\0\0\x03\x21\0\0\0\0", BadPropertyValue(0x21)),
        (V5, 0x10, b"\0\x04MQTT\x05\x02\0\0\x03\x16\0\0\0\0", NoAuthenticationMethod),
        (V311, 0x20, b"\x01\x05", BadFlags(PacketKind::ConnAck)),
        (V311, 0x36, b"\0\x01t\0\x01", BadQos),
        (V311, 0x38, b"\0\x01t", DuplicateAtQos0),
        (V311, 0x32, b"\0\x01t\0\0", ZeroPacketId),
        (V311, 0x30, b"\0\x09ab", Truncated),
        (V311, 0x30, b"\0\x02a\0", NullCharacter),
        (V311, 0x30, b"\0\x03\xed\xa0\x80", NotUtf8),
        (V5, 0x30, b"\0\0\0", NoTopic),
        (V5, 0x30, b"\0\x01t\x80\0", BadVarint),
        (V5, 0x30, b"\0\x01t\x02\x7f\0", UnknownProperty(0x7f)),
        (V5, 0x30, b"\0\x01t\x02\x24\0", MisplacedProperty(0x24)),
        (V5, 0x30, b"\0\x01t\x04\x01\0\x01\0", RepeatedProperty(1)),
        (V5, 0x30, b"\0\x01t\x02\x01\x02", BadPropertyValue(1)),
        (V5, 0x30, b"\0\x01t\x04\x08\0\x01#", BadPropertyValue(8)),
        (V5, 0x30, b"\0\x01t\x03\x23\0\0", ZeroTopicAlias),
        (V5, 0x30, b"\0\x01t\x02\x23\0\x01", Truncated),
        (V311, 0x40, b"\0\x01\0", TrailingBytes),
        (V5, 0x40, b"\0\x01\x92", BadReasonCode(PacketKind::PubAck, 0x92)),
        (V311, 0x60, b"\0\x01", BadFlags(PacketKind::PubRel)),
        (V311, 0x82, b"\0\x01", EmptyList(PacketKind::Subscribe)),
        (V311, 0x82, b"\0\x01\0\x01t\x04", ReservedOptions),
        (V5, 0x82, b"\0\x01\0\0\x01t\x40", ReservedOptions),
        (V5, 0x82, b"\0\x01\0\0\x01t\x03", BadOptions),
        (V5, 0x82, b"\0\x01\0\0\x01t\x30", BadOptions),
        (V5, 0x82, b"\0\x01\0\0\x0a$share/g/t\x04", NoLocalOnShared),
        (V5, 0x82, b"\0\x01\x02\x0b\0\0\x01t\0", BadPropertyValue(0x0b)),
        (V5, 0x82, b"\0\x01\x04\x0b\x01\x0b\x02\0\x01t\0", RepeatedProperty(0x0b)),
        (V311, 0x90, b"\0\x01\x87", BadReasonCode(PacketKind::SubAck, 0x87)),
        (V5, 0xa2, b"\0\x01\0", EmptyList(PacketKind::Unsubscribe)),
    ];
    for (version, first_byte, body, error) in cases {
        assert_eq!(refusal(*first_byte, body, *version), Some(*error), "{first_byte:#x} {}", body.escape_ascii());
    }
    assert_eq!(decode(b"\xc0\x80\0", V5), Err(BadVarint));
}

#[test]
fn what_a_version_allows_is_accepted() {
    let cases: &[(Version, u8, &[u8])] = &[
        (Version::V31, 0x8a, b"\0\x01\0\x01t\x01"),
        (Version::V31, 0x10, b"\0\x06MQIsdp\x03\xc2\0\0\0\x01c"),
        (Version::V5, 0x10, b"\0\x04MQTT\x05\x42\0\0\0\0\0\0\x01p"),
        (Version::V5, 0x30, b"\0\0\x03\x23\0\x01"),
        (Version::V5, 0x40, b"\0\x01\x10"),
        (Version::V5, 0xe0, b"\x04"),
    ];
    for (version, first_byte, body) in cases {
        assert_eq!(refusal(*first_byte, body, *version), None, "{first_byte:#x} {}", body.escape_ascii());
    }
    assert_eq!(decode(b"\xc0\x80\0", Version::V311), Ok(Packet::PingReq));
}

#[test]
fn wildcards_stand_only_where_the_specification_allows_them() {
    assert_eq!(["a.*/", "", "a/+", "a#"].map(|name| topic::check_name(name).is_ok()), [true, false, false, false]);
    for (text, group, filter) in
        [("+/a/#", None, "+/a/#"), ("$share", None, "$share"), ("$share/g//#", Some("g"), "/#")]
    {
        assert_eq!(TopicFilter::parse(text), Ok(TopicFilter { group, filter }));
    }
    for (text, error) in [
        ("", TopicError::Empty),
        ("a+", TopicError::WildcardInLevel),
        ("a/#/", TopicError::LevelAfterHash),
        ("$share/g", TopicError::BadShare),
        ("$share//a", TopicError::BadShare),
        ("$share/+/a", TopicError::BadShare),
        ("$share/g/", TopicError::Empty),
    ] {
        assert_eq!(TopicFilter::parse(text), Err(error), "{text}");
    }
}

#[test]
fn a_filter_matches_level_by_level() {
    for (filter, name) in
        [("a/#", "a"), ("a/#", "a/b/c"), ("+/+", "/a"), ("a/+", "a/"), ("$SYS/#", "$SYS/x"), ("#", "a/$")]
    {
        assert!(topic::matches(filter, name), "{filter} {name}");
    }
    for (filter, name) in
        [("a/+", "a"), ("+", "/a"), ("a", "a/"), ("#", "$SYS"), ("+/x", "$SYS/x"), ("*", "a"), ("a/b", "a.b")]
    {
        assert!(!topic::matches(filter, name), "{filter} {name}");
    }
}

proptest! {
    #[test]
    fn a_damaged_packet_is_refused_or_survives_being_written_again(level in 3..=5_u8, at: usize, byte: u8) {
        let version = Version::from_level(level).unwrap();
        for_each_sample(version, |packet| {
            let mut bytes = encoded(packet, version);
            let at = at % bytes.len();
            bytes[at] = byte;
            if let Ok(Some(raw)) = RawPacket::parse(&bytes, MAX_PACKET_SIZE)
                && let Ok(damaged) = Packet::decode(raw, version)
            {
                assert_eq!(decode(&encoded(damaged, version), version), Ok(damaged));
            }
        });
    }
}
