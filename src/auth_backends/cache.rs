//! RabbitMQ's caching back end: it remembers for a while what another back end has answered. It never remembers a
//! failure to answer.

use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::chain::{BackendError, BackendOutcome, BackendPair, BackendRole, InternalUsers};
use crate::auth::{AccessCheck, Authorizer, LoginRequest, RemoteAuthorizer, VerdictFuture};
use crate::id::Name;
use crate::limits;

/// The `auth_cache.*` settings.
#[derive(Clone, Copy)]
pub struct CacheSettings {
    pub ttl: Duration,
    pub caches_refusals: bool,
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self { ttl: Duration::from_secs(15), caches_refusals: false }
    }
}

/// Answers with the times at which they expire. When it is full, a new one replaces a random one.
struct ExpiringAnswers<K, V>(Mutex<IndexMap<K, (V, Instant), foldhash::fast::RandomState>>);

impl<K: Hash + Eq, V: Clone> ExpiringAnswers<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn lock(&self) -> MutexGuard<'_, IndexMap<K, (V, Instant), foldhash::fast::RandomState>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, key: &K) -> Option<V> {
        self.lock().get(key).filter(|(_, expiry)| Instant::now() < *expiry).map(|(answer, _)| answer.clone())
    }

    fn insert(&self, key: K, answer: V, ttl: Duration) {
        let mut answers = self.lock();
        // Each insert looks at two entries, which keeps the expired ones from piling up.
        for _ in 0..2.min(answers.len()) {
            let index = fastrand::usize(..answers.len());
            if answers.len() >= limits::CACHED_BACKEND_ANSWERS || answers[index].1 <= Instant::now() {
                answers.swap_remove_index(index);
            }
        }
        answers.insert(key, (answer, Instant::now() + ttl));
    }
}

/// The role, the user, a digest of the password, and the vhost and the client id.
type LoginKey = (BackendRole, Name, Option<[u8; 32]>, [Option<Name>; 2]);
/// The user, the user's tags and the check.
type CheckKey = (Name, Vec<Name>, AccessCheck);

pub struct CacheBackend {
    settings: CacheSettings,
    cached: BackendPair,
    logins: ExpiringAnswers<LoginKey, BackendOutcome>,
    checks: Arc<ExpiringAnswers<CheckKey, bool>>,
}

impl CacheBackend {
    pub fn new(settings: CacheSettings, cached: BackendPair) -> Self {
        Self { settings, cached, logins: ExpiringAnswers::new(), checks: ExpiringAnswers::new().into() }
    }

    pub(super) async fn log_in(
        &self,
        role: BackendRole,
        request: &LoginRequest,
        users: &dyn InternalUsers,
    ) -> BackendOutcome {
        let digest = request.password.as_ref().map(|it| Sha256::digest(it).into());
        let key = (role, request.user.clone(), digest, [request.vhost.clone(), request.client_id.clone()]);
        if let Some(outcome) = self.logins.get(&key) {
            return outcome;
        }
        let mut outcome = match role {
            BackendRole::Authentication => self.cached.log_in(request, users).await,
            BackendRole::Authorization => {
                self.cached.authz.as_ref().unwrap_or(&self.cached.authn).log_in(role, request, users).await
            }
        };
        if let Ok(user) = &mut outcome
            && let Authorizer::Remote(authorizer) = &mut user.authorizer
        {
            let cached = authorizer.clone();
            *authorizer = Arc::new(CachingAuthorizer { settings: self.settings, cached, checks: self.checks.clone() });
        }
        if outcome.is_ok() || self.settings.caches_refusals && matches!(outcome, Err(BackendError::Refused(_))) {
            self.logins.insert(key, outcome.clone(), self.settings.ttl);
        }
        outcome
    }
}

struct CachingAuthorizer {
    settings: CacheSettings,
    cached: Arc<dyn RemoteAuthorizer>,
    checks: Arc<ExpiringAnswers<CheckKey, bool>>,
}

impl RemoteAuthorizer for CachingAuthorizer {
    fn check<'a>(&'a self, user: &'a Name, tags: &'a [Name], check: &'a AccessCheck) -> VerdictFuture<'a> {
        Box::pin(async move {
            let key = (user.clone(), tags.to_vec(), check.clone());
            if let Some(is_allowed) = self.checks.get(&key) {
                return Ok(is_allowed);
            }
            let is_allowed = self.cached.check(user, tags, check).await?;
            if is_allowed || self.settings.caches_refusals {
                self.checks.insert(key, is_allowed, self.settings.ttl);
            }
            Ok(is_allowed)
        })
    }
}
