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
    /// Present if the protocol runs over WebSocket.
    pub web_socket: Option<WebSocketOpener>,
}

/// Who has opened a WebSocket, as far as the header `Origin` tells. A browser always sends that header, and a page cannot
/// change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WebSocketOpener {
    /// A program that names no page, or a page that the client's own host has served.
    Client,
    /// A page from any other host, or of an origin that the browser does not reveal.
    ForeignPage,
}

impl Origin {
    pub fn new(peer: SocketAddr, local: SocketAddr) -> Self {
        let [peer, local] = [peer, local].map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        Self { peer, local, proxy: None, tls: None, web_socket: None }
    }

    /// Anyone can write a PROXY header, so a proxy on another host cannot make a client local. Nor is a page from
    /// another host local because its visitor's browser is.
    pub fn is_local(&self) -> bool {
        self.peer.ip().is_loopback()
            && self.proxy.is_none_or(|proxy| proxy.is_loopback())
            && self.web_socket != Some(WebSocketOpener::ForeignPage)
    }

    pub fn is_web_socket(&self) -> bool {
        self.web_socket.is_some()
    }

    /// The only client id that the client's verified certificate allows, if the port takes client ids from certificates.
    pub fn certified_client_id(&self) -> Option<&Name> {
        self.tls.as_ref()?.client_id.as_ref()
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
    /// The client id in that certificate, with `mqtt.ssl_cert_client_id_from`.
    pub client_id: Option<Name>,
}
