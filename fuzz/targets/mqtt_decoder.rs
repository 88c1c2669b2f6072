//! The packets of MQTT in each version: whatever decodes must encode to something that decodes the same. A valid filter
//! without wildcards matches only itself.

#![no_main]

use wire::mqtt::topic::{self, TopicFilter};
use wire::mqtt::{MAX_PACKET_SIZE, Packet, RawPacket, Version};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut rest = bytes;
    while let Ok(Some(raw)) = RawPacket::parse(rest, 4096) {
        assert_eq!(RawPacket::parse(&rest[..raw.size() - 1], 4096), Ok(None));
        round_trip(raw);
        rest = &rest[raw.size()..];
    }
    // Here the size is always right.
    if let [first_byte, body @ ..] = &bytes[..bytes.len().min(128)]
        && let Ok(Some(raw)) = RawPacket::parse(&[&[*first_byte, body.len() as u8], body].concat(), 4096)
    {
        round_trip(raw);
    }
    if let Some((filter, name)) = str::from_utf8(bytes).ok().and_then(|text| text.split_once('\n'))
        && let Ok(TopicFilter { filter, .. }) = TopicFilter::parse(filter)
    {
        let is_match = topic::matches(filter, name);
        assert!(topic::has_wildcard(filter) || is_match == (filter == name));
    }
});

fn round_trip(raw: RawPacket<'_>) {
    for version in Version::ALL {
        let Ok(packet) = Packet::decode(raw, version) else { continue };
        let mut bytes = Vec::new();
        packet.encode(version, &mut bytes);
        let again = RawPacket::parse(&bytes, MAX_PACKET_SIZE).unwrap().unwrap();
        assert_eq!((Packet::decode(again, version), again.size()), (Ok(packet), bytes.len()));
        if let Packet::Publish(publish) = packet {
            assert_eq!(publish.head.packet_size(version, publish.payload.len()), bytes.len());
        }
    }
}
