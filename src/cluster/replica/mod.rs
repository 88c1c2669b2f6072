//! Replicated queues: each replica's state, what its leader does to run the queue, and how a follower catches up.

mod catchup;
mod leader_recovery;
mod leader_state;
mod queue_replica;
mod readiness;
mod replica_state;
mod replicas;
mod step_down_backoff;
mod unreplayed_entries;

pub use leader_state::LeaderState;
pub use readiness::ShardReadiness;
pub use replica_state::ReplicaState;
pub use replicas::Replicas;
