//! The frames of STOMP: the size of the reads makes no difference, and whatever is read can be written and read again.

#![no_main]

use wire::stomp::{Frame, FrameError, FrameLimits, FrameScanner, padding, put_header};

const LIMITS: FrameLimits = FrameLimits { frame_bytes: 256, head_bytes: 128, headers: 8 };

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [read_bytes, rest @ ..] = bytes else { return };
    let mut rest = rest;
    loop {
        rest = &rest[padding(rest)..];
        let outcome = FrameScanner::default().scan(rest, LIMITS);
        assert_eq!(scan_in_reads(rest, 1 + usize::from(read_bytes % 16)), outcome);
        let Ok(Some(frame)) = outcome else { return };
        check_headers(frame);
        rest = &rest[frame.size()..];
    }
});

fn scan_in_reads(bytes: &[u8], read_bytes: usize) -> Result<Option<Frame<'_>>, FrameError> {
    let (mut scanner, mut known) = (FrameScanner::default(), 0);
    while known < bytes.len() {
        known += scanner.wanted_of(known, &bytes[known..bytes.len().min(known + read_bytes)]);
        if let Some(frame) = scanner.scan(&bytes[..known], LIMITS)? {
            assert_eq!(frame.size(), known);
            return Ok(Some(frame));
        }
    }
    Ok(None)
}

fn check_headers(frame: Frame<'_>) {
    let mut bytes = b"ACK\n".to_vec();
    for (name, value) in frame.headers() {
        put_header(&mut bytes, &name, &value);
    }
    bytes.extend_from_slice(b"\n\0");
    let limits = FrameLimits { frame_bytes: usize::MAX, head_bytes: usize::MAX, ..LIMITS };
    let written = FrameScanner::default().scan(&bytes, limits).unwrap().unwrap();
    assert!(written.headers().eq(frame.headers()));
}
