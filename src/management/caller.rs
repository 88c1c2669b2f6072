//! Who makes a request, and what their tags let them do and see.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::error::{ApiError, Result};
use super::managed_node::ManagedNode;
use crate::auth::{Authorizer, Credentials, LoginError, LoginProtocol, Origin, Principal};
use crate::auth_backends::InternalUsers;
use crate::catalog::{User, Vhost};
use crate::id::Name;

/// How many vhosts a remote authorizer is asked about at once, for one request.
const CONCURRENT_VHOST_CHECKS: usize = 16;

/// Where a request comes from. The listener attaches this to each request as an extension.
#[derive(Clone, Debug)]
pub enum RequestPeer {
    Network(Origin),
    /// A local process of root, or of the system user that the broker runs as.
    Owner,
    /// A local process of any other system user.
    Stranger,
    /// Another node of the cluster.
    Node(ForwardedCaller),
}

/// On whose behalf a node forwards a request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ForwardedCaller {
    System,
    /// One of the catalog's own users.
    User(Name),
    /// A user of another back end, whom each node logs in for itself.
    Credentials {
        authorization: Vec<u8>,
        peer: SocketAddr,
    },
}

impl RequestPeer {
    pub(super) fn origin(&self) -> Origin {
        let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        match self {
            Self::Network(origin) => origin.clone(),
            Self::Node(ForwardedCaller::Credentials { peer, .. }) => Origin::new(*peer, nowhere),
            _ => Origin::new(nowhere, nowhere),
        }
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

/// The user who has made a request. The default is nobody, for a route that needs no login.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    principal: Principal,
    tags: Vec<Name>,
}

impl Caller {
    /// The broker's own system user, who may do everything.
    pub fn system() -> Self {
        Self { principal: Principal::system(), tags: vec!["administrator".into()] }
    }

    pub async fn log_in(node: &ManagedNode, peer: &RequestPeer, headers: &HeaderMap) -> Result<Self> {
        let principal = match peer {
            RequestPeer::Owner | RequestPeer::Node(ForwardedCaller::System) => return Ok(Self::system()),
            RequestPeer::Stranger => return Err(ApiError::NotLoggedIn),
            RequestPeer::Node(ForwardedCaller::User(name)) => Principal::trusted(name.clone()),
            RequestPeer::Node(ForwardedCaller::Credentials { .. }) => {
                authenticate(node, &peer.origin(), headers).await?
            }
            RequestPeer::Network(_) if !headers.contains_key(AUTHORIZATION) => return Err(ApiError::NotLoggedIn),
            RequestPeer::Network(origin) => {
                let outcome = authenticate(node, origin, headers).await;
                node.options.settings.login.attempts.record(LoginProtocol::Http, &outcome);
                outcome?
            }
        };
        let tags = principal.tags(&node.catalog()).cloned().collect();
        Ok(Self { principal, tags })
    }

    /// Asks a remote authorizer about the vhost of the request, or about all if the answer depends on that.
    pub async fn check_vhosts(&mut self, node: &ManagedNode, peer: &RequestPeer, named: Option<&str>) {
        if !matches!(self.principal.authorizer(), Authorizer::Remote(_)) {
            return;
        }
        let matters = |name: &Name| named.map_or(!self.is(RequiredTag::Monitoring), |named| named == name.as_str());
        let vhosts = Vec::from_iter(node.catalog().vhosts().map(|vhost| vhost.definition.name.clone()).filter(matters));
        let (asker, address) = (Arc::new(self.principal.clone()), peer.origin().peer.ip());
        for part in vhosts.chunks(CONCURRENT_VHOST_CHECKS) {
            let verdicts =
                JoinSet::from_iter(
                    part.iter().cloned().map(|vhost| {
                        let asker = asker.clone();
                        async move {
                            asker.ask_authorizer(asker.vhost_check(&vhost, address, None)?).await.ok().map(|()| vhost)
                        }
                    }),
                );
            for vhost in verdicts.join_all().await.into_iter().flatten() {
                self.principal.admit_to(vhost);
            }
        }
    }

    /// How another node is told who the caller is.
    pub fn forwarded(&self, peer: &RequestPeer, headers: &HeaderMap) -> ForwardedCaller {
        match self.name() {
            None => ForwardedCaller::System,
            Some(name) if !self.principal.is_from_backend() => ForwardedCaller::User(name.clone()),
            Some(_) => ForwardedCaller::Credentials {
                authorization: headers.get(AUTHORIZATION).map_or(Vec::new(), |value| value.as_bytes().into()),
                peer: peer.origin().peer,
            },
        }
    }

    /// `None` for the system user.
    pub fn name(&self) -> Option<&Name> {
        (!self.principal.is_system()).then(|| self.principal.name())
    }

    pub fn tags(&self) -> &[Name] {
        &self.tags
    }

    pub fn is(&self, needs: RequiredTag) -> bool {
        let tags: &[&str] = match needs {
            RequiredTag::Nothing => return true,
            RequiredTag::Management => &["management", "policymaker", "monitoring"],
            RequiredTag::Policymaker => &["policymaker"],
            RequiredTag::Monitoring => &["monitoring"],
            RequiredTag::Administrator => &[],
        };
        self.tags.iter().any(|tag| tag.as_str() == "administrator" || tags.contains(&tag.as_str()))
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
        self.principal.may_enter(vhost)
    }

    pub fn sees(&self, vhost: &Vhost) -> bool {
        self.is(RequiredTag::Monitoring) || self.may_connect_to(vhost)
    }

    pub fn sees_connections_of(&self, user: &Name) -> bool {
        self.is(RequiredTag::Monitoring) || self.name() == Some(user)
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }
}

/// Checks the `Authorization` header. As in RabbitMQ, a bearer token counts as the password of a user without a name.
async fn authenticate(node: &ManagedNode, origin: &Origin, headers: &HeaderMap) -> Result<Principal> {
    let (basic, bearer) = (headers.typed_get::<Authorization<Basic>>(), headers.typed_get::<Authorization<Bearer>>());
    let credentials = match (&basic, &bearer) {
        (Some(_), _) if node.options.restrictions.forbids_passwords => {
            return Err(ApiError::NotAuthorised("HTTP access denied: basic auth disabled".into()));
        }
        (Some(basic), _) => {
            Credentials::Password { user: basic.username().as_bytes(), password: basic.password().as_bytes() }
        }
        (_, Some(bearer)) => Credentials::Password { user: b"", password: bearer.token().as_bytes() },
        _ => return Err(ApiError::NotLoggedIn),
    };
    check_credentials(node, credentials, origin).await.map_err(|cause| {
        tracing::warn!(peer = %origin.peer, user = ?credentials.claimed_user(origin), "HTTP login refused: {cause}");
        match cause {
            LoginError::NotLocal => ApiError::NotAuthorised("User can only log in via localhost".into()),
            _ => ApiError::NotLoggedIn,
        }
    })
}

async fn check_credentials(
    node: &ManagedNode,
    credentials: Credentials<'_>,
    origin: &Origin,
) -> std::result::Result<Principal, LoginError> {
    let policy = &node.options.settings.login;
    let Some(backends) = &node.options.backends else { return policy.log_in(credentials, origin, &node.catalog()) };
    let principal = backends.log_in(&credentials.to_request(origin)?, node).await?.principal;
    policy.check_origin(&principal, origin).map(|()| principal)
}

impl InternalUsers for ManagedNode {
    fn find(&self, user: &Name, password: Option<&[u8]>) -> Option<Arc<User>> {
        let catalog = self.catalog();
        match password {
            Some(password) => catalog.log_in(user.as_bytes(), password).cloned(),
            None => catalog.user(user.as_bytes()).cloned(),
        }
    }
}
