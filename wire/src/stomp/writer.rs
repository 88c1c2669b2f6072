//! Appends frames, and their parts, to a buffer.

use super::{Command, put_escaped};

/// What follows a body. The line end is optional, and RabbitMQ sends it.
pub const FRAME_END: &[u8] = b"\0\n";
pub const HEART_BEAT: &[u8] = b"\n";

/// A body that is not empty gets a `content-length`. The headers of CONNECT and CONNECTED are written as they are.
pub fn put_frame(out: &mut Vec<u8>, command: Command, headers: &[(&str, &[u8])], body: &[u8]) {
    out.extend_from_slice(command.name().as_bytes());
    out.push(b'\n');
    for (name, value) in headers {
        if command.escapes_headers() {
            put_header(out, name.as_bytes(), value);
        } else {
            out.extend([name.as_bytes(), b":", value, b"\n"].into_iter().flatten());
        }
    }
    if !body.is_empty() {
        put_number_header(out, b"content-length", body.len());
    }
    out.push(b'\n');
    out.extend_from_slice(body);
    out.extend_from_slice(FRAME_END);
}

/// The protocol has no escape for NUL, so neither the name nor the value may have one.
#[inline]
pub fn put_header(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    put_escaped(out, name);
    out.push(b':');
    put_escaped(out, value);
    out.push(b'\n');
}

#[inline]
pub fn put_number_header(out: &mut Vec<u8>, name: &[u8], number: impl itoa::Integer) {
    put_header(out, name, itoa::Buffer::new().format(number).as_bytes());
}

#[inline]
pub fn put_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}
