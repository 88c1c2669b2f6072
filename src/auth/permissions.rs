//! What a user may do in a vhost. The outcome of each match is cached until the permissions change, so a message costs
//! no match of a regular expression.

use foldhash::HashMap;

use super::Principal;
use crate::catalog::{Catalog, DEFAULT_EXCHANGE, Grant, Pattern, Permission, Resource, Right, Topology, Vhost};
use crate::id::Name;
use crate::limits;
use crate::message::Message;
use crate::refusal::Refusal;
use crate::refusal::RefusalKind;
use crate::routing::ExchangeKind;

/// How many names are cached for one pattern. At this many, the cache is emptied.
const CACHED_NAMES: usize = 16_384;

#[derive(Debug, Default)]
struct MatchCache(HashMap<Box<[u8]>, bool>);

impl MatchCache {
    #[inline]
    fn grants(&mut self, pattern: &Pattern, name: &[u8]) -> bool {
        pattern.grants_everything() || self.0.get(name).copied().unwrap_or_else(|| self.match_anew(pattern, name))
    }

    #[cold]
    fn match_anew(&mut self, pattern: &Pattern, name: &[u8]) -> bool {
        if self.0.len() == CACHED_NAMES {
            self.0.clear();
        }
        let is_granted = pattern.grants(&String::from_utf8_lossy(name));
        // A key in a header may be as long as a frame.
        if name.len() <= limits::NAME_BYTES {
            self.0.insert(name.into(), is_granted);
        }
        is_granted
    }
}

#[derive(Debug, Default)]
pub struct Permissions {
    user: Name,
    vhost: Name,
    grant: Grant,
    may_impersonate: bool,
    /// By [`Right`].
    matches: [MatchCache; 3],
    /// For publishing, one for each of the grant's topic permissions.
    topic_matches: Vec<MatchCache>,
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
        let grant = if principal.is_system() {
            self.may_impersonate = true;
            Grant {
                permission: Some(Permission::full(self.vhost.clone(), self.user.clone()).into()),
                topics: Vec::new(),
            }
        } else {
            let Some(user) = catalog.user(self.user.as_bytes()) else {
                return Err(RefusalKind::Disconnected.because(format!("user '{}' is deleted", self.user)));
            };
            self.may_impersonate = user.has_tag("impersonator");
            vhost.grant(&self.user).cloned().unwrap_or_default()
        };
        if grant == self.grant {
            return Ok(false);
        }
        self.matches = Default::default();
        self.topic_matches = grant.topics.iter().map(|_| MatchCache::default()).collect();
        self.grant = grant;
        Ok(true)
    }

    /// Whether the user may publish a message whose `user-id` names somebody else.
    pub fn may_impersonate(&self) -> bool {
        self.may_impersonate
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
        Err(self.refusal(right, "", kind, name))
    }

    #[inline]
    pub fn check_publish(&mut self, message: &Message, topology: &Topology) -> Result<(), Refusal> {
        let (exchange, key) = message.address();
        self.check_exchange(Right::Write, exchange)?;
        let Some(index) = self.topic_permission(exchange, topology) else { return Ok(()) };
        let (pattern, matches) = (&self.grant.topics[index].write, &mut self.topic_matches[index]);
        let mut keys = [key].into_iter().chain(message.keys_in("CC")).chain(message.keys_in("BCC"));
        keys.find(|key| !matches.grants(pattern, key))
            .map_or(Ok(()), |key| Err(self.topic_refusal(Right::Write, key, exchange)))
    }

    pub fn check_bind(&mut self, source: &str, key: &str, topology: &Topology) -> Result<(), Refusal> {
        self.check_exchange(Right::Read, source.as_bytes())?;
        match self.topic_permission(source.as_bytes(), topology) {
            Some(index) if !self.grant.topics[index].read.grants(key) => {
                Err(self.topic_refusal(Right::Read, key.as_bytes(), source.as_bytes()))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn topic_permission(&self, exchange: &[u8], topology: &Topology) -> Option<usize> {
        let index = self.grant.topics.iter().position(|topic| topic.exchange.as_bytes() == exchange)?;
        (topology.find_exchange(exchange)?.definition.kind == ExchangeKind::Topic).then_some(index)
    }

    fn topic_refusal(&self, right: Right, key: &[u8], exchange: &[u8]) -> Refusal {
        self.refusal(right, &format!("topic '{}' in ", String::from_utf8_lossy(key)), "exchange", exchange)
    }

    #[cold]
    fn refusal(&self, right: Right, topic: &str, kind: &'static str, name: &[u8]) -> Refusal {
        let resource = Resource { kind, name: &String::from_utf8_lossy(name), vhost: &self.vhost };
        RefusalKind::AccessRefused.because(format!(
            "{} access to {topic}{resource} refused for user '{}'",
            right.name(),
            self.user
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_longer_than_any_name_is_judged_and_not_remembered() {
        let (mut matches, pattern) = (MatchCache::default(), Pattern::new("^a").unwrap());
        assert!(matches.grants(&pattern, &[b'a'; 256]) && !matches.grants(&pattern, &[b'b'; 256]));
        assert!(matches.grants(&pattern, &[b'a'; 255]));
        assert_eq!(matches.0.len(), 1);
    }
}
