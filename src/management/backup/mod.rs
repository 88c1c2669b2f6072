//! Backing up a running broker or cluster.
//!
//! The node that the client asks is the coordinator. It takes every reachable node, itself included, through the steps
//! in `participant`, and streams the blocks that they read from their snapshots to the client.

mod coordinator;
mod participant;
mod preparation;

pub use coordinator::download;
pub use participant::{BackupParticipant, serve_step};
