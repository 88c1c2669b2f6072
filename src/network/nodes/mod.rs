//! The connections between the nodes of a cluster, on threads of their own.
//!
//! A node dials each other one twice, for its control packets and its bulk packets. Further connections are made to
//! join the cluster, and for each request that the management API forwards.

mod discovery;
mod enrolment;
mod ephemeral_tls;
mod founding;
mod handshake;
mod messages;
mod peer_connection;
mod peer_directory;
mod peer_listener;
mod secret;
mod stall_watchdog;

pub use discovery::{PeerDiscovery, PeerSource};
pub use peer_listener::{ClusterSettings, PeerListener};
