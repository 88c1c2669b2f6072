//! The listening sockets, and the threads that accept on them.
//!
//! All that comes before the first byte of a connection's protocol, the PROXY header, the TLS handshake and the upgrade to
//! a WebSocket, is done here, so that it costs the shards nothing.

mod acceptor;
mod certificate;
mod client_tls;
mod cors;
mod http;
mod nodes;
mod path_prefix;
mod port;
mod proxy;
mod tcp_options;
mod tls;
mod upgrade;

pub use acceptor::{Acceptor, Preamble};
pub use certificate::{AlternativeName, CertificateLogin, LoginFrom};
pub use client_tls::ClientTlsSettings;
pub use http::{HttpServer, HttpSettings};
pub use nodes::{ClusterSettings, PeerDiscovery, PeerListener, PeerSource};
pub use port::{Endpoint, ListenAddress, OpenPort, Service, Sourced};
pub use tcp_options::TcpOptions;
pub use tls::{ServerTls, TlsSettings, cipher_named, version_named};
pub use upgrade::WebSocketSettings;
