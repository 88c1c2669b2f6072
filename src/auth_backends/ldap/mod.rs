//! RabbitMQ's LDAP back end. A login is a bind, and tags and permissions are queries on the directory.

mod backend;
mod connections;
mod evaluation;
mod query;
mod settings;
mod term;
mod variables;

pub use backend::LdapBackend;
pub use query::LdapQuery;
pub use settings::{LdapBind, LdapSettings, LdapTransport};
