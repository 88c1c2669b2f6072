//! The replicated catalog: its Raft state machine, this node's proposals, and the leases that let a node route by its
//! copy.

mod catalog_replica;
mod compaction;
mod granted_leases;
mod node_lease;
mod pending_proposals;
mod reported_levels;
mod snapshot_encoder;
mod state_machine;

pub use catalog_replica::CatalogReplica;
pub use state_machine::{CatalogStateMachine, Proposal, ProposalId};
