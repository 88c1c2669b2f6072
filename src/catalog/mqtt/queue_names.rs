//! The names of the queues that hold the messages for MQTT clients. Permissions and policies refer to them.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::SharedSubscription;
use crate::id::Name;
use crate::limits;

pub(super) const PREFIX: &str = "mqtt-subscription-";
const SHARED_SUFFIX: &str = "-shared";

/// One of the two queues that a session can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionQueue {
    Qos0,
    /// For the subscriptions of QoS 1 and 2.
    Qos1,
}

impl SessionQueue {
    pub const BOTH: [Self; 2] = [Self::Qos0, Self::Qos1];

    pub fn name(self, client_id: &str) -> Name {
        queue_name(client_id, self.suffix())
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Qos0 => "qos0",
            Self::Qos1 => "qos1",
        }
    }

    /// `None` for the queue of a shared subscription.
    #[inline]
    pub fn with_name(name: &str) -> Option<Self> {
        Self::BOTH.into_iter().find(|queue| name.ends_with(queue.suffix()))
    }

    /// The client identifier in a queue's name. If the name has a digest in its place, no session has this identifier.
    pub fn client_id_in(name: &str) -> Option<&str> {
        name.strip_prefix(PREFIX)?.strip_suffix(Self::with_name(name)?.suffix())
    }
}

pub fn shared_queue_name(group: &str, filter: &str) -> Name {
    queue_name(&format!("{group}/{filter}"), SHARED_SUFFIX)
}

impl SharedSubscription {
    /// The group, a slash and the filter, or their digest if the queue's name has no room for them.
    pub fn group_and_filter(&self) -> &str {
        self.queue.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(SHARED_SUFFIX)).unwrap_or(&self.queue)
    }
}

/// A `text` that no queue's name can hold is replaced by its digest.
fn queue_name(text: &str, suffix: &str) -> Name {
    let fits = PREFIX.len() + text.len() + suffix.len() <= limits::NAME_BYTES && !text.contains(['\r', '\n']);
    let digest = (!fits).then(|| URL_SAFE_NO_PAD.encode(Sha256::digest(text)));
    [PREFIX, digest.as_deref().unwrap_or(text), suffix].concat().as_str().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_client_identifier_has_queues_of_its_own() {
        assert_eq!(SessionQueue::Qos1.name("sensor").as_str(), "mqtt-subscription-sensorqos1");
        let ids = ["ab".into(), "a\nb".into(), "x".repeat(300), "x".repeat(301)];
        let names = std::collections::BTreeSet::from_iter(ids.iter().map(|id| SessionQueue::Qos0.name(id)));
        assert_eq!(names.len(), ids.len());
        assert!(names.iter().all(|name| name.len() <= limits::NAME_BYTES && !name.contains('\n')));
    }
}
