//! RabbitMQ's OAuth 2 back end. The password is a signed JSON Web Token, whose scopes are the tags and permissions.

mod backend;
mod provider;
mod resource_server;
mod rich_authorization;

pub use backend::OAuth2Backend;
pub use provider::{OAuth2Provider, ProviderEndpoint, ProviderSettings, read_signing_key};
pub use resource_server::ResourceServer;
