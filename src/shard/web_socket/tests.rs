use proptest::prelude::*;
use tungstenite::protocol::frame::coding::{Control, OpCode};
use tungstenite::protocol::frame::{Frame, FrameHeader, FrameSocket};

use super::*;
use crate::frontend::{SocketOutput, WebSocketPayload};
use crate::limits;

const FRAMING: WebSocketFraming =
    WebSocketFraming { sends: WebSocketPayload::Text, accepts_text: true, max_message_bytes: 1 << 40 };
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const FINAL: u8 = 0x80;

/// A masked frame. `first` is its first byte.
fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let header = FrameHeader { mask: Some([1, 20, 130, 255]), ..FrameHeader::default() };
    Frame::from_payload(header, payload.to_vec().into()).format(&mut bytes).unwrap();
    bytes[0] = first;
    bytes
}

fn announcing(length: u64) -> Vec<u8> {
    [&[FINAL | BINARY, 0xFF][..], &length.to_be_bytes(), &[0; 4]].concat()
}

fn open(framing: WebSocketFraming, early_input: &[u8]) -> (WebSocketSession, SocketOutput) {
    let mut output = SocketOutput::default();
    let accepted = AcceptedWebSocket { framing, early_input: early_input.into(), permit: None };
    (WebSocketSession::new(accepted, &mut output), output)
}

/// Takes all frames out of the output.
fn sent(output: &mut SocketOutput) -> Vec<(OpCode, Vec<u8>)> {
    let bytes = Vec::from_iter(output.slices().iter().flat_map(|slice| slice.to_vec()));
    output.advance(bytes.len());
    let mut frames = FrameSocket::new(&bytes[..]);
    std::iter::from_fn(|| frames.read(None).unwrap()).map(|it| (it.header().opcode, it.payload().to_vec())).collect()
}

fn close_code_after(framing: WebSocketFraming, input: &[u8]) -> u16 {
    let (mut session, mut output) = open(framing, &[]);
    session.decode(input);
    assert!(session.has_ended(), "{input:?}");
    for _ in 0..2 {
        session.finish(([127, 0, 0, 1], 1).into(), &mut output);
    }
    let [(OpCode::Control(Control::Close), payload)] = &sent(&mut output)[..] else { panic!("no single close frame") };
    u16::from_be_bytes([payload[0], payload[1]])
}

#[test]
fn frames_read_the_same_wherever_the_input_is_split() {
    let (text, long) = ("až🐇".as_bytes(), [7; 130]);
    let input = [
        frame(TEXT, &text[..2]),
        frame(FINAL | PING, b"there?"),
        frame(0, &text[2..5]),
        frame(0, b""),
        frame(FINAL, &text[5..]),
        frame(FINAL | BINARY, &long),
    ]
    .concat();
    for (early, size) in (0..input.len()).flat_map(|early| [(early, 1), (early, input.len())]) {
        let (mut session, mut output) = open(FRAMING, &input[..early]);
        let data = Vec::from_iter(input[early..].chunks(size).flat_map(|piece| session.decode(piece)));
        assert_eq!(data, [text, &long].concat());
        assert!(session.answer_pings(&mut output) && !session.has_ended());
        assert_eq!(sent(&mut output), [(OpCode::Control(Control::Pong), b"there?".to_vec())]);
    }
}

#[test]
fn each_end_has_its_close_code() {
    for (input, code) in [
        (frame(FINAL | CLOSE, b""), 1000),
        (frame(FINAL | CLOSE, b"\x0f\xa0done"), 4000),
        (frame(FINAL | CLOSE, b"\x03"), 1002),
        (frame(FINAL | CLOSE, &1005u16.to_be_bytes()), 1002),
        (frame(FINAL | CLOSE, b"\x03\xe8\xff"), 1007),
        (vec![FINAL | BINARY, 0], 1002),
        (frame(FINAL | 0x40 | BINARY, b"compressed"), 1002),
        (frame(FINAL | 3, b""), 1002),
        (frame(FINAL, b"no start"), 1002),
        ([frame(BINARY, b"a"), frame(BINARY, b"b")].concat(), 1002),
        (frame(PING, b""), 1002),
        (frame(FINAL | PING, &[0; 126]), 1002),
        (announcing(u64::MAX), 1002),
        (frame(TEXT, b"\xff"), 1007),
        (frame(FINAL | TEXT, b"\xc5"), 1007),
        ([frame(TEXT, b"\xf0\x9f"), frame(0, b"\x90a")].concat(), 1007),
        ([frame(BINARY, b"a"), frame(0, b"b"), [&[0], &announcing((1 << 40) - 1)[1..]].concat()].concat(), 1009),
    ] {
        assert_eq!(close_code_after(FRAMING, &input), code, "{input:?}");
    }
    assert_eq!(close_code_after(WebSocketFraming { accepts_text: false, ..FRAMING }, &frame(FINAL | TEXT, b"a")), 1003);
}

#[test]
fn a_huge_frame_is_passed_on_as_it_arrives() {
    let (mut session, _) = open(FRAMING, &announcing(1 << 40));
    assert_eq!(session.decode(b"start"), &b"start"[..]);
    assert!(!session.has_ended());
}

#[test]
fn a_client_that_pings_and_does_not_read_is_owed_only_its_latest_pongs() {
    let (mut session, mut output) = open(FRAMING, &[]);
    for number in 0..=255 {
        session.decode(&frame(FINAL | PING, &[number]));
        session.answer_pings(&mut output);
    }
    assert_eq!(sent(&mut output).len(), 1);
    assert!(session.answer_pings(&mut output));
    let pongs = sent(&mut output);
    assert_eq!((pongs.len(), &pongs.last().unwrap().1[..]), (limits::WAITING_PINGS, &[255][..]));
}

proptest! {
    #[test]
    fn any_input_is_decoded_alike_in_one_read_and_byte_by_byte(
        frames in prop::collection::vec((prop::sample::select(&[0u8, 1, 2, 9, 0x80, 0x81, 0x82, 0x88, 0x89, 0x8A][..]),
            prop::collection::vec(any::<u8>(), 0..4)), 0..6),
        rest in prop::collection::vec(any::<u8>(), 0..20),
    ) {
        let input = Vec::from_iter(frames.iter().flat_map(|(first, payload)| frame(*first, payload)).chain(rest));
        let [whole, split] = [input.len() + 1, 1].map(|size| {
            let (mut session, _) = open(FRAMING, &[]);
            let pieces = input.chunks(size).map_while(|piece| (!session.has_ended()).then(|| session.decode(piece)));
            let data = Vec::from_iter(pieces.flatten());
            (!session.has_ended()).then_some(data)
        });
        prop_assert_eq!(whole, split);
    }
}
