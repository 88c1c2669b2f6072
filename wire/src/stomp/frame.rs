//! A whole frame, which is read in place.

use std::borrow::Cow;

use memchr::memchr;

use super::unescape;

macro_rules! commands {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Command {
            $($variant,)*
        }

        impl Command {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            #[inline]
            pub fn from_name(name: &[u8]) -> Option<Self> {
                Self::ALL.iter().copied().find(|command| command.name().as_bytes() == name)
            }
        }
    };
}

commands! {
    Send "SEND",
    Message "MESSAGE",
    Ack "ACK",
    Nack "NACK",
    Receipt "RECEIPT",
    Subscribe "SUBSCRIBE",
    Unsubscribe "UNSUBSCRIBE",
    Begin "BEGIN",
    Commit "COMMIT",
    Abort "ABORT",
    Connect "CONNECT",
    Stomp "STOMP",
    Connected "CONNECTED",
    Disconnect "DISCONNECT",
    Error "ERROR",
}

impl Command {
    /// Whether `content-length` says where the frame ends. Some clients copy the headers of a MESSAGE into their ACK.
    pub fn may_have_body(self) -> bool {
        matches!(self, Self::Send | Self::Message | Self::Error)
    }

    /// The specification exempts two frames from escaping, so that a client of 1.0 can read them.
    pub fn escapes_headers(self) -> bool {
        !matches!(self, Self::Connect | Self::Connected)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The command, the headers, and the empty line after them.
    pub head: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The bytes from the command to the closing NUL, inclusive.
    #[inline]
    pub fn size(&self) -> usize {
        self.head.len() + self.body.len() + 1
    }

    #[inline]
    pub fn command_name(&self) -> &'a [u8] {
        lines(self.head).next().unwrap_or_default()
    }

    /// `None` if the protocol has no such command.
    #[inline]
    pub fn command(&self) -> Option<Command> {
        Command::from_name(self.command_name())
    }

    /// The names and values in their order, with any repetitions.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'a, [u8]>, Cow<'a, [u8]>)> + use<'a> {
        lines(self.head).skip(1).filter_map(split_header).map(|(name, value)| (unescape(name), unescape(value)))
    }

    /// The value of the first header of this name.
    #[inline]
    pub fn header(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        self.headers().find_map(|(found, value)| (*found == *name.as_bytes()).then_some(value))
    }
}

/// The lines up to the first empty one, without their ends.
#[inline]
pub(super) fn lines(mut head: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (line, rest) = head.split_at(memchr(b'\n', head)?);
        head = &rest[1..];
        Some(line.strip_suffix(b"\r").unwrap_or(line)).filter(|line| !line.is_empty())
    })
}

/// A value may have further colons.
#[inline]
pub(super) fn split_header(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, rest) = line.split_at(line.iter().position(|byte| *byte == b':')?);
    Some((name, &rest[1..]))
}
