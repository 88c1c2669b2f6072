//! The connections between the nodes of a cluster, on a thread of their own.
//!
//! A node dials each other one twice, for its control and its bulk packets. Further connections are made to join the cluster, and for
//! each question of management.

mod directory;
mod enrolment;
mod ephemeral_tls;
mod handshake;
mod messages;
mod peer_listener;
mod secret;
mod trunk;
mod watchdog;

pub use peer_listener::{ClusterSettings, PeerListener};
