//! The subscriptions of one connection, and the ids by which a client acknowledges their messages.
//!
//! Each subscription is a consumer whose tag is RabbitMQ's: `T_` and the id or, without an id, `Q_` and the destination. A
//! message's id joins that tag, the name of the session and the delivery tag.

use wire::stomp::{Version, put_escaped, put_header, put_number};

use super::destination::TEMP_QUEUE_PREFIX;
use super::error::{Result, StompError, excerpt};
use super::headers::RequestHeaders;
use crate::collections::GradualMap;
use crate::id::Name;
use crate::limits;
use crate::refusal::RefusalKind;

const ID_PREFIX: &str = "T_";
const DESTINATION_PREFIX: &str = "Q_";
const SEPARATOR: &str = "@@";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckMode {
    Auto,
    /// An ACK or NACK also covers the subscription's earlier messages.
    Client,
    ClientIndividual,
}

impl AckMode {
    pub fn in_headers(headers: &RequestHeaders<'_>) -> Result<Self> {
        match headers.get("ack") {
            None | Some(b"auto") => Ok(Self::Auto),
            Some(b"client") => Ok(Self::Client),
            Some(b"client-individual") => Ok(Self::ClientIndividual),
            Some(_) => Err(StompError::invalid_header("ack", "auto, client or client-individual")),
        }
    }
}

/// The consumer tag of the subscription that a SUBSCRIBE or UNSUBSCRIBE means.
pub fn consumer_tag_in(headers: &RequestHeaders<'_>) -> Result<Name> {
    let tag = match (headers.name("id")?, headers.get("destination")) {
        (Some(id), _) if id.starts_with(TEMP_QUEUE_PREFIX) => {
            return Err(StompError::bad_request("Invalid id", format!("an id may not begin with {TEMP_QUEUE_PREFIX}")));
        }
        (Some(id), _) => return Ok(consumer_tag_for(id)),
        (None, Some(destination)) => format!("{DESTINATION_PREFIX}{}", String::from_utf8_lossy(destination)),
        (None, None) => {
            let detail = "the frame needs the header 'id' or 'destination'";
            return Err(StompError::bad_request("Missing destination or id", detail));
        }
    };
    Ok(tag.as_str().into())
}

pub fn consumer_tag_for(id: &str) -> Name {
    [ID_PREFIX, id].concat().as_str().into()
}

/// The id of the subscription or, if it has none, its destination.
pub fn subscription_name(consumer_tag: &str) -> &str {
    &consumer_tag[ID_PREFIX.len()..]
}

#[derive(Debug)]
pub struct StompSubscription {
    pub ack_mode: AckMode,
    /// Present for a subscription to `/topic/`.
    pub topic: Option<Name>,
    /// Present for a temporary queue, once that is declared.
    pub reply_queue: Option<Name>,
    /// The start of each MESSAGE, up to the delivery tag in `message-id`.
    frame_start: Box<[u8]>,
    /// Where the value of `message-id` begins in `frame_start`, if the header `ack` repeats it.
    ack_value_at: Option<u16>,
}

impl StompSubscription {
    /// Appends the command of a MESSAGE, and the headers that name its subscription and the delivery.
    #[inline]
    pub fn put_frame_start(&self, out: &mut Vec<u8>, delivery_tag: u64) {
        let start = out.len();
        out.extend_from_slice(&self.frame_start);
        put_number(out, delivery_tag);
        out.push(b'\n');
        if let Some(value_at) = self.ack_value_at {
            let value = start + usize::from(value_at)..out.len();
            out.extend_from_slice(b"ack:");
            out.extend_from_within(value);
        }
    }
}

#[derive(Debug)]
pub struct StompSubscriptions {
    pub session_name: Name,
    by_tag: GradualMap<Name, StompSubscription>,
}

impl StompSubscriptions {
    pub fn new(session_name: Name) -> Self {
        Self { session_name, by_tag: GradualMap::default() }
    }

    #[inline]
    pub fn get(&self, tag: &str) -> Option<&StompSubscription> {
        self.by_tag.get(tag.as_bytes())
    }

    pub fn get_mut(&mut self, tag: &str) -> Option<&mut StompSubscription> {
        self.by_tag.get_mut(tag.as_bytes())
    }

    pub fn add(&mut self, tag: Name, ack_mode: AckMode, topic: Option<Name>, version: Version) -> Result {
        if self.get(&tag).is_some() {
            let detail = format!("the subscription '{}' exists already", subscription_name(&tag));
            return Err(StompError::fatal("Duplicated subscription identifier", detail));
        }
        if self.by_tag.len() >= limits::STOMP_SUBSCRIPTIONS {
            let reason = format!("a connection may have at most {} subscriptions", limits::STOMP_SUBSCRIPTIONS);
            return Err(RefusalKind::OverQuota.because(reason).into());
        }
        let mut start = b"MESSAGE\n".to_vec();
        if let Some(id) = tag.strip_prefix(ID_PREFIX) {
            put_header(&mut start, b"subscription", id.as_bytes());
        }
        start.extend_from_slice(b"message-id:");
        let ack_value_at = (version == Version::V1_2 && ack_mode != AckMode::Auto).then_some(start.len() as u16);
        for piece in [&tag, SEPARATOR, &self.session_name, SEPARATOR] {
            put_escaped(&mut start, piece.as_bytes());
        }
        let frame_start = start.into();
        self.by_tag.insert(tag, StompSubscription { ack_mode, topic, reply_queue: None, frame_start, ack_value_at });
        Ok(())
    }

    pub fn remove(&mut self, tag: &str) {
        self.by_tag.remove(tag.as_bytes());
    }

    /// The consumer tag, the ack mode and the delivery tag that a message's id stands for. An id from another connection
    /// is refused, because its delivery tag would mean another message here.
    pub fn find_delivery(&self, header: &str, message_id: &[u8]) -> Result<(&Name, AckMode, u64)> {
        let split = || {
            let (rest, delivery_tag) = str::from_utf8(message_id).ok()?.rsplit_once('@')?;
            let (rest, session_name) = rest.strip_suffix('@')?.rsplit_once('@')?;
            Some((rest.strip_suffix('@')?, session_name, delivery_tag.parse().ok()?))
        };
        let (tag, session_name, delivery_tag) =
            split().ok_or_else(|| StompError::invalid_header(header, "the id of a MESSAGE"))?;
        match self.by_tag.get_key_value(tag.as_bytes()).filter(|_| session_name == self.session_name.as_str()) {
            Some((tag, subscription)) => Ok((tag, subscription.ack_mode, delivery_tag)),
            None => {
                let detail = format!("the message '{}' has no subscription on this connection", excerpt(message_id));
                Err(StompError::bad_request("Subscription not found", detail))
            }
        }
    }
}
