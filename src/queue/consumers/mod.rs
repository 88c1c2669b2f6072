//! A queue's consumers, the unacked messages that they hold, and what the log remembers of past deliveries.

mod delivered_ranges;
mod deliveries;
mod delivery_counts;
mod queue_consumers;
mod unacked_messages;

pub use delivered_ranges::DeliveredRanges;
pub use deliveries::{Deliveries, DeliveryOrigin};
pub use delivery_counts::{DeliveryCounts, LoggedCount};
pub use queue_consumers::QueueConsumers;
pub use unacked_messages::UnackedEntry;
