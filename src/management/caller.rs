//! Who makes a request, and what their tags let them do and see.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::http::HeaderMap;
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};

use super::error::{Error, Result};
use super::node::Node;
use crate::catalog::{Resource, Right, User, Vhost};
use crate::connection::Origin;
use crate::id::Name;

/// Where a request comes from. Each must carry this as an extension.
#[derive(Clone, Debug)]
pub enum Peer {
    Network(Origin),
    /// The system user that the broker runs as, or root.
    Owner,
    /// Any other system user.
    Stranger,
    /// Another node of the cluster, for this user or else for its own system user.
    Node(Option<Name>),
}

impl Peer {
    pub(super) fn origin(&self) -> Origin {
        let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        if let Self::Network(origin) = self { origin.clone() } else { Origin::new(nowhere, nowhere) }
    }
}

/// The least tag that a route needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

/// `None` is the broker's own system user, who may do everything.
#[derive(Clone, Debug)]
pub struct Caller(pub Option<Arc<User>>);

impl Caller {
    pub fn log_in(node: &Node, peer: &Peer, headers: &HeaderMap) -> Result<Self> {
        let origin = match peer {
            Peer::Owner | Peer::Node(None) => return Ok(Self(None)),
            Peer::Node(Some(name)) => {
                return Ok(Self(Some(node.catalog().user(name.as_bytes()).ok_or(Error::NotLoggedIn)?.clone())));
            }
            Peer::Stranger => return Err(Error::NotLoggedIn),
            Peer::Network(origin) => origin,
        };
        let given = headers.typed_get::<Authorization<Basic>>().ok_or(Error::NotLoggedIn)?;
        let user = node.catalog().log_in(given.username().as_bytes(), given.password().as_bytes()).cloned();
        let error = match user {
            Some(user) if node.options.settings.lets_in(&user.name, origin) => return Ok(Self(Some(user))),
            Some(_) => Error::NotAuthorised("User can only log in via localhost".into()),
            None => Error::NotLoggedIn,
        };
        let user = &given.username()[..given.username().floor_char_boundary(255)];
        tracing::warn!(peer = %origin.peer, ?user, "HTTP login refused: {error}");
        Err(error)
    }

    pub fn name(&self) -> Option<&Name> {
        self.0.as_ref().map(|user| &user.name)
    }

    pub fn is(&self, needs: Needs) -> bool {
        let tags: &[&str] = match needs {
            Needs::Nothing => return true,
            Needs::Management => &["management", "policymaker", "monitoring"],
            Needs::Policymaker => &["policymaker"],
            Needs::Monitoring => &["monitoring"],
            Needs::Administrator => &[],
        };
        self.0.as_ref().is_none_or(|user| tags.iter().chain(&["administrator"]).any(|tag| user.has_tag(tag)))
    }

    pub fn check(&self, needs: Needs) -> Result<()> {
        let reason = match needs {
            _ if self.is(needs) => return Ok(()),
            _ if !self.is(Needs::Management) => "Not management user",
            Needs::Policymaker => "Not policymaker user",
            Needs::Monitoring => "Not monitor user",
            _ => "Not administrator user",
        };
        Err(Error::NotAuthorised(reason.into()))
    }

    pub fn may_connect_to(&self, vhost: &Vhost) -> bool {
        self.name().is_none_or(|name| vhost.admits(name))
    }

    pub fn sees(&self, vhost: &Vhost) -> bool {
        self.is(Needs::Monitoring) || self.may_connect_to(vhost)
    }

    pub fn sees_connections_of(&self, user: &Name) -> bool {
        self.is(Needs::Monitoring) || self.name() == Some(user)
    }

    /// For what goes beyond AMQP, and so is not checked by a connection.
    pub fn check_right(&self, right: Right, kind: &'static str, name: &str, vhost: &Vhost) -> Result<()> {
        let Some(user) = self.name() else { return Ok(()) };
        if vhost.grant(user).and_then(|it| it.permission.as_ref()).is_some_and(|it| it.pattern(right).grants(name)) {
            return Ok(());
        }
        let resource = Resource { kind, name, vhost: &vhost.definition.name };
        Err(Error::NotAuthorised(format!("{} access to {resource} refused for user '{user}'", right.name())))
    }
}
