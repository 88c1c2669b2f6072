//! The threads that run the broker: io_uring or epoll, sockets, the rings between shards, the data directory and the
//! clock.
//!
//! This layer carries out what [`crate::broker`] decides, and contains no protocol rules.

mod buffer_recycler;
mod clock;
mod core_placement;
mod data_directory;
mod descriptors;
mod direct_buffer;
mod disk_call;
mod disk_driver;
mod disk_monitor;
mod disk_pool;
mod doorbell;
mod epoll;
mod event_loop;
mod identity;
mod idle_detector;
mod io_backend;
#[cfg(test)]
mod io_tests;
mod kernel_check;
mod receive_buffers;
mod resource_limits;
mod server;
mod shard_handles;
mod shard_link;
mod shard_thread;
mod sockets;
mod tls_session;
mod uring;
mod web_socket;

pub use data_directory::{DataDirectory, DirectoryError};
pub use descriptors::{DescriptorLimit, Descriptors};
pub(crate) use disk_monitor::free_disk_bytes;
pub use identity::{Identity, MemberDirectory, UnusableReason};
pub use io_backend::IoChoice;
pub use resource_limits::ResourceLimits;
pub use server::{CatalogFeed, Server, ServerOptions, ShardEventSender, StartError};
pub use shard_handles::{AcceptedSocket, PortProtocol, ShardHandles};
pub use shard_link::{ShardLink, link_shards};
pub use web_socket::{AcceptedWebSocket, WebSocketFraming};
