use proptest::prelude::*;

use super::*;
use crate::DecodeError;

const MAP: StringMap<'static> = List::new(&[("max-age", "1h"), ("name", "größe")]);
const NAMES: List<'static, &str> = List::new(&["a", "bc"]);
const VERSIONS: List<'static, CommandVersions> = List::new(&[CommandVersions::DELIVER]);
const BATCH: Entry<'static> = Entry::SubBatch(SubBatch { compression: 4, records: 3, plain_bytes: 99, data: b"zstd" });

fn client_commands() -> Vec<ClientCommand<'static>> {
    let (reference, stream, code) = ("app", "orders", ResponseCode::Ok);
    let subscribe =
        |offset, properties| Request::Subscribe { subscription_id: 3, stream, offset, credit: 9, properties };
    let requests = [
        Request::DeclarePublisher { publisher_id: 255, reference, stream },
        Request::QueryPublisherSequence { reference, stream },
        Request::DeletePublisher { publisher_id: 1 },
        subscribe(OffsetSpecification::First, MAP),
        subscribe(OffsetSpecification::Last, List::default()),
        subscribe(OffsetSpecification::Next, MAP),
        subscribe(OffsetSpecification::Offset(u64::MAX), MAP),
        subscribe(OffsetSpecification::Timestamp(-1), MAP),
        Request::QueryOffset { reference, stream },
        Request::Unsubscribe { subscription_id: 3 },
        Request::Create { stream, arguments: MAP },
        Request::Delete { stream },
        Request::Metadata { streams: NAMES },
        Request::PeerProperties { properties: MAP },
        Request::SaslHandshake {},
        Request::SaslAuthenticate { mechanism: "PLAIN", data: b"\0guest\0guest" },
        Request::Open { vhost: "/" },
        Request::Close { code: ResponseCode::Other(0), reason: "" },
        Request::Route { routing_key: "eu", super_stream: stream },
        Request::Partitions { super_stream: stream },
        Request::ExchangeCommandVersions { commands: VERSIONS },
        Request::StreamStats { stream },
        Request::CreateSuperStream { name: stream, partitions: NAMES, binding_keys: NAMES, arguments: MAP },
        Request::DeleteSuperStream { name: stream },
    ];
    assert!(RequestKind::ALL.iter().all(|kind| requests.iter().any(|request| request.kind() == *kind)));
    let entries = PublishedEntries { has_filter_values: false, bytes: b"\0\0\0\0\0\0\0\x07\0\0\0\x02hi" };
    let others = [
        ClientCommand::Publish { publisher_id: 1, count: 1, entries },
        ClientCommand::Credit { subscription_id: 3, credit: 10 },
        ClientCommand::StoreOffset { reference, stream, offset: 12 },
        ClientCommand::Tune { frame_max: 1 << 20, heartbeat: 60 },
        ClientCommand::Heartbeat {},
        ClientCommand::CloseResponse { correlation_id: 1, code },
        ClientCommand::ConsumerUpdateResponse { correlation_id: 2, code, offset: OffsetSpecification::None },
    ];
    requests.map(|request| ClientCommand::Request { correlation_id: 7, request }).into_iter().chain(others).collect()
}

fn server_commands() -> Vec<ServerCommand<'static>> {
    const BROKERS: &[BrokerAddress<'_>] = &[BrokerAddress { reference: 0, host: "a", port: 5552 }];
    const STREAMS: &[StreamMetadata<'_>] =
        &[StreamMetadata { stream: "orders", code: ResponseCode::Ok, leader: 0, replicas: List::new(&[1, 2]) }];
    let code = ResponseCode::StreamNotAvailable;
    let responses = [
        Response::QueryPublisherSequence { sequence: 5 },
        Response::QueryOffset { offset: 6 },
        Response::Metadata { brokers: List::new(BROKERS), streams: List::new(STREAMS) },
        Response::PeerProperties { properties: MAP },
        Response::SaslHandshake { mechanisms: NAMES },
        Response::SaslAuthenticate { challenge: b"more" },
        Response::Open { properties: MAP },
        Response::Route { streams: NAMES },
        Response::Partitions { streams: NAMES },
        Response::ExchangeCommandVersions { commands: VERSIONS },
        Response::StreamStats { stats: List::new(&[("first_chunk_id", -1)]) },
    ];
    let header = ChunkHeader { entries: 1, records: 1, timestamp: 2, first_offset: 3, checksum: 4, data_bytes: 5 };
    let deliver =
        |id| ServerCommand::Deliver { subscription_id: 3, committed_chunk_id: id, header, data: b"\0\0\0\x01a" };
    let errors = List::new(&[PublishingError { publishing_id: 1, code: ResponseCode::PublisherDoesNotExist }]);
    let others = [
        deliver(None),
        deliver(Some(8)),
        ServerCommand::PublishConfirm { publisher_id: 1, publishing_ids: List::new(&[1, 2, u64::MAX]) },
        ServerCommand::PublishError { publisher_id: 1, errors },
        ServerCommand::CreditResponse { code, subscription_id: 3 },
        ServerCommand::MetadataUpdate { code, stream: "orders" },
        ServerCommand::Tune { frame_max: 1 << 20, heartbeat: 60 },
        ServerCommand::Close { correlation_id: 1, code, reason: "why" },
        ServerCommand::Heartbeat {},
        ServerCommand::ConsumerUpdate { correlation_id: 2, subscription_id: 3, active: true },
    ];
    let responses = responses.into_iter().chain(RequestKind::ALL.iter().map(|kind| kind.empty_response()));
    let respond = |response| ServerCommand::Response { correlation_id: 7, code: ResponseCode::Ok, response };
    responses.map(respond).chain(others).collect()
}

fn bytes_of(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

/// Checks that `bytes` is one frame, and that no shorter part of it is.
fn only_frame(bytes: &[u8]) -> Frame<'_> {
    for end in 0..bytes.len() {
        assert_eq!(Frame::parse(&bytes[..end], u32::MAX), Ok(None));
    }
    let frame = Frame::parse(bytes, u32::MAX).unwrap().unwrap();
    assert_eq!(frame.size(), bytes.len());
    frame
}

fn from_client(key: u16, version: u16, content: &[u8]) -> Result<ClientCommand<'_>, DecodeError> {
    ClientCommand::decode(Frame { key, version, content })
}

#[test]
fn every_command_is_read_as_it_was_written_and_only_once_its_last_byte_is_there() {
    for command in client_commands() {
        assert_eq!(ClientCommand::decode(only_frame(&bytes_of(|out| command.encode(out)))), Ok(command));
    }
    for command in server_commands() {
        assert_eq!(ServerCommand::decode(only_frame(&bytes_of(|out| command.encode(out)))), Ok(command));
    }
}

#[test]
fn a_command_that_is_cut_short_is_never_read_as_the_whole_one() {
    for command in client_commands() {
        let bytes = bytes_of(|out| command.encode(out));
        let Frame { key, version, content } = only_frame(&bytes);
        for end in 0..content.len() {
            assert_ne!(from_client(key, version, &content[..end]), Ok(command));
        }
    }
}

#[test]
fn commands_have_the_layouts_of_the_protocol() {
    let offset = OffsetSpecification::Offset(5);
    let properties = List::new(&[("k", "v")]);
    let request = Request::Subscribe { subscription_id: 1, stream: "s", offset, credit: 2, properties };
    assert_eq!(
        bytes_of(|out| ClientCommand::Request { correlation_id: 9, request }.encode(out)),
        b"\0\0\0\x22\0\x07\0\x01\0\0\0\x09\x01\0\x01s\0\x04\0\0\0\0\0\0\0\x05\0\x02\0\0\0\x01\0\x01k\0\x01v"
    );
    let refusal = |kind: RequestKind| {
        let (code, response) = (ResponseCode::AccessRefused, kind.empty_response());
        bytes_of(|out| ServerCommand::Response { correlation_id: 9, code, response }.encode(out))
    };
    assert_eq!(refusal(RequestKind::Open), b"\0\0\0\x0a\x80\x15\0\x01\0\0\0\x09\0\x10");
    assert_eq!(refusal(RequestKind::Route), b"\0\0\0\x0e\x80\x18\0\x01\0\0\0\x09\0\x10\0\0\0\0");
    assert_eq!(refusal(RequestKind::Metadata), b"\0\0\0\x10\x80\x0f\0\x01\0\0\0\x09\0\0\0\0\0\0\0\0");
    assert_eq!(bytes_of(|out| put_deliver_head(out, 3, None, 256)), b"\0\0\x01\x05\0\x08\0\x01\x03");
}

#[test]
fn what_rabbitmq_forgives_is_accepted() {
    assert_eq!(from_client(0x8014, 1, b"\0\0\0\x01\0\0\0\x02"), Ok(ClientCommand::Tune { frame_max: 1, heartbeat: 2 }));
    let request = Request::SaslAuthenticate { mechanism: "", data: b"" };
    let nulls = b"\0\0\0\x01\xff\xff\xff\xff\xff\xff";
    assert_eq!(from_client(19, 1, nulls), Ok(ClientCommand::Request { correlation_id: 1, request }));
    let (code, offset) = (ResponseCode::Ok, OffsetSpecification::Next);
    assert_eq!(
        from_client(0x801a, 1, b"\0\0\0\x01\0\x01\0\x03\0\0\0\0\0\0\0\0"),
        Ok(ClientCommand::ConsumerUpdateResponse { correlation_id: 1, code, offset })
    );
}

#[test]
fn bad_frames_are_errors() {
    assert_eq!(Frame::parse(b"\0\0\x01\x01", 256), Err(DecodeError::FrameTooLarge { size: 257, max: 256 }));
    assert_eq!(Frame::parse(b"\0\0\0\x03abc", 256), Err(DecodeError::Truncated));
    for (key, version) in [(0x7f, 1), (3, 1), (2, 3), (13, 2), (0x8001, 1)] {
        assert_eq!(from_client(key, version, b""), Err(DecodeError::UnknownCommand { key, version }));
    }
    assert_eq!(from_client(23, 1, b"x"), Err(DecodeError::TrailingBytes));
    assert_eq!(from_client(15, 1, b"\0\0\0\x01\xff\xff\xff\xff\0\0"), Err(DecodeError::Truncated));
    assert_eq!(from_client(14, 1, b"\0\0\0\x01\0\x01\xff"), Err(DecodeError::NotUtf8));
    assert_eq!(from_client(7, 1, b"\0\0\0\x01\0\0\0\0\x06\0\0"), Err(DecodeError::UnknownOffsetType(6)));
}

#[test]
fn a_publish_has_the_entries_that_were_added_and_is_checked_against_its_count() {
    let added = [(1, Some("eu"), Entry::Message(b"one")), (2, None, BATCH), (3, Some(""), Entry::Message(b""))];
    let mut bytes = b"earlier".to_vec();
    let mut writer = PublishWriter::with_filter_values(&mut bytes, 4);
    for (id, filter_value, entry) in added {
        writer.add(&mut bytes, id, filter_value, entry);
    }
    let frame = only_frame(&bytes[7..]);
    let Ok(ClientCommand::Publish { publisher_id: 4, count: 3, entries }) = ClientCommand::decode(frame) else {
        panic!("{frame:?}");
    };
    let read = entries.map(Result::unwrap).map(|item| (item.publishing_id, item.filter_value, item.entry));
    assert_eq!(Vec::from_iter(read), added.map(|(id, value, entry)| (id, value.map(str::as_bytes), entry)));
    for count in [0, 2, 4, u32::MAX] {
        let bytes = bytes_of(|out| ClientCommand::Publish { publisher_id: 4, count, entries }.encode(out));
        assert_eq!(ClientCommand::decode(only_frame(&bytes)), Err(DecodeError::WrongCount));
    }
}

#[test]
fn the_versions_name_each_command_once() {
    assert!(CommandVersions::all().iter().map(|command| command.key).eq(1..=30));
}

proptest! {
    #[test]
    fn whatever_can_be_read_can_be_written_and_read_again(
        key in 0..32_u16,
        is_response: bool,
        version in 1..3_u16,
        content in prop::collection::vec(prop_oneof![4 => Just(0), 2 => 0..4_u8, 1 => any::<u8>()], 0..24),
    ) {
        let frame = Frame { key: if is_response { key | RESPONSE } else { key }, version, content: &content };
        if let Ok(command) = ClientCommand::decode(frame) {
            let bytes = bytes_of(|out| command.encode(out));
            prop_assert_eq!(ClientCommand::decode(only_frame(&bytes)), Ok(command));
        }
        if let Ok(command) = ServerCommand::decode(frame) {
            let bytes = bytes_of(|out| command.encode(out));
            prop_assert_eq!(ServerCommand::decode(only_frame(&bytes)), Ok(command));
        }
    }
}
