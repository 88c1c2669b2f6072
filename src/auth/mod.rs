//! Who is logging in, and what they may touch. Every front end and the management API use these same checks.
//!
//! The catalog's own users are checked here, at once. Any other back end may be slow, so a shard sends it a
//! [`BackendRequest`], and goes on with its other connections until the answer comes.

mod attempts;
mod backend;
mod backend_access;
mod client_id_pattern;
mod login;
mod origin;
mod permissions;
mod principal;
mod sasl;
mod scopes;

pub use attempts::{AttemptCounts, LoginAttempts, LoginProtocol};
pub use backend::{
    AcceptedLogin, AccessCheck, BackendAnswer, BackendRequest, BackendSender, LoginRequest, OpenCheck,
    RemoteAuthorizer, VerdictFuture,
};
pub use login::{Credentials, LoginError, LoginPolicy};
pub use origin::{Origin, TlsFacts, WebSocketOpener};
pub use permissions::Permissions;
pub use principal::{Authorizer, Principal};
pub use sasl::{AnonymousLogin, CHALLENGE, Mechanism, SaslResponse, challenged_password};
pub use scopes::{TokenGrant, Wildcard};
