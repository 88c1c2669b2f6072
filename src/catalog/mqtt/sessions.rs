//! The MQTT sessions of one vhost.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::MqttSession;
use crate::collections::{GradualMap, GradualSet};
use crate::id::Name;

/// A session that is found by its client identifier. An entry of this type takes a third of one with a key beside it.
struct ByClientId(Arc<MqttSession>);

impl Borrow<str> for ByClientId {
    fn borrow(&self) -> &str {
        &self.0.client_id
    }
}

impl Hash for ByClientId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.client_id.as_str().hash(state);
    }
}

impl PartialEq for ByClientId {
    fn eq(&self, other: &Self) -> bool {
        self.0.client_id == other.0.client_id
    }
}

impl Eq for ByClientId {}

#[derive(Default)]
pub struct MqttSessions {
    all: GradualSet<ByClientId>,
    /// How many sessions are members of each shared subscription, by the name of its queue.
    members: GradualMap<Name, usize>,
}

impl MqttSessions {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, client_id: &str) -> Option<&Arc<MqttSession>> {
        self.all.get(client_id).map(|session| &session.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<MqttSession>> {
        self.all.iter().map(|session| &session.0)
    }

    /// How many sessions share this queue.
    pub fn members_of(&self, queue: &Name) -> usize {
        self.members.get(queue).copied().unwrap_or(0)
    }

    /// Returns the session that is replaced.
    pub(in crate::catalog) fn put(&mut self, session: Arc<MqttSession>) -> Option<Arc<MqttSession>> {
        let old = self.remove(&session.client_id);
        for subscription in session.shared_subscriptions() {
            *self.members.entry(subscription.queue.clone()).or_default() += 1;
        }
        self.all.insert(ByClientId(session));
        old
    }

    pub(in crate::catalog) fn remove(&mut self, client_id: &str) -> Option<Arc<MqttSession>> {
        let ByClientId(session) = self.all.take(client_id)?;
        for subscription in session.shared_subscriptions() {
            match self.members.get_mut(&subscription.queue) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.members.remove(&subscription.queue),
            }
        }
        Some(session)
    }

    pub(in crate::catalog) fn into_sessions(self) -> impl Iterator<Item = Arc<MqttSession>> + Send + Sync {
        self.all.into_iter().map(|session| session.0)
    }
}
