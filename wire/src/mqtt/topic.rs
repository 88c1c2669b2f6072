//! Topic names and topic filters. The decoder has already made sure that each is UTF-8 without a null character.

/// What the filter of a shared subscription begins with.
pub const SHARE_PREFIX: &str = "$share/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("a topic or filter is empty")]
    Empty,
    #[error("a topic name contains '+' or '#'")]
    WildcardInName,
    #[error("'+' and '#' must each be a whole level of a filter")]
    WildcardInLevel,
    #[error("'#' must be the last level of a filter")]
    LevelAfterHash,
    #[error("a shared subscription must have the form $share/GROUP/FILTER, with no '+' or '#' in GROUP")]
    BadShare,
}

#[inline]
pub fn has_wildcard(text: &str) -> bool {
    // Without an early exit, the compiler checks many bytes at a time.
    text.bytes().fold(false, |found, byte| found | (byte == b'+') | (byte == b'#'))
}

/// Checks the topic of a message.
#[inline]
pub fn check_name(name: &str) -> Result<(), TopicError> {
    match name {
        "" => Err(TopicError::Empty),
        _ if has_wildcard(name) => Err(TopicError::WildcardInName),
        _ => Ok(()),
    }
}

/// Checks a filter that has no `$share/GROUP/` in front.
pub fn check_filter(filter: &str) -> Result<(), TopicError> {
    if filter.is_empty() {
        return Err(TopicError::Empty);
    }
    let mut levels = filter.split('/');
    while let Some(level) = levels.next() {
        match level {
            "#" if levels.next().is_some() => return Err(TopicError::LevelAfterHash),
            "#" | "+" => {}
            _ if has_wildcard(level) => return Err(TopicError::WildcardInLevel),
            _ => {}
        }
    }
    Ok(())
}

/// A valid filter of a SUBSCRIBE or an UNSUBSCRIBE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicFilter<'a> {
    /// The name of the group, if the subscription is shared.
    pub group: Option<&'a str>,
    /// What topics are matched against.
    pub filter: &'a str,
}

impl<'a> TopicFilter<'a> {
    /// Checks `text`, and splits off `$share/GROUP/` if it begins with that.
    pub fn parse(text: &'a str) -> Result<Self, TopicError> {
        let (group, filter) = match text.strip_prefix(SHARE_PREFIX).map(|rest| rest.split_once('/')) {
            None => (None, text),
            Some(Some((group, filter))) if check_name(group).is_ok() => (Some(group), filter),
            Some(_) => return Err(TopicError::BadShare),
        };
        check_filter(filter)?;
        Ok(Self { group, filter })
    }
}

/// Whether a valid `filter` matches `topic`. A filter that begins with a wildcard matches no topic that begins with `$`.
pub fn matches(filter: &str, topic: &str) -> bool {
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        }
        if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}
