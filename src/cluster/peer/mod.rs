//! What passes between nodes: peer messages, packets, the links that carry them, and which nodes may connect.
//!
//! These are state machines. The sockets are in `network::nodes`.

mod admission;
pub mod history;
mod link;
mod link_event;
mod message;
mod node_health;
mod node_start;
mod outbox;
mod packet;
mod send_window;
mod shard_event;
mod stall_detector;
mod write_counter;

pub use admission::{AdmissionRefusal, PEER_POSITIONS, PeerIntroduction, PeerPositions};
pub use link::{PING_MILLIS, PacketHeader, PeerLink};
pub use link_event::LinkEvent;
pub use message::{CATALOG, CatchupStep, CopiedRecord, HostReply, PeerMessage, ProxyCommand, ToHost, ToProxy};
pub use node_health::NodeHealth;
pub use node_start::NodeStart;
pub use outbox::PeerOutbox;
pub use packet::{BulkTag, PeerPacket, TrafficClass, decode_message, split_by_shard};
pub use shard_event::ShardEvent;
pub use stall_detector::StallDetector;
pub use write_counter::WriteCounter;
