//! The user in whose name a connection or a request acts, and who decides what that user may do.

use std::net::IpAddr;
use std::sync::Arc;

use super::{AccessCheck, OpenCheck, RemoteAuthorizer, TokenGrant};
use crate::catalog::{Catalog, User, Vhost};
use crate::id::Name;
use crate::refusal::{Refusal, RefusalKind};

/// Where a user's permissions come from.
#[derive(Clone, Debug)]
pub enum Authorizer {
    /// The permissions that the catalog has for a user of that name.
    Catalog,
    /// The scopes of an OAuth 2 token.
    Token(Arc<TokenGrant>),
    Remote(Arc<dyn RemoteAuthorizer>),
}

/// What the back ends have said of a user.
#[derive(Clone, Debug)]
struct BackendLogin {
    tags: Vec<Name>,
    authorizer: Authorizer,
    /// Whether the catalog has authenticated the user.
    is_from_catalog: bool,
    /// The vhosts to which a remote authorizer has admitted the user so far.
    admitted_to: Vec<Name>,
}

/// The user in whose name a connection acts. The default is nobody, for a client that has not logged in yet.
#[derive(Clone, Debug, Default)]
pub struct Principal {
    name: Name,
    /// The user at the time when the client last proved that it knows the password. `None` after any other login.
    proven_user: Option<Arc<User>>,
    /// `None` for one of the catalog's own users.
    backend_login: Option<Box<BackendLogin>>,
    is_system: bool,
}

impl Principal {
    /// A user of the catalog whose login has been checked elsewhere, or by a certificate.
    pub fn trusted(name: Name) -> Self {
        Self { name, ..Self::default() }
    }

    /// A user of the catalog who has given the right password.
    pub fn with_password(user: &Arc<User>) -> Self {
        Self { name: user.name.clone(), proven_user: Some(user.clone()), ..Self::default() }
    }

    pub fn from_backend(name: Name, tags: Vec<Name>, authorizer: Authorizer, is_from_catalog: bool) -> Self {
        let login = BackendLogin { tags, authorizer, is_from_catalog, admitted_to: Vec::new() };
        Self { name, backend_login: Some(login.into()), ..Self::default() }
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

    pub fn is_from_backend(&self) -> bool {
        self.backend_login.is_some()
    }

    /// Whether the user's password or permissions came from the catalog, which no longer has that user.
    pub(super) fn is_deleted(&self, catalog: &Catalog) -> bool {
        let uses_catalog =
            |login: &BackendLogin| login.is_from_catalog || matches!(login.authorizer, Authorizer::Catalog);
        !self.is_system
            && self.backend_login.as_deref().is_none_or(uses_catalog)
            && catalog.user(self.name.as_bytes()).is_none()
    }

    pub fn authorizer(&self) -> &Authorizer {
        self.backend_login.as_ref().map_or(&Authorizer::Catalog, |login| &login.authorizer)
    }

    pub fn token(&self) -> Option<&Arc<TokenGrant>> {
        if let Authorizer::Token(token) = self.authorizer() { Some(token) } else { None }
    }

    /// The tags from the back ends, and those in the catalog if the permissions come from there.
    pub fn tags<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Name> {
        let account = catalog.user(self.name.as_bytes()).filter(|_| matches!(self.authorizer(), Authorizer::Catalog));
        self.backend_tags().iter().chain(account.into_iter().flat_map(|user| &user.tags))
    }

    fn backend_tags(&self) -> &[Name] {
        self.backend_login.as_ref().map_or(&[], |login| &login.tags)
    }

    /// A remote authorizer must have decided [`Principal::vhost_check`] first.
    pub fn may_enter(&self, vhost: &Vhost) -> bool {
        let name = &vhost.definition.name;
        match self.backend_login.as_deref() {
            _ if self.is_system => true,
            Some(BackendLogin { authorizer: Authorizer::Token(token), .. }) => token.admits_to(name),
            Some(BackendLogin { authorizer: Authorizer::Remote(_), admitted_to, .. }) => admitted_to.contains(name),
            _ => vhost.admits(&self.name),
        }
    }

    pub fn vhost_refusal(&self, vhost: &Name) -> Refusal {
        RefusalKind::NotAllowed.because(format!("access to vhost '{vhost}' refused for user '{}'", self.name))
    }

    /// What a remote authorizer must allow before the user enters a vhost. `None` for any other authorizer.
    pub fn vhost_check(&self, vhost: &Name, peer: IpAddr, client_id: Option<&Name>) -> Option<OpenCheck> {
        matches!(self.authorizer(), Authorizer::Remote(_)).then(|| OpenCheck {
            check: AccessCheck::Vhost { vhost: vhost.clone(), peer, client_id: client_id.cloned() },
            refusal: self.vhost_refusal(vhost),
        })
    }

    /// Records that the remote authorizer has allowed [`Principal::vhost_check`].
    pub fn admit_to(&mut self, vhost: Name) {
        if let Some(login) = &mut self.backend_login {
            login.admitted_to.push(vhost);
        }
    }

    /// Asks the remote authorizer. If that cannot tell, the access is refused.
    pub async fn ask_authorizer(&self, OpenCheck { check, refusal }: OpenCheck) -> Result<(), Refusal> {
        let Authorizer::Remote(authorizer) = self.authorizer() else { return Err(refusal) };
        match authorizer.check(&self.name, self.backend_tags(), &check).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(refusal),
            Err(reason) => {
                tracing::warn!(user = ?self.name, reason, "a back end could not check a permission");
                Err(refusal.kind.because(format!("{refusal}, backend returned an error")))
            }
        }
    }

    /// Checks a secret that a client without a token presents again.
    ///
    /// A password does not expire, so RabbitMQ takes any secret from a user who logged in with one, and client libraries
    /// rely on that. We do the same until the password is changed or cleared. From then on, the secret must be the new one.
    pub fn update_secret(&mut self, secret: &[u8], catalog: &Catalog) -> Result<(), Refusal> {
        let Some(at_login) = &self.proven_user else { return Ok(()) };
        match catalog.user(self.name.as_bytes()) {
            Some(current) if current.password == at_login.password || current.password.is(secret) => {
                self.proven_user = Some(current.clone())
            }
            _ => return Err(Self::secret_refusal()),
        }
        Ok(())
    }

    /// Takes over the scopes and tags of a newer token, which must name the same user.
    pub fn refresh_token(&mut self, newer: Self) -> Result<(), Refusal> {
        if self.token().zip(newer.token()).is_none_or(|(old, new)| old.user != new.user) {
            return Err(Self::secret_refusal());
        }
        self.backend_login = newer.backend_login;
        Ok(())
    }

    pub fn secret_refusal() -> Refusal {
        RefusalKind::NotAllowed.because("New secret was refused by one of the backends")
    }
}
