use proptest::prelude::*;

use super::*;

const LIMITS: FrameLimits = FrameLimits { frame_bytes: 400, head_bytes: 300, headers: 6 };

type ReadFrame = (Option<Command>, Vec<(Vec<u8>, Vec<u8>)>, Vec<u8>);

/// Reads pieces as a connection does, which buffers no byte of the next frame.
fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ReadFrame>, FrameError> {
    let (mut scanner, mut buffer, mut frames) = (FrameScanner::default(), Vec::new(), Vec::new());
    for mut piece in pieces {
        while let rest @ [_, ..] = &piece[if buffer.is_empty() { padding(piece) } else { 0 }..] {
            let wanted;
            (wanted, piece) = rest.split_at(scanner.wanted_of(buffer.len(), rest));
            buffer.extend_from_slice(wanted);
            if let Some(frame) = scanner.scan(&buffer, LIMITS)? {
                assert_eq!(frame.size(), buffer.len());
                let headers = frame.headers().map(|(name, value)| (name.to_vec(), value.to_vec())).collect();
                frames.push((frame.command(), headers, frame.body.to_vec()));
                buffer.clear();
            }
        }
    }
    Ok(frames)
}

/// Also checks that it makes no difference where the input is split.
fn read_split_anywhere(input: &[u8]) -> Result<Vec<ReadFrame>, FrameError> {
    let whole = read([input]);
    for at in 0..input.len() {
        assert_eq!(read([&input[..at], &input[at..]]), whole, "split at {at}");
    }
    assert_eq!(read(input.chunks(1)), whole);
    whole
}

fn frame(command: Command, headers: &[(&str, &str)], body: &[u8]) -> ReadFrame {
    (Some(command), headers.iter().map(|&(name, value)| (name.into(), value.into())).collect(), body.into())
}

#[test]
fn frames_are_found_wherever_the_input_is_split() {
    let input = b"\r\n\nSEND\nk:a:b\n\n\nbody\n\n\0\0\nSEND\r\ncontent-length: 3\r\ncontent-length:9\r\n\r\na\0b\0\
        DISCONNECT\n\n\0SEND\na\\cb:\\n\\r\\\\n\n\n\0";
    let expected = vec![
        frame(Command::Send, &[("k", "a:b")], b"\nbody\n\n"),
        frame(Command::Send, &[("content-length", " 3"), ("content-length", "9")], b"a\0b"),
        frame(Command::Disconnect, &[], b""),
        frame(Command::Send, &[("a:b", "\n\r\\n")], b""),
    ];
    assert_eq!(read_split_anywhere(input), Ok(expected));
}

#[test]
fn a_content_length_counts_only_where_a_body_may_be() {
    let expected = frame(Command::Ack, &[("content-length", "50")], b"");
    assert_eq!(read_split_anywhere(b"ACK\ncontent-length:50\n\n\0"), Ok(vec![expected]));
}

#[test]
fn a_backslash_in_connect_needs_no_escape() {
    let expected = frame(Command::Connect, &[("login", r"domain\user"), ("passcode", r"a\b")], b"");
    assert_eq!(read_split_anywhere(b"CONNECT\nlogin:domain\\user\npasscode:a\\\\b\n\n\0"), Ok(vec![expected]));
}

#[test]
fn each_fault_is_found_wherever_the_input_is_split() {
    let cases: [(&[u8], _); 9] = [
        (b"SEND\nword\n\n\0", FrameError::NoColon),
        (b"SEND\nk:a\\tb\n\n\0", FrameError::UndefinedEscape),
        (b"SEND\nk:a\\\n\n\0", FrameError::UndefinedEscape),
        (b"SEND\nk:a\rb\n\n\0", FrameError::LoneCarriageReturn),
        (b"SEND\nk:v\n\0", FrameError::UnfinishedHead),
        (b"SEND\ncontent-length:-1\n\n\0", FrameError::InvalidContentLength),
        (b"SEND\ncontent-length:1\n\nab\0", FrameError::BodyTooLong),
        (b"SEND\ncontent-length:18446744073709551615\n\n", FrameError::TooLarge(400)),
        (b"SEND\na:\nb:\nc:\nd:\ne:\nf:\ng:\n\n\0", FrameError::TooManyHeaders(6)),
    ];
    for (input, error) in cases {
        assert_eq!(read_split_anywhere(input), Err(error), "{}", input.escape_ascii());
    }
}

#[test]
fn a_frame_may_reach_its_limits_but_not_exceed_them() {
    let count = |input: String| read_split_anywhere(input.as_bytes()).map(|frames| frames.len());
    let with_body = |size| format!("SEND\n\n{}\0", "x".repeat(size));
    let with_length = |size| format!("SEND\ncontent-length:{size}\n\n{}\0", "x".repeat(size));
    let with_header = |size| format!("SEND\nk:{}\n\n\0", "x".repeat(size));
    assert_eq!([count(with_body(393)), count(with_body(394))], [Ok(1), Err(FrameError::TooLarge(400))]);
    assert_eq!([count(with_length(374)), count(with_length(375))], [Ok(1), Err(FrameError::TooLarge(400))]);
    assert_eq!([count(with_header(291)), count(with_header(292))], [Ok(1), Err(FrameError::HeadTooLarge(300))]);
}

#[test]
fn bytes_that_have_been_searched_are_not_searched_again() {
    let mut scanner = FrameScanner::default();
    assert_eq!(scanner.scan(b"SEND\n\nab", LIMITS), Ok(None));
    // A scanner that started over would end the body at the NUL that has replaced `a`.
    assert_eq!(scanner.scan(b"SEND\n\n\0bc\0", LIMITS).unwrap().unwrap().body, b"\0bc");
}

#[test]
fn the_highest_common_version_is_agreed() {
    let agreed = ["1.0", "1.2,1.0", "1.1, 9.9", "9.9", ""].map(|offer| Version::highest_in(offer.as_bytes()));
    assert_eq!(agreed, [Some(Version::V1_0), Some(Version::V1_2), Some(Version::V1_1), None, None]);
}

proptest! {
    #[test]
    fn what_is_written_is_read_back(name in "[a:\\\\\r\n ]{0,8}", value in "[cnr:\\\\\r\n ž]{0,20}", body: Vec<u8>) {
        let mut bytes = Vec::new();
        put_frame(&mut bytes, Command::Message, &[(&name, value.as_bytes())], &body);
        let frame = FrameScanner::default().scan(&bytes, LIMITS).unwrap().unwrap();
        prop_assert_eq!((frame.header(&name), frame.body), (Some(value.as_bytes().into()), &body[..]));
    }
}
