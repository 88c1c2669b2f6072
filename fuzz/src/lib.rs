//! What the targets that need a whole broker share.

mod choices;
mod client;
mod in_memory_node;

pub use choices::Choices;
pub use client::Client;
pub use in_memory_node::InMemoryNode;
