//! Asks a remote authorizer again about a connection's vhost, so that a user whom it no longer admits loses all rights.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::auth::{AccessCheck, RemoteAuthorizer, VerdictFuture};
use crate::id::Name;

/// The authorizer of one login.
pub struct RecheckingAuthorizer {
    inner: Arc<dyn RemoteAuthorizer>,
    interval: Duration,
    /// The last check of a vhost that was allowed, and when.
    admission: Mutex<Option<(AccessCheck, Instant)>>,
}

impl RecheckingAuthorizer {
    pub fn new(inner: Arc<dyn RemoteAuthorizer>, interval: Duration) -> Self {
        Self { inner, interval, admission: Mutex::default() }
    }

    fn admission(&self) -> MutexGuard<'_, Option<(AccessCheck, Instant)>> {
        self.admission.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn check_vhost(&self, user: &Name, tags: &[Name], check: &AccessCheck) -> Result<bool, String> {
        let is_allowed = self.inner.check(user, tags, check).await?;
        if is_allowed {
            *self.admission() = Some((check.clone(), Instant::now()));
        }
        Ok(is_allowed)
    }
}

impl RemoteAuthorizer for RecheckingAuthorizer {
    fn check<'a>(&'a self, user: &'a Name, tags: &'a [Name], check: &'a AccessCheck) -> VerdictFuture<'a> {
        Box::pin(async move {
            if matches!(check, AccessCheck::Vhost { .. }) {
                return self.check_vhost(user, tags, check).await;
            }
            let stale = self.admission().clone().filter(|(_, allowed_at)| allowed_at.elapsed() >= self.interval);
            if let Some((vhost_check, _)) = stale
                && !self.check_vhost(user, tags, &vhost_check).await?
            {
                return Ok(false);
            }
            self.inner.check(user, tags, check).await
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;
    use crate::catalog::Right;

    /// Allows every queue, and the vhost while the flag is set.
    struct Directory(AtomicBool);

    impl RemoteAuthorizer for Directory {
        fn check<'a>(&'a self, _: &'a Name, _: &'a [Name], check: &'a AccessCheck) -> VerdictFuture<'a> {
            let is_allowed = !matches!(check, AccessCheck::Vhost { .. }) || self.0.load(Ordering::Relaxed);
            Box::pin(std::future::ready(Ok(is_allowed)))
        }
    }

    #[test]
    fn a_user_who_loses_the_vhost_loses_its_queues_after_the_interval() {
        let vhost = AccessCheck::Vhost { vhost: "/".into(), peer: [127, 0, 0, 1].into(), client_id: None };
        let queue = AccessCheck::Resource {
            vhost: "/".into(),
            right: Right::Read,
            kind: "queue",
            name: "q".into(),
            client_id: None,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for (interval, keeps_queue) in [(Duration::MAX, true), (Duration::ZERO, false)] {
            let directory = Arc::new(Directory(true.into()));
            let authorizer = RecheckingAuthorizer::new(directory.clone(), interval);
            let allows = |check| runtime.block_on(authorizer.check(&"ada".into(), &[], check)).unwrap();
            assert!(allows(&vhost) && allows(&queue));
            directory.0.store(false, Ordering::Relaxed);
            assert_eq!([allows(&queue), allows(&queue)], [keeps_queue; 2]);
        }
    }
}
