//! The threads that run the broker: executors, io_uring, sockets, the rings between shards, the data directory and the
//! clock.
//!
//! This layer carries out what [`crate::broker`] decides, and contains no protocol rules.

mod clock;
mod data_directory;
mod descriptors;
mod disk_driver;
mod disk_monitor;
mod doorbell;
mod event_loop;
mod identity;
mod idle_detector;
mod kernel_check;
mod receive_buffers;
mod server;
mod shard_handles;
mod shard_link;
mod sockets;
mod tls_session;
mod uring;

pub use data_directory::{DataDirectory, DirectoryError};
pub use descriptors::{DescriptorLimit, Descriptors};
pub(crate) use disk_monitor::free_disk_bytes;
pub use identity::{Identity, MemberDirectory, UnusableReason};
pub use server::{CatalogFeed, Server, ServerOptions, ShardEventSender, StartError};
pub use shard_handles::{AcceptedSocket, ShardHandles};
pub use shard_link::{ShardLink, link_shards};
