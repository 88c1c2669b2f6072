//! A connection's permissions, if they come from a token or a remote authorizer rather than from the catalog.

use std::sync::Arc;

use foldhash::HashSet;

use super::scopes::Scope;
use super::{AccessCheck, Authorizer, OpenCheck, TokenGrant};
use crate::catalog::Right;
use crate::id::Name;
use crate::limits;
use crate::refusal::Refusal;

#[derive(Debug)]
pub enum BackendAccess {
    /// `scopes` are those for the connection's vhost, and none once the token has expired.
    Token { token: Arc<TokenGrant>, scopes: Vec<Scope> },
    /// `allowed` is what the authorizer has allowed lately. Anything else fails, and leaves the check to be asked.
    Remote { allowed: HashSet<AccessCheck>, open_check: Option<OpenCheck> },
}

impl BackendAccess {
    pub fn new(authorizer: &Authorizer, vhost: &str) -> Option<Self> {
        match authorizer {
            Authorizer::Catalog => None,
            Authorizer::Token(token) => {
                Some(Self::Token { token: token.clone(), scopes: token.scopes_in(vhost).collect() })
            }
            Authorizer::Remote(_) => Some(Self::Remote { allowed: HashSet::default(), open_check: None }),
        }
    }

    /// Whether this was made for that authorizer. A connection's authorizer changes only when its token is refreshed.
    pub fn is_for(&self, authorizer: &Authorizer) -> bool {
        match (self, authorizer) {
            (Self::Token { token, .. }, Authorizer::Token(current)) => Arc::ptr_eq(token, current),
            (Self::Remote { .. }, Authorizer::Remote(_)) => true,
            _ => false,
        }
    }

    /// Checks access to a queue or exchange or, with a `routing_key`, to a topic.
    pub fn check(&mut self, wanted: WantedAccess<'_>, refusal: impl FnOnce() -> Refusal) -> Result<(), Refusal> {
        let WantedAccess { right, name, routing_key, .. } = wanted;
        match self {
            Self::Token { scopes, .. } => {
                let is_granted = scopes.iter().any(|scope| match routing_key {
                    Some(routing_key) => scope.grants_topic(right, name, routing_key),
                    None => scope.grants(right, name),
                });
                if is_granted { Ok(()) } else { Err(refusal()) }
            }
            // A key in a header may be as long as a frame, and is not passed on.
            Self::Remote { .. } if name.len().max(routing_key.map_or(0, <[u8]>::len)) > limits::NAME_BYTES => {
                Err(refusal())
            }
            Self::Remote { allowed, open_check } => {
                let check = wanted.to_check();
                if allowed.contains(&check) {
                    return Ok(());
                }
                Err(open_check.insert(OpenCheck { check, refusal: refusal() }).refusal.clone())
            }
        }
    }

    pub fn take_open_check(&mut self) -> Option<OpenCheck> {
        if let Self::Remote { open_check, .. } = self { open_check.take() } else { None }
    }

    pub fn allow(&mut self, check: AccessCheck) {
        if let Self::Remote { allowed, .. } = self {
            if allowed.len() == limits::CACHED_PERMISSIONS {
                allowed.clear();
            }
            allowed.insert(check);
        }
    }

    pub fn expire(&mut self) {
        match self {
            Self::Token { scopes, .. } => scopes.clear(),
            Self::Remote { allowed, .. } => *allowed = HashSet::default(),
        }
    }
}

/// An [`AccessCheck`] of a resource or a topic, which borrows its names.
#[derive(Clone, Copy)]
pub struct WantedAccess<'a> {
    pub vhost: &'a Name,
    pub right: Right,
    pub kind: &'static str,
    pub name: &'a [u8],
    pub routing_key: Option<&'a [u8]>,
    pub client_id: Option<&'a Name>,
}

impl WantedAccess<'_> {
    fn to_check(self) -> AccessCheck {
        let Self { vhost, right, kind, name, routing_key, client_id } = self;
        let (vhost, client_id) = (vhost.clone(), client_id.cloned());
        let to_name = |bytes| Name::from(&*String::from_utf8_lossy(bytes));
        match routing_key {
            Some(key) => {
                AccessCheck::Topic { vhost, right, exchange: to_name(name), routing_key: to_name(key), client_id }
            }
            None => AccessCheck::Resource { vhost, right, kind, name: to_name(name), client_id },
        }
    }
}
