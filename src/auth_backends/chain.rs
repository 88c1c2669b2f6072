//! The list in `auth_backends`. Its entries are tried in order, and the first that accepts a login decides all that the
//! user may do.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::vhost_recheck::RecheckingAuthorizer;
use super::{CacheBackend, HttpBackend, LdapBackend, OAuth2Backend};
use crate::auth::{AcceptedLogin, Authorizer, LoginError, LoginRequest, Principal};
use crate::catalog::User;
use crate::id::Name;
use crate::limits;

/// The catalog's own users.
pub trait InternalUsers: Send + Sync {
    /// The user of that name, if the password is right. Without a password, the name is enough.
    fn find(&self, user: &Name, password: Option<&[u8]>) -> Option<Arc<User>>;
}

/// A user whom a back end has accepted.
#[derive(Clone)]
pub struct BackendUser {
    pub name: Name,
    pub tags: Vec<Name>,
    pub authorizer: Authorizer,
    /// Whether the back end `internal` has authenticated the user.
    pub is_from_catalog: bool,
}

impl BackendUser {
    pub fn new(name: Name, tags: Vec<Name>, authorizer: Authorizer) -> Self {
        Self { name, tags, is_from_catalog: matches!(authorizer, Authorizer::Catalog), authorizer }
    }
}

/// Why a back end has not accepted a login.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BackendError {
    #[error("{0}")]
    Refused(String),
    /// The back end could not tell, and may accept the same login later.
    #[error("{0}")]
    Failed(String),
}

impl BackendError {
    pub fn refused(reason: impl Into<String>) -> Self {
        Self::Refused(reason.into())
    }
}

pub type BackendOutcome = Result<BackendUser, BackendError>;

/// What a back end is asked at a login.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BackendRole {
    /// Whether the credentials are right.
    Authentication,
    /// Which permissions a user has, whom another back end has authenticated.
    Authorization,
}

#[derive(Clone)]
pub enum Backend {
    Internal,
    OAuth2(Arc<OAuth2Backend>),
    Ldap(Arc<LdapBackend>),
    Http(Arc<HttpBackend>),
    Cache(Arc<CacheBackend>),
}

impl Backend {
    fn name(&self) -> &'static str {
        match self {
            Self::Internal => "internal",
            Self::OAuth2(_) => "oauth2",
            Self::Ldap(_) => "ldap",
            Self::Http(_) => "http",
            Self::Cache(_) => "cache",
        }
    }

    pub(super) async fn log_in(
        &self,
        role: BackendRole,
        request: &LoginRequest,
        users: &dyn InternalUsers,
    ) -> BackendOutcome {
        let password_bytes = request.password.as_ref().map_or(0, Vec::len);
        let mut user = match self {
            Self::Ldap(_) | Self::Http(_) if password_bytes > limits::REMOTE_PASSWORD_BYTES => {
                return Err(BackendError::refused("the password is too long"));
            }
            Self::Internal => {
                let password = request.password.as_deref().filter(|_| role == BackendRole::Authentication);
                let user = users.find(&request.user, password).ok_or(BackendError::refused("invalid credentials"))?;
                BackendUser::new(user.name.clone(), user.tags.clone(), Authorizer::Catalog)
            }
            Self::OAuth2(backend) => backend.log_in(request.password.as_deref().unwrap_or_default()).await?,
            Self::Ldap(backend) => return backend.log_in(request).await,
            Self::Http(backend) => backend.log_in(request).await?,
            Self::Cache(backend) => return Box::pin(backend.log_in(role, request, users)).await,
        };
        // As in RabbitMQ, only LDAP adds tags when it authorizes. The catalog's tags are read where they are needed.
        if role == BackendRole::Authorization {
            user.tags.clear();
        }
        Ok(user)
    }
}

/// One entry of a chain.
#[derive(Clone)]
pub struct BackendPair {
    pub authn: Backend,
    /// `None` if `authn` also gives the permissions.
    pub authz: Option<Backend>,
}

impl BackendPair {
    pub(super) async fn log_in(&self, request: &LoginRequest, users: &dyn InternalUsers) -> BackendOutcome {
        let user = self.authn.log_in(BackendRole::Authentication, request, users).await?;
        let Some(authz) = &self.authz else { return Ok(user) };
        let request = LoginRequest { user: user.name.clone(), ..request.clone() };
        let authorized = authz.log_in(BackendRole::Authorization, &request, users).await?;
        Ok(BackendUser { tags: [user.tags, authorized.tags].concat(), authorizer: authorized.authorizer, ..user })
    }
}

#[derive(Clone)]
pub struct BackendChain(pub Vec<BackendPair>);

impl std::fmt::Debug for BackendChain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|pair| pair.authn.name())).finish()
    }
}

impl BackendChain {
    pub async fn log_in(&self, request: &LoginRequest, users: &dyn InternalUsers) -> Result<AcceptedLogin, LoginError> {
        let mut reasons = Vec::new();
        for pair in &self.0 {
            if let BackendPair { authn: Backend::Internal, authz: None } = pair
                && let Some(user) = users.find(&request.user, request.password.as_deref())
            {
                return Ok(match request.password {
                    Some(_) => Principal::with_password(&user).into(),
                    None => Principal::trusted(user.name.clone()).into(),
                });
            }
            match pair.log_in(request, users).await.and_then(accept) {
                Ok(login) => return Ok(login),
                Err(reason) => reasons.push(format!("{}: {reason}", pair.authn.name())),
            }
        }
        Err(LoginError::Backends(reasons.join("; ")))
    }
}

/// Makes the principal, and works out how long a token is still valid. One from the cache may have expired already.
pub(super) fn accept(mut user: BackendUser) -> Result<AcceptedLogin, BackendError> {
    if let Authorizer::Remote(remote) = &mut user.authorizer {
        let interval = Duration::from_millis(limits::REMOTE_PERMISSION_MILLIS);
        *remote = Arc::new(RecheckingAuthorizer::new(remote.clone(), interval));
    }
    let principal = Principal::from_backend(user.name, user.tags, user.authorizer, user.is_from_catalog);
    let Some(expires_at) = principal.token().and_then(|token| token.expires_at) else { return Ok(principal.into()) };
    let lifetime = Duration::from_secs(expires_at).checked_sub(since_1970());
    let lifetime = lifetime.ok_or(BackendError::refused("the token has expired"))?;
    Ok(AcceptedLogin { principal, lifetime_millis: lifetime.as_millis().try_into().ok() })
}

pub(super) fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
