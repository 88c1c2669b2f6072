//! The client against scripted input, which is split at every byte.

use std::io::{self, Read, Write};
use std::time::Duration;

use super::*;
use crate::DecodeError;
use crate::amqp091::Method::{self, *};
use crate::amqp091::{FRAME_MIN_BYTES, FrameKind, Properties, frame};
use crate::value::{TableBuf, Value};

const DELIVER: Method<'_> =
    BasicDeliver { consumer_tag: b"c", delivery_tag: 1, redelivered: false, exchange: b"", routing_key: b"q" };
const RETURN: Method<'_> = BasicReturn { reply_code: 312, reply_text: b"NO_ROUTE", exchange: b"", routing_key: b"q" };
const ACK: Method<'_> = BasicAck { delivery_tag: 7, multiple: true };
const NO_PROPERTIES: &[u8] = &[0, 0];

/// A stream that gives its input in two parts, and records what is written to it.
struct SplitStream<'a> {
    input: io::Chain<&'a [u8], &'a [u8]>,
    written: Vec<u8>,
}

impl Read for SplitStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer)
    }
}

impl Write for SplitStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.written.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn client(input: &[u8], split: usize) -> BlockingClient<SplitStream<'_>> {
    let stream = SplitStream { input: input[..split].chain(&input[split..]), written: Vec::new() };
    BlockingClient::new(stream, 1 << 20)
}

fn method(channel: u16, method: Method<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::put_method(&mut bytes, channel, &method);
    bytes
}

fn header(channel: u16, body_size: usize, properties: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::put_header(&mut bytes, channel, body_size, properties);
    bytes
}

fn body(channel: u16, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::put_body(&mut bytes, channel, body, FRAME_MIN_BYTES);
    bytes
}

fn heartbeat() -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::put_heartbeat(&mut bytes);
    bytes
}

fn read_replies<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Reply>, ProtocolError> {
    let mut reader = ReplyReader::new(FRAME_MIN_BYTES);
    let mut replies = Vec::new();
    for part in parts {
        reader.feed(part);
        while let Some(reply) = reader.next_reply()? {
            replies.push(reply);
        }
    }
    Ok(replies)
}

/// The broker's side of a handshake in which it proposes these limits, and a heartbeat of 60 seconds.
fn broker_handshake(channel_max: u16, frame_max: u32) -> Vec<u8> {
    let properties = TableBuf::default().with("product", Value::text("mock"));
    let properties = properties.as_table();
    let start = ConnectionStart { major: 0, minor: 9, properties, mechanisms: b"PLAIN", locales: b"en_US" };
    let tune = ConnectionTune { channel_max, frame_max, heartbeat: 60 };
    [method(0, start), method(0, tune), method(0, ConnectionOpenOk {})].concat()
}

#[test]
fn replies_are_the_same_wherever_the_input_is_split() {
    let properties = Properties { message_id: Some(b"id"), ..Properties::default() };
    let input = [
        method(1, DELIVER),
        header(1, 11, &properties.to_bytes()),
        body(1, b"hello "),
        heartbeat(),
        body(1, b"world"),
        method(2, RETURN),
        header(2, 0, NO_PROPERTIES),
        heartbeat(),
        method(2, ACK),
    ]
    .concat();
    let whole = read_replies([&input[..]]).unwrap();
    let summary = whole.iter().map(|reply| (reply.channel, reply.method(), reply.properties(), &reply.body[..]));
    let none = Properties::default();
    let expected: [(_, _, _, &[u8]); 3] =
        [(1, DELIVER, properties, b"hello world"), (2, RETURN, none, b""), (2, ACK, none, b"")];
    assert_eq!(Vec::from_iter(summary), expected);

    assert_eq!(read_replies(input.chunks(1)).unwrap(), whole);
    for split in 0..=input.len() {
        assert_eq!(read_replies([&input[..split], &input[split..]]).unwrap(), whole);
        let mut client = client(&input, split);
        for reply in &whole {
            assert_eq!(&client.receive().unwrap(), reply);
        }
        assert!(
            matches!(client.receive(), Err(ClientError::Io(error)) if error.kind() == io::ErrorKind::UnexpectedEof)
        );
    }
}

#[test]
fn input_that_breaks_the_protocol_is_refused_wherever_it_is_split() {
    use ProtocolError::{BodyTooLong, Malformed, UnexpectedFrame};
    let start = [method(1, DELIVER), header(1, 2, NO_PROPERTIES)].concat();
    let too_large = DecodeError::FrameTooLarge { size: (1 << 16) + 8, max: FRAME_MIN_BYTES };
    let cases = [
        (header(1, 0, NO_PROPERTIES), UnexpectedFrame(FrameKind::Header)),
        ([method(1, DELIVER), body(1, b"ab")].concat(), UnexpectedFrame(FrameKind::Body)),
        ([method(1, DELIVER), header(2, 0, NO_PROPERTIES)].concat(), UnexpectedFrame(FrameKind::Header)),
        ([method(1, DELIVER), header(1, 0, &[0, 1])].concat(), Malformed(DecodeError::UnknownProperty)),
        ([start.clone(), body(2, b"ab")].concat(), UnexpectedFrame(FrameKind::Body)),
        ([start.clone(), body(1, b"abc")].concat(), BodyTooLong),
        ([start.clone(), method(1, ACK)].concat(), UnexpectedFrame(FrameKind::Method)),
        ([start, method(0, ConnectionUnblocked {})].concat(), UnexpectedFrame(FrameKind::Method)),
        (vec![1, 0, 1, 0, 0, 0, 1, 0, frame::END], Malformed(DecodeError::Truncated)),
        (vec![3, 0, 1, 0, 1, 0, 0], Malformed(too_large)),
    ];
    for (input, error) in cases {
        for split in 0..=input.len() {
            assert_eq!(read_replies([&input[..split], &input[split..]]), Err(error));
        }
    }
}

#[test]
fn the_decoder_gives_each_body_frame_its_offset_and_lets_connection_methods_through() {
    let unblocked = method(0, ConnectionUnblocked {});
    let mut decoder = Decoder::new(FRAME_MIN_BYTES);
    decoder
        .input
        .feed(&[method(1, DELIVER), header(1, 3, NO_PROPERTIES), body(1, b"ab"), unblocked, body(1, b"c")].concat());
    assert!(matches!(decoder.next_event(), Ok(Some(Event::Method { channel: 1, .. }))));
    let content = |content| Ok(Some(Event::Content(content)));
    assert_eq!(decoder.next_event(), content(Content::Header { body_size: 3, properties: NO_PROPERTIES }));
    assert_eq!(decoder.next_event(), content(Content::Body { offset: 0, bytes: b"ab", is_last: false }));
    assert!(matches!(decoder.next_event(), Ok(Some(Event::Method { channel: 0, .. }))));
    assert_eq!(decoder.next_event(), content(Content::Body { offset: 2, bytes: b"c", is_last: true }));
    assert_eq!(decoder.next_event(), Ok(None));
}

#[test]
fn a_publish_with_frames_larger_than_the_first_buffer_is_read_back_whole() {
    let sent = Vec::from_iter((0..100_000).map(|number| number as u8));
    let mut input = Vec::new();
    ChannelWriter::new(&mut input, 3, 40_000).publish("exchange", "key", &Properties::default(), &sent);
    let reply = client(&input, 0).receive().unwrap();
    assert!(matches!(reply.method(), BasicPublish { exchange: b"exchange", routing_key: b"key", .. }));
    assert!(reply.channel == 3 && reply.body == sent);
}

#[test]
fn the_handshake_is_the_same_wherever_the_input_is_split_and_keeps_what_follows_it() {
    let input = [broker_handshake(2047, 8192), method(1, ACK)].concat();
    let mut expected = Vec::new();
    Login { frame_max: 8192, ..Login::GUEST }.write_all(&mut expected);
    for split in 0..=input.len() {
        let mut client = client(&input, split);
        let negotiated = client.log_in(Login::GUEST).unwrap();
        assert_eq!(negotiated.server_properties.as_table().get("product"), Some(Value::text("mock")));
        let (mut stream, decoder) = client.into_parts();
        assert_eq!(stream.written, expected);
        let mut rest = decoder.input.unparsed().to_vec();
        stream.read_to_end(&mut rest).unwrap();
        assert_eq!(rest, method(1, ACK));
    }
}

#[test]
fn the_lower_of_each_limit_is_chosen() {
    let login = Login { channel_max: 10, frame_max: 8192, heartbeat_s: None, ..Login::GUEST };
    let negotiate = |channels, frame| client(&broker_handshake(channels, frame), 0).log_in(login).unwrap().tuning;
    assert_eq!(negotiate(0, 0), Tuning { channel_max: 10, frame_max: 8192, heartbeat_s: 60 });
    assert_eq!(negotiate(99, 99_999), Tuning { channel_max: 10, frame_max: 8192, heartbeat_s: 60 });
    assert_eq!(negotiate(5, 1), Tuning { channel_max: 5, frame_max: FRAME_MIN_BYTES, heartbeat_s: 60 });
}

#[test]
fn a_failed_handshake_says_why() {
    let error = |input: Vec<u8>| client(&input, 0).log_in(Login::GUEST).unwrap_err().to_string();
    let close = ConnectionClose { reply_code: 403, reply_text: b"ACCESS_REFUSED", class_id: 0, method_id: 0 };
    assert_eq!(error(method(0, close)), "the broker closed the connection: 403 ACCESS_REFUSED");
    assert_eq!(error(method(0, ConnectionOpenOk {})), "the broker sent an unexpected ConnectionOpenOk");
}

#[test]
fn heartbeats_do_not_keep_a_call_waiting() {
    let input = heartbeat().repeat(100_000);
    let mut client = client(&input, 0);
    client.set_reply_timeout(Duration::ZERO);
    assert!(matches!(client.call(1, &ChannelOpen {}), Err(ClientError::NoReply("ChannelOpen"))));
}

#[test]
fn a_delivery_is_decoded_in_one_step_once_it_is_whole() {
    let input = [method(1, DELIVER), header(1, 5, NO_PROPERTIES), body(1, b"hello")].concat();
    let expected = Delivery {
        channel: 1,
        consumer_tag: b"c",
        delivery_tag: 1,
        redelivered: false,
        properties: NO_PROPERTIES,
        body: b"hello",
    };
    for split in 0..input.len() {
        let mut decoder = Decoder::new(FRAME_MIN_BYTES);
        decoder.input.feed(&input[..split]);
        assert_eq!(decoder.next_delivery(), None);
        decoder.input.feed(&input[split..]);
        assert_eq!(decoder.next_delivery(), Some(expected));
        assert!(decoder.input.unparsed().is_empty());
    }
}

#[test]
fn all_but_a_plain_delivery_is_left_for_decoding_frame_by_frame() {
    for frames in [
        [method(1, RETURN), header(1, 5, NO_PROPERTIES), body(1, b"hello")],
        [method(1, DELIVER), header(1, 9, NO_PROPERTIES), body(1, b"hello")],
        [method(1, DELIVER), header(1, 4, NO_PROPERTIES), body(1, b"hello")],
        [method(1, DELIVER), header(1, 5, NO_PROPERTIES), body(2, b"hello")],
        [method(1, DELIVER), header(1, 0, NO_PROPERTIES), method(1, ACK)],
    ] {
        let mut decoder = Decoder::new(FRAME_MIN_BYTES);
        decoder.input.feed(&frames.concat());
        assert_eq!(decoder.next_delivery(), None);
        assert_eq!(decoder.input.unparsed(), frames.concat());
    }
}
