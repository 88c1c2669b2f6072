//! What exists: vhosts, users, exchanges, queue definitions and bindings.
//!
//! The catalog is a deterministic state machine. One shard puts all [`Change`]s in order and every shard applies them
//! to a copy of its own, so routing reads only local memory. A change that is refused leaves no trace.

pub mod arguments;
mod definition;
mod placement;
mod route;
mod settings;
mod state;
mod stored;
mod user;
mod vhost;

pub use definition::{Binding, Definition, Destination, ExchangeDefinition, PlacedQueue, QueueDefinition, Resource};
pub use route::Targets;
pub use settings::{DeadLetterRoute, Overflow, QueueKind, QueueSettings};
pub use state::{Catalog, Change, Effect, Outcome};
pub use user::User;
pub use vhost::Vhost;
