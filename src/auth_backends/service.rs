//! The thread that answers the shards' requests to the back ends.

use std::io;
use std::sync::Arc;

use tokio::runtime::{self, Runtime};
use tokio::sync::mpsc;

use super::chain::accept;
use super::{BackendChain, InternalUsers, OAuth2Backend};
use crate::auth::{AcceptedLogin, BackendAnswer, BackendRequest, BackendSender, LoginError};
use crate::shard::ShardHandles;

/// The requests that the shards have sent. A connection or session has at most one under way, which bounds them.
pub struct PendingRequests(mpsc::UnboundedReceiver<BackendRequest>);

impl PendingRequests {
    /// The shards need the sender before the service can start.
    pub fn new() -> (BackendSender, Self) {
        let (sender, receiver) = mpsc::unbounded_channel();
        // A send fails only when the broker stops.
        (BackendSender::new(move |request| _ = sender.send(request)), Self(receiver))
    }
}

/// What the thread needs to answer.
pub struct BackendService {
    pub chain: BackendChain,
    pub oauth2: Option<Arc<OAuth2Backend>>,
    pub users: Arc<dyn InternalUsers>,
    pub shards: ShardHandles,
}

impl BackendService {
    /// The service runs until the returned runtime is shut down.
    pub fn start(self, PendingRequests(mut requests): PendingRequests) -> io::Result<Runtime> {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).thread_name("logins").enable_all().build()?;
        let service = Arc::new(self);
        runtime.spawn(async move {
            while let Some(request) = requests.recv().await {
                tokio::spawn(service.clone().answer(request));
            }
        });
        Ok(runtime)
    }

    async fn answer(self: Arc<Self>, request: BackendRequest) {
        let (id, answer) = match request {
            BackendRequest::LogIn(id, request) => {
                (id, BackendAnswer::Login(self.chain.log_in(&request, &*self.users).await))
            }
            BackendRequest::RefreshToken(id, token) => (id, BackendAnswer::Token(self.verify(&token).await)),
            BackendRequest::EnterVhost(id, principal, check) => {
                (id, BackendAnswer::Vhost(principal.ask_authorizer(check).await))
            }
            BackendRequest::Check(session, principal, check) => {
                let verdict = principal.ask_authorizer(check).await;
                return self.shards.operate(session.shard, move |mut shard| shard.answer_session(session, verdict));
            }
        };
        self.shards.operate(id.shard, move |mut shard| shard.answer_connection(id, answer));
    }

    async fn verify(&self, token: &[u8]) -> Result<AcceptedLogin, LoginError> {
        let backend = self.oauth2.as_ref().ok_or(LoginError::InvalidCredentials)?;
        backend.log_in(token).await.and_then(accept).map_err(|error| LoginError::Backends(error.to_string()))
    }
}
