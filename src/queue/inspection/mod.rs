//! Read-only access to a queue for the management API: its figures, and its messages.

mod peek;
mod queue_facts;
mod queue_view;

pub use peek::{MessageSequence, PeekResult};
pub use queue_facts::{QueueFacts, QueueSample};
pub use queue_view::QueueView;
