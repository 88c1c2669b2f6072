//! Who makes a request, and what their tags let them do and see.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::http::HeaderMap;
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};

use super::error::{ApiError, Result};
use super::managed_node::ManagedNode;
use crate::auth::{Credentials, LoginError, Origin, Principal};
use crate::catalog::{User, Vhost};
use crate::id::Name;

/// Where a request comes from. The listener attaches this to each request as an extension.
#[derive(Clone, Debug)]
pub enum RequestPeer {
    Network(Origin),
    /// A local process of root, or of the system user that the broker runs as.
    Owner,
    /// A local process of any other system user.
    Stranger,
    /// Another node of the cluster, on behalf of the named user or else of its own system user.
    Node(Option<Name>),
}

impl RequestPeer {
    pub(super) fn origin(&self) -> Origin {
        let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        if let Self::Network(origin) = self { origin.clone() } else { Origin::new(nowhere, nowhere) }
    }
}

/// The user tag that a route requires. A tag with more rights is accepted too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequiredTag {
    Nothing,
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

/// The user who has made a request. `None` is the broker's own system user, who may do everything.
#[derive(Clone, Debug)]
pub struct Caller(pub Option<Arc<User>>);

impl Caller {
    pub fn log_in(node: &ManagedNode, peer: &RequestPeer, headers: &HeaderMap) -> Result<Self> {
        let origin = match peer {
            RequestPeer::Owner | RequestPeer::Node(None) => return Ok(Self(None)),
            RequestPeer::Node(Some(name)) => {
                return Ok(Self(Some(node.catalog().user(name.as_bytes()).ok_or(ApiError::NotLoggedIn)?.clone())));
            }
            RequestPeer::Stranger => return Err(ApiError::NotLoggedIn),
            RequestPeer::Network(origin) => origin,
        };
        let given = headers.typed_get::<Authorization<Basic>>().ok_or(ApiError::NotLoggedIn)?;
        let credentials =
            Credentials::Password { user: given.username().as_bytes(), password: given.password().as_bytes() };
        let catalog = node.catalog();
        let error = match node.options.settings.login.log_in(credentials, origin, &catalog) {
            Ok(principal) => {
                return Ok(Self(Some(catalog.user(principal.name().as_bytes()).ok_or(ApiError::NotLoggedIn)?.clone())));
            }
            Err(LoginError::NotLocal) => ApiError::NotAuthorised("User can only log in via localhost".into()),
            Err(LoginError::InvalidCredentials | LoginError::NoCertificate) => ApiError::NotLoggedIn,
        };
        let user = credentials.claimed_user(origin);
        tracing::warn!(peer = %origin.peer, ?user, "HTTP login refused: {error}");
        Err(error)
    }

    pub fn name(&self) -> Option<&Name> {
        self.0.as_ref().map(|user| &user.name)
    }

    pub fn is(&self, needs: RequiredTag) -> bool {
        let tags: &[&str] = match needs {
            RequiredTag::Nothing => return true,
            RequiredTag::Management => &["management", "policymaker", "monitoring"],
            RequiredTag::Policymaker => &["policymaker"],
            RequiredTag::Monitoring => &["monitoring"],
            RequiredTag::Administrator => &[],
        };
        self.0.as_ref().is_none_or(|user| tags.iter().chain(&["administrator"]).any(|tag| user.has_tag(tag)))
    }

    pub fn check(&self, needs: RequiredTag) -> Result<()> {
        let reason = match needs {
            _ if self.is(needs) => return Ok(()),
            _ if !self.is(RequiredTag::Management) => "Not management user",
            RequiredTag::Policymaker => "Not policymaker user",
            RequiredTag::Monitoring => "Not monitor user",
            _ => "Not administrator user",
        };
        Err(ApiError::NotAuthorised(reason.into()))
    }

    pub fn may_connect_to(&self, vhost: &Vhost) -> bool {
        self.name().is_none_or(|name| vhost.admits(name))
    }

    pub fn sees(&self, vhost: &Vhost) -> bool {
        self.is(RequiredTag::Monitoring) || self.may_connect_to(vhost)
    }

    pub fn sees_connections_of(&self, user: &Name) -> bool {
        self.is(RequiredTag::Monitoring) || self.name() == Some(user)
    }

    pub fn principal(&self) -> Principal {
        self.name().cloned().map_or_else(Principal::system, Principal::trusted)
    }
}
