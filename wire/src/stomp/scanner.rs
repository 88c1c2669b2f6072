//! Finds the end of a frame. The work is linear in the frame's size, in however many pieces the frame arrives.

use memchr::{memchr, memchr2};

use super::escaping::escaped_byte;
use super::frame::{lines, split_header};
use super::{Command, Frame};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameLimits {
    pub frame_bytes: usize,
    /// The limit on the command and the headers together.
    pub head_bytes: usize,
    pub headers: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame may have at most {0} bytes")]
    TooLarge(usize),
    #[error("the headers of a frame may have at most {0} bytes")]
    HeadTooLarge(usize),
    #[error("a frame may have at most {0} headers")]
    TooManyHeaders(usize),
    #[error("a NUL came before the empty line that ends the headers")]
    UnfinishedHead,
    #[error("a header has no colon")]
    NoColon,
    #[error("a header has an undefined escape")]
    UndefinedEscape,
    #[error("a carriage return is not followed by a line feed")]
    LoneCarriageReturn,
    #[error("content-length is not a number of bytes")]
    InvalidContentLength,
    #[error("the body is longer than content-length says")]
    BodyTooLong,
}

/// How many bytes lie before the next frame. Line ends are heart-beats, and some clients send a second NUL.
#[inline]
pub fn padding(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| matches!(byte, b'\n' | b'\r' | 0)).count()
}

#[derive(Clone, Copy, Debug, Default)]
enum Stage {
    #[default]
    Head,
    /// The body ends at the first NUL.
    Body { starts_at: usize },
    /// The body ends where the search has got to.
    SizedBody { starts_at: usize },
}

/// Remembers how far a frame that has not arrived in full has been searched.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrameScanner {
    stage: Stage,
    searched: usize,
}

impl FrameScanner {
    /// Returns the frame at the start of `bytes`, which must not begin with [`padding`]. After `None`, the next call must be
    /// given the same bytes and more. After an error, nothing tells where the next frame starts.
    #[inline]
    pub fn scan<'a>(&mut self, bytes: &'a [u8], limits: FrameLimits) -> Result<Option<Frame<'a>>, FrameError> {
        let allowed = &bytes[..bytes.len().min(limits.frame_bytes)];
        if let Stage::Head = self.stage {
            self.scan_head(allowed, limits)?;
        }
        let body = match self.stage {
            Stage::Head => None,
            Stage::Body { starts_at } => {
                let from = std::mem::replace(&mut self.searched, allowed.len());
                memchr(0, &allowed[from..]).map(|at| starts_at..from + at)
            }
            Stage::SizedBody { starts_at } => match allowed.get(self.searched) {
                Some(0) => Some(starts_at..self.searched),
                Some(_) => return Err(FrameError::BodyTooLong),
                None => None,
            },
        };
        match body {
            Some(body) => {
                *self = Self::default();
                Ok(Some(Frame { head: &bytes[..body.start], body: &bytes[body] }))
            }
            None if allowed.len() == limits.frame_bytes => Err(FrameError::TooLarge(limits.frame_bytes)),
            None => Ok(None),
        }
    }

    /// The size of the unfinished frame, once its `content-length` is known.
    pub fn announced_size(&self) -> Option<usize> {
        matches!(self.stage, Stage::SizedBody { .. }).then(|| self.searched + 1)
    }

    /// How many of the bytes in `next` may belong to the unfinished frame, of which `known` bytes have been scanned. The
    /// count never reaches into the following frame.
    pub fn wanted_of(&self, known: usize, next: &[u8]) -> usize {
        match self.announced_size() {
            Some(size) => next.len().min(size - known),
            None => memchr(0, next).map_or(next.len(), |at| at + 1),
        }
    }

    #[inline]
    fn scan_head(&mut self, bytes: &[u8], limits: FrameLimits) -> Result<(), FrameError> {
        let allowed = &bytes[..bytes.len().min(limits.head_bytes)];
        while let Some(at) = memchr2(b'\n', 0, &allowed[self.searched..]) {
            self.searched += at + 1;
            match &allowed[..self.searched] {
                [.., 0] => return Err(FrameError::UnfinishedHead),
                head @ ([.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n']) => return self.begin_body(head, limits),
                _ => {}
            }
        }
        self.searched = allowed.len();
        if allowed.len() == limits.head_bytes { Err(FrameError::HeadTooLarge(limits.head_bytes)) } else { Ok(()) }
    }

    fn begin_body(&mut self, head: &[u8], limits: FrameLimits) -> Result<(), FrameError> {
        let starts_at = head.len();
        self.stage = Stage::Body { starts_at };
        if let Some(length) = check_head(head, limits)? {
            self.stage = Stage::SizedBody { starts_at };
            self.searched = starts_at.saturating_add(length);
            if self.searched >= limits.frame_bytes {
                return Err(FrameError::TooLarge(limits.frame_bytes));
            }
        }
        Ok(())
    }
}

/// Returns the length that the head gives the body, if any.
fn check_head(head: &[u8], limits: FrameLimits) -> Result<Option<usize>, FrameError> {
    let mut lines = lines(head);
    let command = lines.next().and_then(Command::from_name);
    check_special_bytes(head, command)?;
    let mut length = None;
    for (index, line) in lines.enumerate() {
        let (name, value) = split_header(line).ok_or(FrameError::NoColon)?;
        if index == limits.headers {
            return Err(FrameError::TooManyHeaders(limits.headers));
        }
        if name == b"content-length" {
            length = length.or(Some(value));
        }
    }
    let parse = |text: &[u8]| str::from_utf8(text.trim_ascii()).ok()?.parse().ok();
    let length = length.filter(|_| command.is_some_and(Command::may_have_body));
    length.map(|text| parse(text).ok_or(FrameError::InvalidContentLength)).transpose()
}

fn check_special_bytes(mut head: &[u8], command: Option<Command>) -> Result<(), FrameError> {
    while let Some(at) = memchr2(b'\\', b'\r', head) {
        head = match &head[at..] {
            [b'\r', b'\n', rest @ ..] => rest,
            [b'\\', code, rest @ ..] if escaped_byte(*code).is_some() => rest,
            [b'\\', rest @ ..] if command.is_some_and(|command| !command.escapes_headers()) => rest,
            [b'\\', ..] => return Err(FrameError::UndefinedEscape),
            _ => return Err(FrameError::LoneCarriageReturn),
        };
    }
    Ok(())
}
