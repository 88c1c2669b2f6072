//! The threads that run the broker: executors, io_uring, sockets, rings between shards, and the clock.
//!
//! This layer carries out what [`crate::broker`] decides, and holds no AMQP rules.

mod buffers;
mod clock;
mod data_directory;
mod descriptors;
mod disk;
mod doorbell;
mod identity;
mod kernel;
mod lull;
mod mesh;
mod monitor;
mod remote;
mod server;
mod sockets;
mod tls;
mod turn;
mod uring;

pub use data_directory::{DataDirectory, DirectoryError};
pub use descriptors::{DescriptorLimit, Descriptors};
pub use identity::{Identity, MemberDirectory, Unfitness};
pub use mesh::{ShardLink, mesh};
pub(crate) use monitor::free_disk_bytes;
pub use remote::{AcceptedSocket, ShardHandles};
pub use server::{CatalogFeed, Outlet, Server, ServerOptions, StartError};
