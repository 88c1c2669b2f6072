//! The escapes for colons, line ends and backslashes in the names and values of headers.

use std::borrow::Cow;

/// The byte that a backslash and `code` stand for.
pub(super) fn escaped_byte(code: u8) -> Option<u8> {
    match code {
        b'c' => Some(b':'),
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b'\\' => Some(b'\\'),
        _ => None,
    }
}

/// Text with an undefined escape is returned as it is. Only the headers of CONNECT and CONNECTED can have one.
#[inline]
pub fn unescape(text: &[u8]) -> Cow<'_, [u8]> {
    if text.contains(&b'\\') { resolve_escapes(text).map_or(text.into(), Cow::Owned) } else { text.into() }
}

fn resolve_escapes(text: &[u8]) -> Option<Vec<u8>> {
    let (mut plain, mut bytes) = (Vec::with_capacity(text.len()), text.iter().copied());
    while let Some(byte) = bytes.next() {
        plain.push(if byte == b'\\' { escaped_byte(bytes.next()?)? } else { byte });
    }
    Some(plain)
}

#[inline]
pub fn put_escaped(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(at) = text.iter().position(|byte| matches!(byte, b':' | b'\n' | b'\r' | b'\\')) {
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(match text[at] {
            b':' => br"\c",
            b'\n' => br"\n",
            b'\r' => br"\r",
            _ => br"\\",
        });
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}
