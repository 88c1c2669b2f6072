//! What a shard asks of the back ends for logging in, and what they answer. The back ends run on another thread.

use std::fmt;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;

use super::{LoginError, Principal};
use crate::catalog::Right;
use crate::id::{ConnectionId, Name, SessionId};
use crate::refusal::Refusal;

/// The credentials of one login.
#[derive(Clone)]
pub struct LoginRequest {
    pub user: Name,
    /// A password or a token. `None` if a verified certificate has already proved who the user is.
    pub password: Option<Vec<u8>>,
    /// These two are known at the login only in a protocol whose clients have ids.
    pub vhost: Option<Name>,
    pub client_id: Option<Name>,
}

/// One thing that a user wants to do, in the terms of RabbitMQ's back ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AccessCheck {
    Vhost {
        vhost: Name,
        peer: IpAddr,
        client_id: Option<Name>,
    },
    /// `kind` is `queue` or `exchange`.
    Resource {
        vhost: Name,
        right: Right,
        kind: &'static str,
        name: Name,
        client_id: Option<Name>,
    },
    Topic {
        vhost: Name,
        right: Right,
        exchange: Name,
        routing_key: Name,
        client_id: Option<Name>,
    },
}

impl AccessCheck {
    /// The client's id, with the name under which the HTTP and LDAP back ends are given it.
    pub fn client_id_variable(&self) -> Option<(&'static str, &str)> {
        match self {
            Self::Vhost { client_id, .. } | Self::Resource { client_id, .. } => {
                Some(("client_id", client_id.as_ref()?))
            }
            Self::Topic { client_id, .. } => Some(("variable_map.client_id", client_id.as_ref()?)),
        }
    }
}

/// A check that a [`RemoteAuthorizer`] has yet to decide, and the refusal that applies unless it allows the access.
#[derive(Clone, Debug)]
pub struct OpenCheck {
    pub check: AccessCheck,
    pub refusal: Refusal,
}

/// Resolves to whether the access is allowed, or to why the back end could not tell.
pub type VerdictFuture<'a> = Pin<Box<dyn Future<Output = Result<bool, String>> + Send + 'a>>;

/// A back end that must be asked about each vhost, queue, exchange and routing key, such as LDAP.
pub trait RemoteAuthorizer: Send + Sync {
    fn check<'a>(&'a self, user: &'a Name, tags: &'a [Name], check: &'a AccessCheck) -> VerdictFuture<'a>;
}

impl fmt::Debug for dyn RemoteAuthorizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RemoteAuthorizer")
    }
}

/// Every request is answered within the back end's timeout.
pub enum BackendRequest {
    /// Is answered with [`BackendAnswer::Login`].
    LogIn(ConnectionId, LoginRequest),
    /// Is answered with [`BackendAnswer::Token`].
    RefreshToken(ConnectionId, Vec<u8>),
    /// Is answered with [`BackendAnswer::Vhost`].
    EnterVhost(ConnectionId, Principal, OpenCheck),
    /// The session gets [`Answer::Done`](crate::command::Answer::Done), or else the refusal.
    Check(SessionId, Principal, OpenCheck),
}

#[derive(Debug)]
pub enum BackendAnswer {
    Login(Result<AcceptedLogin, LoginError>),
    Token(Result<AcceptedLogin, LoginError>),
    Vhost(Result<(), Refusal>),
}

#[derive(Debug)]
pub struct AcceptedLogin {
    pub principal: Principal,
    /// The time until the principal's token expires. `None` if it never does.
    pub lifetime_millis: Option<u64>,
}

impl From<Principal> for AcceptedLogin {
    fn from(principal: Principal) -> Self {
        Self { principal, lifetime_millis: None }
    }
}

/// Passes a request to the back ends' thread, without blocking.
#[derive(Clone)]
pub struct BackendSender(Arc<dyn Fn(BackendRequest) + Send + Sync>);

impl BackendSender {
    pub fn new(send: impl Fn(BackendRequest) + Send + Sync + 'static) -> Self {
        Self(Arc::new(send))
    }

    pub(super) fn send(&self, request: BackendRequest) {
        self.0(request);
    }
}

impl fmt::Debug for BackendSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BackendSender")
    }
}
