//! The `auth_ldap.*` settings.

use std::time::Duration;

use super::LdapQuery;
use crate::id::Name;

/// As whom a connection to the directory acts.
#[derive(Clone)]
pub enum LdapBind {
    Anonymous,
    Simple { dn: String, password: String },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LdapTransport {
    Plain,
    Tls,
    StartTls,
}

#[derive(Clone)]
pub struct LdapSettings {
    /// Host names or addresses, in the order in which they are tried.
    pub servers: Vec<String>,
    pub port: u16,
    pub transport: LdapTransport,
    pub pool_size: usize,
    /// For a whole login, or a whole check of a permission.
    pub timeout: Duration,
    /// A connection that has been idle for this long is not used again.
    pub idle_timeout: Duration,
    pub user_dn_pattern: String,
    /// The name for the user's own bind, if it is not `user_dn_pattern`.
    pub user_bind_pattern: Option<String>,
    pub dn_lookup_attribute: Option<String>,
    pub dn_lookup_base: Option<String>,
    pub group_lookup_base: Option<String>,
    /// The bind for looking up a user's DN. `None` stands for the user's own.
    pub dn_lookup_bind: Option<LdapBind>,
    /// The bind for queries. `None` stands for the user's own.
    pub other_bind: Option<LdapBind>,
    pub vhost_access: LdapQuery,
    pub resource_access: LdapQuery,
    pub topic_access: LdapQuery,
    pub tags: Vec<(Name, LdapQuery)>,
}

impl Default for LdapSettings {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            port: 389,
            transport: LdapTransport::Plain,
            pool_size: 64,
            // This leaves the next back end some of the 10 s that a client has for its handshake.
            timeout: Duration::from_secs(8),
            idle_timeout: Duration::from_secs(300),
            user_dn_pattern: "${username}".into(),
            user_bind_pattern: None,
            dn_lookup_attribute: None,
            dn_lookup_base: None,
            group_lookup_base: None,
            dn_lookup_bind: None,
            other_bind: None,
            vhost_access: LdapQuery::Constant(true),
            resource_access: LdapQuery::Constant(true),
            topic_access: LdapQuery::Constant(true),
            tags: Vec::new(),
        }
    }
}
