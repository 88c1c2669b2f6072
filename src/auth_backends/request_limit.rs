//! Bounds the requests to one back end, so that a slow one holds a bounded number of sockets and tasks.

use std::time::Duration;

use tokio::sync::Semaphore;

use crate::limits;

pub struct RequestLimit {
    running: Semaphore,
    /// For the requests that run, and those that wait for their turn.
    admitted: Semaphore,
    timeout: Duration,
}

impl RequestLimit {
    pub fn new(concurrent: usize, timeout: Duration) -> Self {
        Self { running: Semaphore::new(concurrent), admitted: Semaphore::new(limits::BACKEND_REQUESTS), timeout }
    }

    /// Runs `request` when its turn has come. The timeout includes the wait for that.
    pub async fn run<T>(&self, request: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        let _admitted = self.admitted.try_acquire().map_err(|_| "too many requests wait for the server")?;
        let in_turn = async {
            let _running = self.running.acquire().await;
            request.await
        };
        let timed_out = |_| format!("the server has not answered within {} ms", self.timeout.as_millis());
        tokio::time::timeout(self.timeout, in_turn).await.map_err(timed_out)?
    }
}
