//! The threads that run the broker: executors, io_uring, sockets, rings between shards, and the clock.
//!
//! This layer carries out what [`crate::broker`] decides, and holds no AMQP rules.

mod buffers;
mod clock;
#[allow(dead_code)]
mod disk;
mod doorbell;
mod mesh;
mod server;
mod sockets;
mod turn;
mod uring;

pub use mesh::{Link, mesh};
pub use server::{Options, Server, StartError};
