//! What a user may do in a vhost. The outcome of each match is cached until the permissions change, so a message costs
//! no match of a regular expression.
//!
//! A check never waits. If a remote authorizer has yet to be asked, the check fails and leaves an [`OpenCheck`]. The
//! caller asks the authorizer, records its consent with [`Permissions::allow`], and tries again.

use foldhash::HashMap;

use super::backend_access::{BackendAccess, WantedAccess};
use super::client_id_pattern::{ClientIdPattern, TopicVariables};
use super::{AccessCheck, Authorizer, OpenCheck, Principal};
use crate::catalog::{Catalog, DEFAULT_EXCHANGE, Grant, Pattern, Permission, Resource, Right, Topology, Vhost};
use crate::collections::LazyBox;
use crate::id::Name;
use crate::limits;
use crate::message::Message;
use crate::refusal::Refusal;
use crate::refusal::RefusalKind;
use crate::routing::ExchangeKind;

#[derive(Debug, Default)]
struct MatchCache(LazyBox<HashMap<Box<[u8]>, bool>>);

impl MatchCache {
    #[inline]
    fn grants(&mut self, pattern: &Pattern, name: &[u8]) -> bool {
        pattern.grants_everything() || self.outcome(name, |name| pattern.grants(name))
    }

    #[inline]
    fn outcome(&mut self, name: &[u8], grants: impl FnOnce(&str) -> bool) -> bool {
        self.0.get().get(name).copied().unwrap_or_else(|| self.match_anew(name, grants))
    }

    #[cold]
    fn match_anew(&mut self, name: &[u8], grants: impl FnOnce(&str) -> bool) -> bool {
        if self.0.get().len() == limits::CACHED_PERMISSIONS {
            self.0.clear();
        }
        let is_granted = grants(&String::from_utf8_lossy(name));
        // A key in a header may be as long as a frame.
        if name.len() <= limits::NAME_BYTES {
            self.0.get().insert(name.into(), is_granted);
        }
        is_granted
    }
}

/// What a connection remembers of one topic permission.
#[derive(Debug, Default)]
struct TopicMatches {
    published: MatchCache,
    write: ClientIdPattern,
    read: ClientIdPattern,
}

#[derive(Debug, Default)]
pub struct Permissions {
    user: Name,
    vhost: Name,
    client_id: Option<Name>,
    grant: Grant,
    may_impersonate: bool,
    /// By [`Right`].
    matches: [MatchCache; 3],
    /// One for each of the grant's topic permissions.
    topic_matches: Box<[TopicMatches]>,
    /// If this is present, `grant` is empty.
    backend_access: Option<Box<BackendAccess>>,
}

impl Permissions {
    pub fn of(principal: &Principal, vhost: &Vhost, catalog: &Catalog) -> Result<Self, Refusal> {
        let mut permissions = Self::default();
        permissions.refresh(principal, vhost, catalog)?;
        Ok(permissions)
    }

    /// Takes over what the catalog now grants to the user. Returns whether that has changed.
    pub fn refresh(&mut self, principal: &Principal, vhost: &Vhost, catalog: &Catalog) -> Result<bool, Refusal> {
        (self.user, self.vhost) = (principal.name().clone(), vhost.definition.name.clone());
        self.may_impersonate =
            principal.is_system() || principal.tags(catalog).any(|tag| tag.as_str() == "impersonator");
        if principal.is_deleted(catalog) {
            return Err(RefusalKind::Disconnected.because(format!("user '{}' is deleted", self.user)));
        }
        let authorizer = principal.authorizer();
        if !matches!(authorizer, Authorizer::Catalog) {
            if self.backend_access.as_ref().is_some_and(|access| access.is_for(authorizer)) {
                return Ok(false);
            }
            self.backend_access = BackendAccess::new(authorizer, &self.vhost).map(Box::new);
            return Ok(true);
        }
        let grant = if principal.is_system() {
            Grant {
                permission: Some(Permission::full(self.vhost.clone(), self.user.clone()).into()),
                topics: Vec::new(),
            }
        } else {
            vhost.grant(&self.user).cloned().unwrap_or_default()
        };
        if grant == self.grant {
            return Ok(false);
        }
        self.matches = Default::default();
        self.topic_matches = grant.topics.iter().map(|_| TopicMatches::default()).collect();
        self.grant = grant;
        Ok(true)
    }

    /// Must be called before the first check.
    pub fn set_client_id(&mut self, client_id: Name) {
        self.client_id = Some(client_id);
    }

    pub fn client_id(&self) -> Option<&Name> {
        self.client_id.as_ref()
    }

    /// Whether the user may publish a message whose `user-id` names somebody else.
    pub fn may_impersonate(&self) -> bool {
        self.may_impersonate
    }

    /// Whether a check may fail only because a remote authorizer has not been asked yet.
    #[inline]
    pub fn are_remote(&self) -> bool {
        matches!(self.backend_access.as_deref(), Some(BackendAccess::Remote { .. }))
    }

    /// Whether the last check has failed only because the remote authorizer has not been asked yet.
    pub fn has_open_check(&self) -> bool {
        matches!(self.backend_access.as_deref(), Some(BackendAccess::Remote { open_check: Some(_), .. }))
    }

    pub fn take_open_check(&mut self) -> Option<OpenCheck> {
        self.backend_access.as_mut()?.take_open_check()
    }

    /// Records that the remote authorizer has allowed this.
    pub fn allow(&mut self, check: AccessCheck) {
        if let Some(access) = &mut self.backend_access {
            access.allow(check);
        }
    }

    /// Drops a token's scopes, or all that a remote authorizer has allowed.
    pub fn expire(&mut self) {
        if let Some(access) = &mut self.backend_access {
            access.expire();
        }
    }

    pub fn check_queue(&mut self, right: Right, name: &str) -> Result<(), Refusal> {
        self.check(right, "queue", name.as_bytes())
    }

    #[inline]
    pub fn check_exchange(&mut self, right: Right, name: &[u8]) -> Result<(), Refusal> {
        self.check(right, "exchange", if name.is_empty() { DEFAULT_EXCHANGE.as_bytes() } else { name })
    }

    #[inline]
    pub fn check(&mut self, right: Right, kind: &'static str, name: &[u8]) -> Result<(), Refusal> {
        let matches = &mut self.matches[right as usize];
        if self.grant.permission.as_ref().is_some_and(|it| matches.grants(it.pattern(right), name)) {
            return Ok(());
        }
        self.check_with_backend(right, kind, name, None)
    }

    /// Refuses the access, unless a back end gives the permissions and allows it.
    #[inline(never)]
    fn check_with_backend(
        &mut self,
        right: Right,
        kind: &'static str,
        name: &[u8],
        routing_key: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        let wanted =
            WantedAccess { vhost: &self.vhost, right, kind, name, routing_key, client_id: self.client_id.as_ref() };
        match &mut self.backend_access {
            Some(access) => access.check(wanted, || refusal(&self.user, wanted)),
            None => Err(refusal(&self.user, wanted)),
        }
    }

    #[inline]
    pub fn check_publish(&mut self, message: &Message, topology: &Topology) -> Result<(), Refusal> {
        let (exchange, _) = message.address();
        self.check_exchange(Right::Write, exchange)?;
        if self.backend_access.is_some() {
            return self.check_keys_with_backend(message, topology);
        }
        let Some(index) = self.topic_permission(exchange, topology) else { return Ok(()) };
        let pattern = &self.grant.topics[index].write;
        if pattern.grants_everything() {
            return Ok(());
        }
        let variables = TopicVariables { user: &self.user, vhost: &self.vhost, client_id: self.client_id.as_ref() };
        let TopicMatches { published, write, .. } = &mut self.topic_matches[index];
        routing_keys(message)
            .find(|key| !published.outcome(key, |key| write.grants(pattern, variables, key)))
            .map_or(Ok(()), |key| Err(self.topic_refusal(Right::Write, key, exchange)))
    }

    #[inline(never)]
    fn check_keys_with_backend(&mut self, message: &Message, topology: &Topology) -> Result<(), Refusal> {
        let (exchange, _) = message.address();
        if !is_topic_exchange(exchange, topology) {
            return Ok(());
        }
        if routing_keys(message).count() > limits::CHECKED_ROUTING_KEYS {
            let most = limits::CHECKED_ROUTING_KEYS;
            return Err(RefusalKind::OverLimit.because(format!("the message has more than {most} routing keys")));
        }
        routing_keys(message).try_for_each(|key| self.check_with_backend(Right::Write, "exchange", exchange, Some(key)))
    }

    pub fn check_bind(&mut self, source: &str, key: &str, topology: &Topology) -> Result<(), Refusal> {
        self.check_key(Right::Read, source, key, topology)
    }

    /// Checks a routing key with [`Right::Write`], or a binding key with [`Right::Read`].
    pub fn check_key(&mut self, right: Right, exchange: &str, key: &str, topology: &Topology) -> Result<(), Refusal> {
        let exchange = exchange.as_bytes();
        self.check_exchange(right, exchange)?;
        if self.backend_access.is_some() && is_topic_exchange(exchange, topology) {
            return self.check_with_backend(right, "exchange", exchange, Some(key.as_bytes()));
        }
        let Some(index) = self.topic_permission(exchange, topology) else { return Ok(()) };
        let variables = TopicVariables { user: &self.user, vhost: &self.vhost, client_id: self.client_id.as_ref() };
        let (matches, topic) = (&mut self.topic_matches[index], &self.grant.topics[index]);
        let (matches, pattern) =
            if right == Right::Write { (&mut matches.write, &topic.write) } else { (&mut matches.read, &topic.read) };
        if matches.grants(pattern, variables, key) {
            Ok(())
        } else {
            Err(self.topic_refusal(right, key.as_bytes(), exchange))
        }
    }

    #[inline]
    fn topic_permission(&self, exchange: &[u8], topology: &Topology) -> Option<usize> {
        let index = self.grant.topics.iter().position(|topic| topic.exchange.as_bytes() == exchange)?;
        is_topic_exchange(exchange, topology).then_some(index)
    }

    fn topic_refusal(&self, right: Right, key: &[u8], exchange: &[u8]) -> Refusal {
        let wanted = WantedAccess {
            vhost: &self.vhost,
            right,
            kind: "exchange",
            name: exchange,
            routing_key: Some(key),
            client_id: None,
        };
        refusal(&self.user, wanted)
    }
}

fn routing_keys(message: &Message) -> impl Iterator<Item = &[u8]> {
    [message.address().1].into_iter().chain(message.keys_in("CC")).chain(message.keys_in("BCC"))
}

fn is_topic_exchange(name: &[u8], topology: &Topology) -> bool {
    topology.find_exchange(name).is_some_and(|exchange| exchange.definition.kind == ExchangeKind::Topic)
}

#[cold]
fn refusal(user: &Name, WantedAccess { vhost, right, kind, name, routing_key, .. }: WantedAccess<'_>) -> Refusal {
    let topic = routing_key.map_or(String::new(), |key| format!("topic '{}' in ", String::from_utf8_lossy(key)));
    let resource = Resource { kind, name: &String::from_utf8_lossy(name), vhost };
    RefusalKind::NotPermitted.because(format!("{} access to {topic}{resource} refused for user '{user}'", right.name()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_longer_than_any_name_is_judged_and_not_remembered() {
        let (mut matches, pattern) = (MatchCache::default(), Pattern::new("^a").unwrap());
        assert!(matches.grants(&pattern, &[b'a'; 256]) && !matches.grants(&pattern, &[b'b'; 256]));
        assert!(matches.grants(&pattern, &[b'a'; 255]));
        assert_eq!(matches.0.get().len(), 1);
    }
}
