//! Checks a client's credentials, and makes a [`Principal`] of them.

use super::{
    AnonymousLogin, BackendRequest, BackendSender, LoginAttempts, LoginRequest, Mechanism, Origin, Principal,
    WebSocketOpener,
};
use crate::catalog::Catalog;
use crate::id::Name;
use crate::limits;

#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    Password {
        user: &'a [u8],
        password: &'a [u8],
    },
    /// The user is the one whom the client's verified TLS certificate names.
    Certificate,
}

impl Credentials<'_> {
    /// The user whom the client claims to be, cut to a length that suits a line of the log.
    pub fn claimed_user(self, origin: &Origin) -> String {
        let name = match self {
            Self::Password { user, .. } => user,
            Self::Certificate => origin.certified_user().map_or(&[][..], |name| name.as_bytes()),
        };
        String::from_utf8_lossy(&name[..name.len().min(limits::NAME_BYTES)]).into_owned()
    }

    /// The credentials as the back ends take them.
    pub fn to_request(self, origin: &Origin) -> Result<LoginRequest, LoginError> {
        let (user, password) = match self {
            Self::Password { user, password } => {
                let user = str::from_utf8(user).ok().filter(|user| user.len() <= limits::NAME_BYTES);
                (user.ok_or(LoginError::InvalidCredentials)?.into(), Some(password.to_vec()))
            }
            Self::Certificate => (certified_user(origin)?.clone(), None),
        };
        Ok(LoginRequest { user, password, vhost: None, client_id: None })
    }
}

fn certified_user(origin: &Origin) -> Result<&Name, LoginError> {
    origin.certified_user().filter(|name| !name.is_empty()).ok_or(LoginError::NoCertificate)
}

/// Why a login fails. The text is for the log, and the client is not told it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("there is no verified certificate that names a user")]
    NoCertificate,
    #[error("invalid credentials")]
    InvalidCredentials,
    #[error("this user can only connect via localhost")]
    NotLocal,
    /// The reason of each back end.
    #[error("{0}")]
    Backends(String),
}

/// How clients may log in, and from where.
#[derive(Clone, Debug)]
pub struct LoginPolicy {
    pub mechanisms: Vec<Mechanism>,
    pub anonymous: AnonymousLogin,
    /// The users who may connect only from this host.
    pub loopback_users: Vec<Name>,
    /// Whether `auth_backends` names anything but the catalog's own users. Logins then go to the back ends' thread.
    pub uses_backends: bool,
    /// Present if clients or the management API use such a back end.
    pub backend_sender: Option<BackendSender>,
    pub attempts: LoginAttempts,
}

impl Default for LoginPolicy {
    fn default() -> Self {
        Self {
            mechanisms: vec![Mechanism::Plain, Mechanism::AmqPlain, Mechanism::Anonymous],
            anonymous: AnonymousLogin::default(),
            loopback_users: vec!["guest".into()],
            uses_backends: false,
            backend_sender: None,
            attempts: LoginAttempts::default(),
        }
    }
}

impl LoginPolicy {
    /// The mechanisms that are offered to a client. `EXTERNAL` needs TLS.
    pub fn mechanisms_for(&self, origin: &Origin) -> impl Iterator<Item = Mechanism> {
        self.mechanisms.iter().copied().filter(|mechanism| match mechanism {
            Mechanism::External => origin.tls.is_some(),
            Mechanism::Anonymous => self.anonymous.user.is_some(),
            _ => true,
        })
    }

    /// Logs in one of the catalog's own users.
    pub fn log_in(
        &self,
        credentials: Credentials<'_>,
        origin: &Origin,
        catalog: &Catalog,
    ) -> Result<Principal, LoginError> {
        let principal = match credentials {
            Credentials::Password { user, password } => catalog.log_in(user, password).map(Principal::with_password),
            Credentials::Certificate => {
                catalog.user(certified_user(origin)?.as_bytes()).map(|user| Principal::trusted(user.name.clone()))
            }
        };
        let principal = principal.ok_or(LoginError::InvalidCredentials)?;
        self.check_origin(&principal, origin)?;
        Ok(principal)
    }

    /// Refuses a loopback user who connects from another host, whichever back end has accepted the login.
    pub fn check_origin(&self, principal: &Principal, origin: &Origin) -> Result<(), LoginError> {
        if self.lets_in(principal.name(), origin) {
            return Ok(());
        }
        if origin.web_socket == Some(WebSocketOpener::ForeignPage) {
            tracing::warn!(peer = %origin.peer, "a WebSocket counts as local only if its Origin is localhost or absent");
        }
        Err(LoginError::NotLocal)
    }

    /// Whether the user may connect from there.
    pub fn lets_in(&self, user: &Name, origin: &Origin) -> bool {
        origin.is_local() || !self.loopback_users.contains(user)
    }

    pub fn ask_backends(&self, request: BackendRequest) {
        self.backend_sender.as_ref().expect("only a broker with back ends has anything to ask them").send(request);
    }
}
