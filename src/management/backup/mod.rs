//! Backing up a running broker or cluster.
//!
//! The node that is asked is the coordinator. It takes every node within reach, itself included, through the steps in
//! `participant`, and streams the blocks that they read from their snapshots to the client.

mod coordinator;
mod participant;
mod preparation;

pub use coordinator::download;
pub use participant::{Participant, serve_step};
