//! The retained messages of one vhost.
//!
//! They are sorted level by level, so the topics below a level lie together. A search for a filter therefore skips from
//! one candidate to the next, and never reads the topics that a level of the filter rules out.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;

use crate::id::{Millis, NEVER, Name};
use crate::limits;
use crate::message::Message;
use crate::message::mqtt::Envelope;

/// Stands for `/` in a sort key. No topic has this byte, and every other byte sorts after it.
const SEPARATOR: u8 = 0;
/// About what a retained message takes beside its bytes, in the copies of the catalog and in the journal's index.
const OVERHEAD_BYTES: usize = 320;

/// A message of MQTT in a form that all copies of the catalog can share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetainedMessage {
    pub vhost: Name,
    sort_key: Box<[u8]>,
    stored: Bytes,
    payload_bytes: usize,
    expires_at: Millis,
}

impl RetainedMessage {
    pub fn new(vhost: Name, message: &Message) -> Self {
        let mut stored = Bytes::new();
        message.with_stored_form(|pieces| stored = pieces.concat().into());
        Self::with_stored(vhost, message, stored)
    }

    /// The reverse of [`RetainedMessage::stored`]. `None` if the bytes are no message.
    pub fn from_stored(vhost: Name, stored: &[u8]) -> Option<Self> {
        let stored = Bytes::copy_from_slice(stored);
        Some(Self::with_stored(vhost, &Message::from_stored_shared(stored.clone())?, stored))
    }

    fn with_stored(vhost: Name, message: &Message, stored: Bytes) -> Self {
        let envelope = Envelope::of(message).unwrap_or_default();
        let sort_key = sort_key(envelope.topic_of(message).as_bytes()).into();
        let expires_at = envelope.expires_at.unwrap_or(NEVER);
        Self { vhost, sort_key, stored, payload_bytes: message.body().len(), expires_at }
    }

    /// The message as the log keeps it.
    pub fn stored(&self) -> &Bytes {
        &self.stored
    }

    pub fn message(&self) -> Message {
        Message::from_stored_shared(self.stored.clone()).expect("these bytes have been a message before")
    }

    pub fn topic(&self) -> String {
        String::from_utf8_lossy(&self.sort_key).replace(char::from(SEPARATOR), "/")
    }

    /// A time of the wall clock, or [`NEVER`].
    pub fn expires_at(&self) -> Millis {
        self.expires_at
    }

    /// Whether it has no payload, and so only removes its topic's retained message.
    pub fn is_removal(&self) -> bool {
        self.payload_bytes == 0
    }

    /// What it counts against [`limits::RETAINED_BYTES`].
    pub fn bytes(&self) -> usize {
        self.sort_key.len() + self.stored.len()
    }
}

impl Hash for RetainedMessage {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.vhost, &self.sort_key).hash(state);
    }
}

fn sort_key(topic: &[u8]) -> Vec<u8> {
    topic.iter().map(|byte| if *byte == b'/' { SEPARATOR } else { *byte }).collect()
}

struct ByTopic(Arc<RetainedMessage>);

impl Borrow<[u8]> for ByTopic {
    fn borrow(&self) -> &[u8] {
        &self.0.sort_key
    }
}

impl Ord for ByTopic {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.sort_key.cmp(&other.0.sort_key)
    }
}

impl PartialOrd for ByTopic {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByTopic {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByTopic {}

#[derive(Default)]
pub struct RetainedMessages {
    all: BTreeSet<ByTopic>,
    bytes: usize,
}

impl RetainedMessages {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, topic: &str) -> Option<&Arc<RetainedMessage>> {
        self.all.get(&sort_key(topic.as_bytes())[..]).map(|found| &found.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<RetainedMessage>> {
        self.all.iter().map(|message| &message.0)
    }

    /// Whether this message would make all of them take more than `most` bytes of memory, and more than now.
    pub fn would_outgrow(&self, most: usize, message: &RetainedMessage) -> bool {
        let old_bytes = self.all.get(&message.sort_key[..]).map_or(0, |old| old.0.bytes() + OVERHEAD_BYTES);
        let more = (message.bytes() + OVERHEAD_BYTES).saturating_sub(old_bytes);
        !message.is_removal() && more > 0 && self.bytes + self.count() * OVERHEAD_BYTES + more > most
    }

    /// Whether the limits allow all of these. Messages that take no more room than those they replace always fit.
    pub(in crate::catalog) fn have_room_for(&self, messages: &[Arc<RetainedMessage>]) -> bool {
        let (mut more_messages, mut more_bytes) = (0, 0);
        for message in messages.iter().filter(|message| !message.is_removal()) {
            let old = self.all.get(&message.sort_key[..]);
            more_messages += usize::from(old.is_none());
            more_bytes += message.bytes().saturating_sub(old.map_or(0, |old| old.0.bytes()));
        }
        (more_messages == 0 || self.count() + more_messages <= limits::RETAINED_MESSAGES)
            && (more_bytes == 0 || self.bytes + more_bytes <= limits::RETAINED_BYTES)
    }

    /// Returns the message that is replaced.
    pub(in crate::catalog) fn put(&mut self, message: Arc<RetainedMessage>) -> Option<Arc<RetainedMessage>> {
        let old = self.remove(&message);
        self.bytes += message.bytes();
        self.all.insert(ByTopic(message));
        old
    }

    /// Removes the message that has the topic of `like`.
    pub(in crate::catalog) fn remove(&mut self, like: &RetainedMessage) -> Option<Arc<RetainedMessage>> {
        let ByTopic(old) = self.all.take(&like.sort_key[..])?;
        self.bytes -= old.bytes();
        Some(old)
    }

    pub(in crate::catalog) fn into_messages(self) -> impl Iterator<Item = Arc<RetainedMessage>> + Send + Sync {
        self.all.into_iter().map(|message| message.0)
    }
}

/// A search for the retained messages that match a valid filter. The messages may change between its steps.
#[derive(Debug)]
pub struct RetainedCursor {
    filter: Vec<u8>,
    /// The lowest sort key that the search has not passed.
    from: Vec<u8>,
}

pub enum RetainedStep<'a> {
    Found(&'a Arc<RetainedMessage>),
    Skipped,
    Ended,
}

impl RetainedCursor {
    pub fn new(filter: &str) -> Self {
        Self { filter: sort_key(filter.as_bytes()), from: Vec::new() }
    }

    /// Goes on with the topics that come after this one.
    pub fn pass(&mut self, topic: &str) {
        self.from = [&sort_key(topic.as_bytes())[..], &[SEPARATOR]].concat();
    }

    /// Looks at one message.
    pub fn step<'a>(&mut self, messages: &'a RetainedMessages) -> RetainedStep<'a> {
        let rest = (Bound::Included(&self.from[..]), Bound::Unbounded);
        let Some(ByTopic(message)) = messages.all.range::<[u8], _>(rest).next() else { return RetainedStep::Ended };
        let key = &message.sort_key[..];
        match next_candidate(&self.filter, key) {
            Candidate::This => {
                self.from = [key, &[SEPARATOR]].concat();
                RetainedStep::Found(message)
            }
            Candidate::From(from) => {
                debug_assert!(*from > *key, "a search moves on in each step");
                self.from = from;
                RetainedStep::Skipped
            }
            Candidate::None => RetainedStep::Ended,
        }
    }
}

/// The first sort key from a given one on that may match a filter.
enum Candidate {
    This,
    From(Vec<u8>),
    None,
}

fn next_candidate(filter: &[u8], key: &[u8]) -> Candidate {
    if matches!(filter, [b'+' | b'#', ..]) && key.starts_with(b"$") {
        return Candidate::From(vec![b'$' + 1]);
    }
    let mut levels = key.split(|byte| *byte == SEPARATOR);
    // Where the next level of the key starts, and where the last level that a `+` has matched ends.
    let (mut start, mut wildcard_end) = (0, None);
    for wanted in filter.split(|byte| *byte == SEPARATOR) {
        match (wanted, levels.next()) {
            (b"#", _) => return Candidate::This,
            (_, None) => return Candidate::From([key, &[SEPARATOR]].concat()),
            (b"+", Some(level)) => {
                wildcard_end = Some(start + level.len());
                start += level.len() + 1;
            }
            (_, Some(level)) => match level.cmp(wanted) {
                Ordering::Less => return Candidate::From([&key[..start], wanted].concat()),
                Ordering::Equal => start += level.len() + 1,
                Ordering::Greater => return after_level(key, wildcard_end),
            },
        }
    }
    if levels.next().is_none() { Candidate::This } else { after_level(key, wildcard_end) }
}

/// Skips all keys that have the same levels as `key` up to `end`.
fn after_level(key: &[u8], end: Option<usize>) -> Candidate {
    end.map_or(Candidate::None, |end| Candidate::From([&key[..end], &[SEPARATOR + 1]].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::mqtt::PublishedMessage;

    fn retaining(topics: impl IntoIterator<Item = String>) -> RetainedMessages {
        let mut retained = RetainedMessages::default();
        for topic in topics {
            let message = PublishedMessage::plain(&topic, b"m").to_message(b"amq.topic", 0).unwrap();
            retained.put(RetainedMessage::new("/".into(), &message).into());
        }
        retained
    }

    /// The topics that match, and the number of steps that it took to find them.
    fn search(retained: &RetainedMessages, filter: &str) -> (Vec<String>, usize) {
        let (mut cursor, mut found) = (RetainedCursor::new(filter), Vec::new());
        for steps in 1.. {
            match cursor.step(retained) {
                RetainedStep::Found(message) => found.push(message.topic()),
                RetainedStep::Skipped => {}
                RetainedStep::Ended => return (found, steps),
            }
        }
        unreachable!("every search ends")
    }

    #[test]
    fn a_search_finds_exactly_the_topics_that_match() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text =
            |words: &[&str]| Vec::from_iter((0..random.usize(1..5)).map(|_| *random.choice(words).unwrap())).join("/");
        let topics = Vec::from_iter((0..300).map(|_| text(&["a", "ab", "a.b", "b", "", "$a", "!", "\u{1}"])));
        let retained = retaining(topics.into_iter().filter(|topic| !topic.is_empty()));
        for round in 0..3000 {
            let filter = text(&["a", "ab", "a.b", "b", "", "$a", "+", "+"]) + ["", "/#"][round % 2];
            let filter = if round == 0 || filter.is_empty() { "#" } else { &filter };
            let all = retained.iter().map(|message| message.topic());
            let expected = Vec::from_iter(all.filter(|topic| wire::mqtt::topic::matches(filter, topic)));
            assert_eq!(search(&retained, filter).0, expected, "{filter}");
        }
    }

    #[test]
    fn a_search_does_not_read_the_topics_that_a_level_rules_out() {
        let retained = retaining((0..10_000).map(|number| format!("site/{}/sensor/{number}", number % 10)));
        for (filter, count) in [("site/+/sensor/77", 1), ("site/3/sensor/+/x", 0), ("+/+/valve/#", 0), ("x/#", 0)] {
            let (found, steps) = search(&retained, filter);
            assert_eq!(found.len(), count);
            assert!(steps <= if filter.contains('3') { 2010 } else { 40 }, "{filter} took {steps} steps");
        }
    }
}
