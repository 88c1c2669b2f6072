//! Where a connection comes from, as far as that is known before its first byte of AMQP.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use crate::id::Name;

#[derive(Debug)]
pub enum Entrance {
    Network(Origin),
    /// The management API acts for a user whom it knows, or with `None` for the broker's own system user. Such a
    /// connection is open from the start, is not listed, and counts towards no limit.
    Management {
        origin: Origin,
        user: Option<Name>,
        vhost: Name,
    },
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// The load balancer that has given these two addresses.
    pub proxy: Option<IpAddr>,
    pub tls: Option<Box<TlsFacts>>,
}

impl Origin {
    pub fn new(peer: SocketAddr, local: SocketAddr) -> Self {
        let [peer, local] = [peer, local].map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        Self { peer, local, proxy: None, tls: None }
    }
}

/// The name of the connection, as RabbitMQ makes it.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.peer, self.local)
    }
}

#[derive(Clone, Debug, Default)]
pub struct TlsFacts {
    /// Such as `tlsv1.3`.
    pub protocol: String,
    pub cipher: String,
    /// These three are from the client's verified certificate.
    pub subject: Option<String>,
    pub issuer: Option<String>,
    pub validity: Option<String>,
    /// The user whom that certificate stands for.
    pub user: Option<Name>,
}
