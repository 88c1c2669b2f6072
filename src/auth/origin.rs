//! Where a connection comes from, as far as that is known before the first byte of its protocol.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use crate::id::Name;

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

    /// Anyone can write a PROXY header, so a proxy on another host cannot make a client local.
    pub fn is_local(&self) -> bool {
        self.peer.ip().is_loopback() && self.proxy.is_none_or(|proxy| proxy.is_loopback())
    }

    /// The user whom the client's verified certificate stands for.
    pub fn certified_user(&self) -> Option<&Name> {
        self.tls.as_ref()?.user.as_ref()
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
