//! The whole catalog of a cluster as one value, which is what a snapshot of its Raft group holds.

use super::{Definition, Hosts, Members};
use crate::id::QueueId;

#[derive(Debug)]
pub struct Image {
    pub(crate) next_queue_id: u64,
    pub(crate) members: Members,
    pub(crate) hosts: Vec<(QueueId, Hosts)>,
    pub(crate) definitions: Vec<Definition>,
}
