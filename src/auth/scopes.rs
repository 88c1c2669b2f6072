//! The permissions in an OAuth 2 token. A scope has the form `read:VHOST/NAME` or `read:VHOST/NAME/ROUTING_KEY`, and
//! likewise for `write` and `configure`. Each part is percent-encoded, and `*` in it matches any text.

use memchr::memmem;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::catalog::Right;
use crate::id::Name;

/// One part of a scope: the texts between its stars.
#[derive(Debug)]
pub struct Wildcard(Vec<Vec<u8>>);

impl Wildcard {
    pub fn new(pattern: &str) -> Self {
        Self(pattern.split('*').map(|text| percent_decode_str(&text.replace('+', " ")).collect()).collect())
    }

    /// The pattern that matches only `text`.
    pub fn escape(text: &str) -> String {
        utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
    }

    pub fn matches(&self, subject: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.0[0] == subject };
        let between = subject.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
        let after_all = between.and_then(|between| {
            middle.iter().try_fold(between, |rest, text| Some(&rest[memmem::find(rest, text)? + text.len()..]))
        });
        after_all.is_some()
    }
}

/// A scope that applies to one vhost.
#[derive(Debug)]
pub(super) struct Scope {
    right: Right,
    name: Wildcard,
    routing_key: Option<Wildcard>,
}

impl Scope {
    /// `None` if the text is no permission, or one for other vhosts.
    fn parse(text: &str, vhost: &str) -> Option<Self> {
        let (right, patterns) = text.split_once(':')?;
        let right = [Right::Configure, Right::Write, Right::Read].into_iter().find(|it| it.name() == right)?;
        let patterns = patterns.replace("{vhost}", &Wildcard::escape(vhost));
        let mut parts = patterns.split('/').map(Wildcard::new);
        let (vhosts, name, routing_key) = (parts.next()?, parts.next()?, parts.next());
        (parts.next().is_none() && vhosts.matches(vhost.as_bytes())).then_some(Self { right, name, routing_key })
    }

    pub fn grants(&self, right: Right, name: &[u8]) -> bool {
        self.right == right && self.name.matches(name)
    }

    /// As in RabbitMQ, a scope without a pattern for routing keys grants nothing on a topic exchange.
    pub fn grants_topic(&self, right: Right, exchange: &[u8], routing_key: &[u8]) -> bool {
        self.grants(right, exchange) && self.routing_key.as_ref().is_some_and(|it| it.matches(routing_key))
    }
}

/// What a verified token grants.
#[derive(Debug)]
pub struct TokenGrant {
    pub user: Name,
    /// Without their prefix. Every variable but `{vhost}` has been replaced.
    pub scopes: Vec<String>,
    /// In seconds since 1970.
    pub expires_at: Option<u64>,
}

impl TokenGrant {
    pub(super) fn scopes_in(&self, vhost: &str) -> impl Iterator<Item = Scope> {
        self.scopes.iter().filter_map(move |text| Scope::parse(text, vhost))
    }

    pub(super) fn admits_to(&self, vhost: &str) -> bool {
        self.scopes_in(vhost).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_matches_any_text_and_the_rest_must_match_whole() {
        for (pattern, subject, matches) in [
            ("*", "", true),
            ("orders", "orders", true),
            ("orders", "orders2", false),
            ("a*a", "a", false),
            ("a*a", "abab-a", true),
            ("*.eu.*", "orders.eu.new", true),
            ("*b*c*", "cb", false),
            ("%2A", "x", false),
            ("%2A%2F", "*/", true),
        ] {
            assert_eq!(Wildcard::new(pattern).matches(subject.as_bytes()), matches, "{pattern} {subject}");
        }
    }

    #[test]
    fn the_name_of_a_vhost_is_never_a_pattern() {
        let scope = Scope::parse("read:*/{vhost}-queue", "a/*").unwrap();
        assert!(scope.grants(Right::Read, b"a/*-queue") && !scope.grants(Right::Read, b"a/b-queue"));
    }

    #[test]
    fn a_malformed_scope_grants_nothing() {
        for text in ["read", "read:*", "read:*/*/*/*", "reed:*/*", "tag:administrator", "read:other/*"] {
            assert!(Scope::parse(text, "/").is_none(), "{text}");
        }
    }
}
