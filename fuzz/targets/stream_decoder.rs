//! The commands and chunks of the stream protocol: whatever decodes must encode to something that decodes the same.

#![no_main]

use wire::codec::Reader;
use wire::stream::{ChunkHeader, ClientCommand, Entry, Frame, RESPONSE, ServerCommand};

const FRAME_MAX: u32 = 4096;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut rest = bytes;
    while let Ok(Some(frame)) = Frame::parse(rest, FRAME_MAX) {
        let whole = rest.split_off(..frame.size()).unwrap();
        assert_eq!(Frame::parse(&whole[..whole.len() - 1], FRAME_MAX), Ok(None));
        commands(frame);
    }
    // Here one byte chooses among the known keys and versions, and no size has to be right.
    if let [choice, content @ ..] = bytes {
        let key = u16::from(choice & 31) | if choice & 32 == 0 { 0 } else { RESPONSE };
        commands(Frame { key, version: 1 + u16::from(choice >> 7), content });
    }
    let mut reader = Reader::new(bytes);
    _ = ChunkHeader::read(&mut reader);
    entries(reader.rest());
});

fn whole_frame(bytes: &[u8]) -> Frame<'_> {
    let frame = Frame::parse(bytes, u32::MAX).unwrap().unwrap();
    assert_eq!(frame.size(), bytes.len());
    frame
}

fn commands(frame: Frame<'_>) {
    if let Ok(command) = ClientCommand::decode(frame) {
        let mut bytes = Vec::new();
        command.encode(&mut bytes);
        assert_eq!(ClientCommand::decode(whole_frame(&bytes)), Ok(command));
    }
    if let Ok(command) = ServerCommand::decode(frame) {
        let mut bytes = Vec::new();
        command.encode(&mut bytes);
        assert_eq!(ServerCommand::decode(whole_frame(&bytes)), Ok(command));
    }
}

fn entries(data: &[u8]) {
    let mut reader = Reader::new(data);
    while let Ok(entry) = Entry::read(&mut reader) {
        let mut bytes = Vec::new();
        entry.put(&mut bytes);
        assert_eq!(Entry::read(&mut Reader::new(&bytes)), Ok(entry));
    }
}
