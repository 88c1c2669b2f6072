//! What a connection may do. Each verdict is remembered until the permissions change, so no message costs a match.

use foldhash::HashMap;

use crate::catalog::{DEFAULT_EXCHANGE, Grant, Pattern, Resource, Right, Topology};
use crate::id::Name;
use crate::limits;
use crate::message::Message;
use crate::protocol::{Refusal, ReplyCode};
use crate::routing::ExchangeKind;

/// The verdicts that are kept for one pattern. At this many, all are forgotten.
const REMEMBERED: usize = 16_384;

#[derive(Debug, Default)]
struct Verdicts(HashMap<Box<[u8]>, bool>);

impl Verdicts {
    #[inline]
    fn grants(&mut self, pattern: &Pattern, name: &[u8]) -> bool {
        pattern.grants_everything() || self.0.get(name).copied().unwrap_or_else(|| self.judge(pattern, name))
    }

    #[cold]
    fn judge(&mut self, pattern: &Pattern, name: &[u8]) -> bool {
        if self.0.len() == REMEMBERED {
            self.0.clear();
        }
        let verdict = pattern.grants(&String::from_utf8_lossy(name));
        // A key in a header may be as long as a frame.
        if name.len() <= limits::NAME_BYTES {
            self.0.insert(name.into(), verdict);
        }
        verdict
    }
}

#[derive(Debug, Default)]
pub struct Rights {
    user: Name,
    vhost: Name,
    grant: Grant,
    /// By [`Right`].
    verdicts: [Verdicts; 3],
    /// On publishing, for each of the grant's topic permissions.
    topic_verdicts: Vec<Verdicts>,
}

impl Rights {
    pub fn new(user: Name, vhost: Name, grant: Grant) -> Self {
        let topic_verdicts = grant.topics.iter().map(|_| Verdicts::default()).collect();
        Self { user, vhost, grant, verdicts: Default::default(), topic_verdicts }
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn on_queue(&mut self, right: Right, name: &str) -> Result<(), Refusal> {
        self.check(right, "queue", name.as_bytes())
    }

    #[inline]
    pub fn on_exchange(&mut self, right: Right, name: &[u8]) -> Result<(), Refusal> {
        self.check(right, "exchange", if name.is_empty() { DEFAULT_EXCHANGE.as_bytes() } else { name })
    }

    #[inline]
    fn check(&mut self, right: Right, kind: &'static str, name: &[u8]) -> Result<(), Refusal> {
        let verdicts = &mut self.verdicts[right as usize];
        if self.grant.permission.as_ref().is_some_and(|it| verdicts.grants(it.pattern(right), name)) {
            return Ok(());
        }
        Err(self.refusal(right, "", kind, name))
    }

    #[inline]
    pub fn check_publish(&mut self, message: &Message, topology: &Topology) -> Result<(), Refusal> {
        let (exchange, key) = message.address();
        self.on_exchange(Right::Write, exchange)?;
        let Some(index) = self.topic_permission(exchange, topology) else { return Ok(()) };
        let (pattern, verdicts) = (&self.grant.topics[index].write, &mut self.topic_verdicts[index]);
        let mut keys = [key].into_iter().chain(message.keys_in("CC")).chain(message.keys_in("BCC"));
        keys.find(|key| !verdicts.grants(pattern, key))
            .map_or(Ok(()), |key| Err(self.topic_refusal(Right::Write, key, exchange)))
    }

    pub fn check_bind(&mut self, source: &str, key: &str, topology: &Topology) -> Result<(), Refusal> {
        self.on_exchange(Right::Read, source.as_bytes())?;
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
        ReplyCode::AccessRefused.because(format!(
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
        let (mut verdicts, pattern) = (Verdicts::default(), Pattern::new("^a").unwrap());
        assert!(verdicts.grants(&pattern, &[b'a'; 256]) && !verdicts.grants(&pattern, &[b'b'; 256]));
        assert!(verdicts.grants(&pattern, &[b'a'; 255]));
        assert_eq!(verdicts.0.len(), 1);
    }
}
