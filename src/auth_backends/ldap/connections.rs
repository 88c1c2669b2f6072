//! The connections to the directory's servers. Every use starts with a bind, so none acts as its previous user.

use std::net::Ipv6Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use ldap3::asn1::StructureTag;
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, Scope};
use rustls::ClientConfig;
use tokio::time::timeout;

use super::{LdapBind, LdapSettings, LdapTransport};
use crate::auth_backends::chain::BackendError;

/// The result codes of RFC 4511 that are an answer, and not a failure of the server.
const NO_SUCH_OBJECT: u32 = 32;
const INVALID_DN_SYNTAX: u32 = 34;
const INVALID_CREDENTIALS: u32 = 49;

/// The name for asking for no attribute at all.
pub const NO_ATTRIBUTES: &str = "1.1";

/// An entry that a search has found, with the values of the one attribute that was asked for.
pub struct DirectoryEntry {
    pub dn: String,
    pub values: Vec<String>,
}

impl DirectoryEntry {
    /// The library's own function for this panics on a malformed entry.
    fn decode(entry: StructureTag) -> Option<Self> {
        let text = |tag: StructureTag| String::from_utf8(tag.expect_primitive()?).ok();
        let [dn, attributes] = entry.expect_constructed()?.try_into().ok()?;
        let mut values = Vec::new();
        for attribute in attributes.expect_constructed()? {
            let [_, set] = attribute.expect_constructed()?.try_into().ok()?;
            values.extend(set.expect_constructed()?.into_iter().filter_map(text));
        }
        Some(Self { dn: text(dn)?, values })
    }
}

/// Dropping it closes the connection.
pub struct LdapConnection(Ldap);

impl LdapConnection {
    pub async fn bind(&mut self, bind: &LdapBind) -> Result<(), BackendError> {
        let result = match bind {
            LdapBind::Anonymous => self.0.simple_bind("", "").await,
            LdapBind::Simple { dn, password } => self.0.simple_bind(dn, password).await,
        };
        let result = result.map_err(|error| BackendError::Failed(format!("cannot bind: {error}")))?;
        match result.rc {
            0 => Ok(()),
            NO_SUCH_OBJECT | INVALID_DN_SYNTAX | INVALID_CREDENTIALS => {
                Err(BackendError::refused("invalid credentials"))
            }
            _ => Err(BackendError::Failed(format!("cannot bind: {result}"))),
        }
    }

    /// `None` if there is no entry `base`.
    pub async fn search(
        &mut self,
        base: &str,
        scope: Scope,
        filter: &str,
        attribute: &str,
    ) -> Result<Option<Vec<DirectoryEntry>>, String> {
        let found = self.0.search(base, scope, filter, [attribute]).await;
        let ldap3::SearchResult(entries, result) = found.map_err(|error| format!("cannot search: {error}"))?;
        match result.rc {
            0 => {
                let entries = entries.into_iter().map(|entry| DirectoryEntry::decode(entry.0));
                Ok(Some(entries.collect::<Option<_>>().ok_or("the server has sent a malformed entry")?))
            }
            NO_SUCH_OBJECT | INVALID_DN_SYNTAX => Ok(None),
            _ => Err(format!("cannot search: {result}")),
        }
    }
}

/// The idle connections, each with the time of its last use. The most recently used one comes last.
pub struct LdapPool {
    idle: Mutex<Vec<(LdapConnection, Instant)>>,
    tls: Option<Arc<ClientConfig>>,
}

impl LdapPool {
    pub fn new(tls: Option<ClientConfig>) -> Self {
        Self { idle: Mutex::default(), tls: tls.map(Arc::new) }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(LdapConnection, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A connection on which this bind has succeeded. Each server that is tried gets an equal share of the timeout.
    pub async fn take(&self, bind: &LdapBind, settings: &LdapSettings) -> Result<LdapConnection, BackendError> {
        self.idle().retain(|(_, last_use)| last_use.elapsed() < settings.idle_timeout);
        let reused = self.idle().pop();
        if let Some((mut connection, _)) = reused {
            match timeout(settings.timeout / 3, connection.bind(bind)).await {
                Ok(Ok(())) => return Ok(connection),
                Ok(Err(refusal @ BackendError::Refused(_))) => {
                    self.put_back(connection, settings);
                    return Err(refusal);
                }
                // The other idle connections are older, and have probably broken too.
                _ => self.idle().clear(),
            }
        }
        let mut failures = Vec::new();
        for server in &settings.servers {
            let attempt = async {
                let mut connection = self.connect(server, settings).await.map_err(BackendError::Failed)?;
                connection.bind(bind).await.map(|()| connection)
            };
            match timeout(settings.timeout / settings.servers.len() as u32, attempt).await {
                Ok(Err(BackendError::Failed(reason))) => failures.push(format!("{server}: {reason}")),
                Err(_) => failures.push(format!("{server}: no answer in time")),
                Ok(outcome) => return outcome,
            }
        }
        Err(BackendError::Failed(failures.join(", ")))
    }

    pub fn put_back(&self, connection: LdapConnection, settings: &LdapSettings) {
        if !settings.idle_timeout.is_zero() {
            self.idle().push((connection, Instant::now()));
        }
    }

    async fn connect(&self, server: &str, settings: &LdapSettings) -> Result<LdapConnection, String> {
        let scheme = if settings.transport == LdapTransport::Tls { "ldaps" } else { "ldap" };
        let host = if server.parse::<Ipv6Addr>().is_ok() { &format!("[{server}]") } else { server };
        let mut options = LdapConnSettings::new().set_starttls(settings.transport == LdapTransport::StartTls);
        if let Some(tls) = &self.tls {
            options = options.set_config(tls.clone());
        }
        let connected = LdapConnAsync::with_settings(options, &format!("{scheme}://{host}:{}", settings.port)).await;
        let (driver, handle) = connected.map_err(|error| format!("cannot connect: {error}"))?;
        // The driver ends when the handle is dropped. Its errors reach whoever uses the handle.
        tokio::spawn(driver.drive());
        Ok(LdapConnection(handle))
    }
}
