//! The back ends that `auth_backends` can name: OAuth 2, LDAP, HTTP, a cache, and the catalog's own users.
//!
//! They may wait for a server, so none of this runs on a shard. Each request has a timeout, and a back end that fails
//! or does not answer lets nobody in.

mod cache;
mod chain;
mod http;
mod http_client;
mod ldap;
mod oauth2;
mod request_limit;
mod service;
mod vhost_recheck;

pub use cache::{CacheBackend, CacheSettings};
pub use chain::{Backend, BackendChain, BackendPair, InternalUsers};
pub use http::{HttpBackend, HttpBackendSettings};
pub use ldap::{LdapBackend, LdapBind, LdapQuery, LdapSettings, LdapTransport};
pub use oauth2::{OAuth2Backend, OAuth2Provider, ProviderEndpoint, ProviderSettings, ResourceServer, read_signing_key};
pub use service::{BackendService, PendingRequests};
