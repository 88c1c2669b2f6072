//! Bounds the memory of the management responses that one connection has yet to send.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use wire::amqp10::condition;

use crate::frontend::amqp10::error::{ErrorScope, Result};
use crate::limits;

/// The count is atomic only because a connection may move to another shard.
#[derive(Clone, Debug, Default)]
pub struct UnsentResponses(Arc<AtomicUsize>);

struct CountedResponse(Vec<u8>, UnsentResponses);

impl UnsentResponses {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// The response counts until it is dropped, whether it has been sent or its link has closed.
    pub fn add(&self, response: Vec<u8>) -> Result<Bytes> {
        if self.bytes() > limits::UNSENT_REPLY_BYTES {
            let reason = "the responses of the management node that wait to be sent are too large";
            return Err(ErrorScope::Session.error(condition::RESOURCE_LIMIT_EXCEEDED, reason));
        }
        self.0.fetch_add(response.len(), Relaxed);
        Ok(Bytes::from_owner(CountedResponse(response, self.clone())))
    }
}

impl AsRef<[u8]> for CountedResponse {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for CountedResponse {
    fn drop(&mut self) {
        let Self(response, UnsentResponses(total)) = self;
        total.fetch_sub(response.len(), Relaxed);
    }
}
