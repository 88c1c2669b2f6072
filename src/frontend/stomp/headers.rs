//! The headers of a client's frame, without escapes and repetitions.

use std::borrow::Cow;
use std::str::FromStr;

use foldhash::HashSet;
use smallvec::SmallVec;
use wire::stomp::{Frame, Version};

use super::error::{Result, StompError};
use crate::limits;

/// Up to this many headers, comparing each with the others is faster than hashing them.
const FEW_HEADERS: usize = 12;

type Header<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>);

#[derive(Debug, Default)]
pub struct RequestHeaders<'a>(SmallVec<[Header<'a>; FEW_HEADERS]>);

impl<'a> RequestHeaders<'a> {
    /// Of repeated headers the first counts. In 1.0, spaces may follow the colon.
    #[inline]
    pub fn of(frame: Frame<'a>, version: Version) -> Self {
        let (mut kept, mut later_names) = (SmallVec::<[Header<'a>; FEW_HEADERS]>::new(), None::<HashSet<_>>);
        for (name, value) in frame.headers() {
            let is_repeated = kept.iter().take(FEW_HEADERS).any(|(earlier, _)| *earlier == name)
                || kept.len() >= FEW_HEADERS && !later_names.get_or_insert_default().insert(name.clone());
            if !is_repeated {
                kept.push((name, if version == Version::V1_0 { without_leading_spaces(value) } else { value }));
            }
        }
        Self(kept)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().find_map(|(found, value)| (found == name.as_bytes()).then_some(value))
    }

    /// A value that names something, such as a queue or a subscription.
    pub fn name(&self, header: &str) -> Result<Option<&str>> {
        let invalid = || StompError::invalid_header(header, &format!("UTF-8 of at most {} bytes", limits::NAME_BYTES));
        let check = |value| str::from_utf8(value).ok().filter(|name| name.len() <= limits::NAME_BYTES);
        self.get(header).map(|value| check(value).ok_or_else(invalid)).transpose()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).and_then(parse_flag)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.get(name).map(|value| parse_number(name, value)).transpose()
    }
}

fn without_leading_spaces(value: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    let count = value.iter().take_while(|byte| **byte == b' ').count();
    match value {
        Cow::Borrowed(value) => value[count..].into(),
        Cow::Owned(value) => value[count..].to_vec().into(),
    }
}

/// Clients in Python capitalise the two words. As in RabbitMQ, any other value leaves the default in force.
pub fn parse_flag(value: &[u8]) -> Option<bool> {
    match value {
        b"true" | b"True" => Some(true),
        b"false" | b"False" => Some(false),
        _ => None,
    }
}

pub fn parse_number<T: FromStr>(header: &str, value: &[u8]) -> Result<T> {
    let number = str::from_utf8(value.trim_ascii()).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| StompError::invalid_header(header, "a whole number within its range"))
}
