//! Logs a user in against the directory, and checks that user's permissions afterwards.

use std::sync::Arc;

use ldap3::Scope;
use rustls::ClientConfig;

use super::connections::{LdapConnection, LdapPool, NO_ATTRIBUTES};
use super::evaluation::{QueryEvaluator, equality_filter};
use super::variables::LdapVariables;
use super::{LdapBind, LdapQuery, LdapSettings};
use crate::auth::{AccessCheck, Authorizer, LoginRequest, RemoteAuthorizer, VerdictFuture};
use crate::auth_backends::chain::{BackendError, BackendOutcome, BackendUser};
use crate::auth_backends::request_limit::RequestLimit;
use crate::id::Name;

pub struct LdapBackend {
    settings: LdapSettings,
    pool: LdapPool,
    limit: RequestLimit,
}

impl LdapBackend {
    /// `tls` must be given unless the transport is plain.
    pub fn new(settings: LdapSettings, tls: Option<ClientConfig>) -> Self {
        Self { pool: LdapPool::new(tls), limit: RequestLimit::new(settings.pool_size, settings.timeout), settings }
    }

    pub(in crate::auth_backends) async fn log_in(self: &Arc<Self>, request: &LoginRequest) -> BackendOutcome {
        let password = request.password.as_deref().map(str::from_utf8).transpose();
        let password = password.map_err(|_| BackendError::refused("the password is not UTF-8"))?;
        // A server takes a bind with an empty password as an anonymous one, and reports success.
        if request.user.is_empty() || password == Some("") {
            return Err(BackendError::refused("the name or the password is empty"));
        }
        let attempt = async { Ok(self.bind_and_read_tags(request, password).await) };
        self.limit.run(attempt).await.map_err(BackendError::Failed)?
    }

    async fn bind_and_read_tags(self: &Arc<Self>, request: &LoginRequest, password: Option<&str>) -> BackendOutcome {
        let name = &request.user;
        let mut variables = LdapVariables::of_user(name);
        let (mut connection, dn, own_bind) = self.authenticate(&variables, password).await?;
        if let Some(other_bind) = &self.settings.other_bind {
            connection.bind(other_bind).await.map_err(|error| failed_setting("other_bind", &error))?;
        }
        let bind = self.settings.other_bind.clone().or(own_bind).ok_or_else(needs_other_bind)?;
        variables.set("user_dn", &dn);
        let mut tag_variables = variables.clone();
        if let Some(vhost) = &request.vhost {
            tag_variables.set("vhost", vhost);
        }
        let user = LdapUser { backend: self.clone(), dn, bind, variables };
        let (mut tags, mut has_failed) = (Vec::new(), false);
        for (tag, query) in &self.settings.tags {
            match user.evaluator(&mut connection, &tag_variables).holds(query).await {
                Ok(holds) => tags.extend(holds.then(|| tag.clone())),
                // As in RabbitMQ, the user gets in without that tag.
                Err(reason) => {
                    tracing::warn!(user = ?name, ?tag, reason, "the LDAP query for a tag has failed");
                    has_failed = true;
                }
            }
        }
        if !has_failed {
            self.pool.put_back(connection, &self.settings);
        }
        Ok(BackendUser::new(name.clone(), tags, Authorizer::Remote(Arc::new(user))))
    }

    /// Returns a connection, the user's DN, and the bind by which the password was checked, if there is a password.
    async fn authenticate(
        &self,
        variables: &LdapVariables,
        password: Option<&str>,
    ) -> Result<(LdapConnection, String, Option<LdapBind>), BackendError> {
        let settings = &self.settings;
        let bind_as = |dn: String| password.map(|password| LdapBind::Simple { dn, password: password.into() });
        if let Some(lookup_bind) = settings.dn_lookup_bind.as_ref().filter(|_| settings.dn_lookup_attribute.is_some()) {
            let taken = self.pool.take(lookup_bind, settings).await;
            let mut connection = taken.map_err(|error| failed_setting("dn_lookup_bind", &error))?;
            let dn = self.find_dn(&mut connection, variables).await?;
            let own_bind = bind_as(dn.clone());
            if let Some(own_bind) = &own_bind {
                connection.bind(own_bind).await?;
            }
            return Ok((connection, dn, own_bind));
        }
        let pattern = settings.user_bind_pattern.as_ref().unwrap_or(&settings.user_dn_pattern);
        let own_bind = bind_as(variables.fill_dn(pattern));
        let first_bind = own_bind.as_ref().or(settings.other_bind.as_ref()).ok_or_else(needs_other_bind)?;
        let mut connection = self.pool.take(first_bind, settings).await?;
        let dn = self.find_dn(&mut connection, variables).await?;
        Ok((connection, dn, own_bind))
    }

    /// As in RabbitMQ, the DN comes from `user_dn_pattern` unless a look-up finds exactly one entry.
    async fn find_dn(
        &self,
        connection: &mut LdapConnection,
        variables: &LdapVariables,
    ) -> Result<String, BackendError> {
        let LdapSettings { dn_lookup_attribute, dn_lookup_base, user_dn_pattern, .. } = &self.settings;
        if let (Some(attribute), Some(base)) = (dn_lookup_attribute, dn_lookup_base) {
            let filter = equality_filter(attribute, &variables.fill(user_dn_pattern));
            let found = connection.search(base, Scope::Subtree, &filter, NO_ATTRIBUTES).await;
            let found = found.map_err(BackendError::Failed)?;
            if let [entry] = &found.ok_or(BackendError::Failed("dn_lookup_base does not exist".into()))?[..] {
                return Ok(entry.dn.clone());
            }
        }
        Ok(variables.fill_dn(user_dn_pattern))
    }
}

fn needs_other_bind() -> BackendError {
    BackendError::refused("a login without a password needs auth_ldap.other_bind")
}

/// A bind from the settings has failed, which says nothing about the user.
fn failed_setting(key: &str, error: &BackendError) -> BackendError {
    BackendError::Failed(format!("auth_ldap.{key}: {error}"))
}

/// A user who has logged in, with the bind under which that user's queries run.
struct LdapUser {
    backend: Arc<LdapBackend>,
    dn: String,
    bind: LdapBind,
    variables: LdapVariables,
}

impl LdapUser {
    fn evaluator<'a>(&'a self, connection: &'a mut LdapConnection, variables: &'a LdapVariables) -> QueryEvaluator<'a> {
        let LdapSettings { group_lookup_base, dn_lookup_base, .. } = &self.backend.settings;
        let group_base = group_lookup_base.as_deref().or(dn_lookup_base.as_deref());
        QueryEvaluator { connection, variables, user_dn: &self.dn, group_base }
    }
}

impl RemoteAuthorizer for LdapUser {
    fn check<'a>(&'a self, _: &'a Name, _: &'a [Name], check: &'a AccessCheck) -> VerdictFuture<'a> {
        let LdapBackend { settings, pool, limit } = &*self.backend;
        let query = match check {
            AccessCheck::Vhost { .. } => &settings.vhost_access,
            AccessCheck::Resource { .. } => &settings.resource_access,
            AccessCheck::Topic { .. } => &settings.topic_access,
        };
        // The user's own bind shows that the user still exists, so it is repeated for a vhost whatever the query is.
        let needs_bind = matches!(check, AccessCheck::Vhost { .. }) && settings.other_bind.is_none();
        if let (LdapQuery::Constant(is_allowed), false) = (query, needs_bind) {
            return Box::pin(std::future::ready(Ok(*is_allowed)));
        }
        Box::pin(limit.run(async move {
            let mut connection = pool.take(&self.bind, settings).await.map_err(|error| error.to_string())?;
            let variables = self.variables.clone().with_check(check);
            let is_allowed = self.evaluator(&mut connection, &variables).holds(query).await?;
            pool.put_back(connection, settings);
            Ok(is_allowed)
        }))
    }
}
