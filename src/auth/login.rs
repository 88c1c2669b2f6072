//! Checks a client's credentials, and makes a [`Principal`] of them.

use super::{Mechanism, Origin};
use crate::catalog::{Catalog, Password};
use crate::id::Name;
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("there is no verified certificate that names a user")]
    NoCertificate,
    #[error("invalid credentials")]
    InvalidCredentials,
    #[error("this user can only connect via localhost")]
    NotLocal,
}

/// How clients may log in, and from where.
#[derive(Clone, Debug)]
pub struct LoginPolicy {
    pub mechanisms: Vec<Mechanism>,
    /// The users who may connect only from this host.
    pub loopback_users: Vec<Name>,
}

impl Default for LoginPolicy {
    fn default() -> Self {
        Self { mechanisms: vec![Mechanism::Plain, Mechanism::AmqPlain], loopback_users: vec!["guest".into()] }
    }
}

impl LoginPolicy {
    /// The mechanisms that are offered to a client. `EXTERNAL` needs TLS.
    pub fn mechanisms_for(&self, origin: &Origin) -> impl Iterator<Item = Mechanism> {
        self.mechanisms.iter().copied().filter(|mechanism| *mechanism != Mechanism::External || origin.tls.is_some())
    }

    pub fn log_in(
        &self,
        credentials: Credentials<'_>,
        origin: &Origin,
        catalog: &Catalog,
    ) -> Result<Principal, LoginError> {
        let user = match credentials {
            Credentials::Password { user, password } => catalog.log_in(user, password),
            Credentials::Certificate => {
                let name = origin.certified_user().filter(|name| !name.is_empty());
                catalog.user(name.ok_or(LoginError::NoCertificate)?.as_bytes())
            }
        };
        let user = user.ok_or(LoginError::InvalidCredentials)?;
        if !self.lets_in(&user.name, origin) {
            return Err(LoginError::NotLocal);
        }
        let password = matches!(credentials, Credentials::Password { .. }).then(|| user.password.clone());
        Ok(Principal { name: user.name.clone(), password, is_system: false })
    }

    /// Whether the user may connect from there.
    pub fn lets_in(&self, user: &Name, origin: &Origin) -> bool {
        origin.is_local() || !self.loopback_users.contains(user)
    }
}

/// The user in whose name a connection acts. The default is nobody, for a client that has not logged in yet.
#[derive(Clone, Debug, Default)]
pub struct Principal {
    name: Name,
    /// The user's password at the time when the client last proved that it knows it. `None` after any other login.
    password: Option<Password>,
    is_system: bool,
}

impl Principal {
    /// A user whose login has been checked elsewhere, such as by the management API.
    pub fn trusted(name: Name) -> Self {
        Self { name, ..Self::default() }
    }

    /// The system user that the broker runs as, who has every permission.
    pub fn system() -> Self {
        Self { is_system: true, ..Self::default() }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn is_system(&self) -> bool {
        self.is_system
    }

    /// Checks a secret that a connected client presents again.
    ///
    /// A password does not expire, so RabbitMQ takes any secret from a user who logged in with one, and client libraries
    /// rely on that. We do the same until the password is changed or cleared. From then on, the secret must be the new one.
    pub fn update_secret(&mut self, secret: &[u8], catalog: &Catalog) -> Result<(), Refusal> {
        let Some(at_login) = &self.password else { return Ok(()) };
        match catalog.user(self.name.as_bytes()).map(|user| &user.password) {
            Some(current) if current == at_login || current.is(secret) => self.password = Some(current.clone()),
            _ => return Err(RefusalKind::NotAllowed.because("New secret was refused by one of the backends")),
        }
        Ok(())
    }
}
