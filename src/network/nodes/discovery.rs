//! Where a new node looks for its peers, if RabbitMQ's peer discovery is configured.

use std::collections::BTreeSet;
use std::io;

use super::handshake::HANDSHAKE_TIMEOUT;

/// The result of the `cluster_formation` settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerDiscovery {
    pub source: PeerSource,
    /// How many new nodes must have answered, including this one, before a cluster is founded.
    pub cluster_size: usize,
    /// The host and port at which the other nodes reach this one.
    pub own_address: String,
}

/// Where the addresses of the peers come from. This node's own may be among them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PeerSource {
    /// These hosts and ports.
    Listed(BTreeSet<String>),
    /// Every address of this host name, with this port.
    Dns { hostname: String, port: u16 },
}

impl PeerSource {
    /// The addresses to ask now. A name in DNS is resolved each time, since nodes appear in it as they start.
    pub async fn addresses(&self) -> io::Result<BTreeSet<String>> {
        match self {
            Self::Listed(addresses) => Ok(addresses.clone()),
            Self::Dns { hostname, port } => {
                let lookup = tokio::net::lookup_host((hostname.as_str(), *port));
                let found =
                    tokio::time::timeout(HANDSHAKE_TIMEOUT, lookup).await.unwrap_or_else(|late| Err(late.into()));
                let found = found.map_err(|error| io::Error::other(format!("cannot resolve {hostname}: {error}")))?;
                Ok(found.map(|address| address.to_string()).collect())
            }
        }
    }
}
