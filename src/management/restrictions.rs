//! What the configuration forbids even to administrators.

use axum::http::Method;

use super::error::{ApiError, Result};
use super::routes::ApiRoute;
use crate::catalog::{Catalog, Pattern};

/// The rules and limits that the configuration sets on the API.
#[derive(Clone, Debug, Default)]
pub struct Restrictions {
    pub passwords: PasswordRules,
    pub max_vhosts: Option<u64>,
    pub max_body_bytes: Option<usize>,
    /// How long a login to the web page lasts.
    pub login_minutes: Option<u64>,
    /// Whether a request must have a bearer token, rather than a user and password.
    pub forbids_passwords: bool,
    pub forbids_operator_policy_changes: bool,
    pub forbids_replica_changes: bool,
}

impl Restrictions {
    /// Fails if the route is turned off for users. `springhare ctl` on the broker's host can still use it.
    pub(super) fn check_route(&self, route: &ApiRoute) -> Result<()> {
        let changes = |prefix| route.method != Method::GET && route.path.starts_with(prefix);
        if self.forbids_operator_policy_changes && changes("/api/operator-policies/") {
            return Err(ApiError::TurnedOff("editing of operator policies"));
        }
        if self.forbids_replica_changes && changes("/api/queues/quorum/") {
            return Err(ApiError::TurnedOff("quorum queue replica operations"));
        }
        Ok(())
    }

    pub(super) fn check_new_vhost(&self, name: &str, catalog: &Catalog) -> Result<()> {
        match self.max_vhosts {
            Some(limit) if catalog.vhosts().count() as u64 >= limit => {
                Err(ApiError::bad(format!("cannot create vhost '{name}': vhost limit of {limit} is reached")))
            }
            _ => Ok(()),
        }
    }
}

/// The rules of RabbitMQ's credential validators. They cannot be applied to a password that is given as its hash.
#[derive(Clone, Debug, Default)]
pub struct PasswordRules {
    pub min_bytes: Option<usize>,
    pub pattern: Option<Pattern>,
}

impl PasswordRules {
    /// The rule that the password breaks, if any.
    pub fn broken_by(&self, password: &str) -> Option<String> {
        if let Some(min_bytes) = self.min_bytes.filter(|min_bytes| password.len() < *min_bytes) {
            return Some(format!("minimum required password length is {min_bytes}"));
        }
        let mismatches = self.pattern.as_ref().is_some_and(|pattern| !pattern.matches(password));
        mismatches.then(|| "provided password does not match the validator regular expression".into())
    }
}
