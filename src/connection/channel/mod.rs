//! A channel, made of one small type for each thing that a client does with it.

mod ack_timeout;
mod closing;
mod confirms;
mod content;
mod deliveries;
mod errand;
mod fan_out;
mod firehose;
mod global_prefetch;
mod job;
mod publisher;
mod reach;
mod settling;
mod state;
mod subscriber;
mod transaction;

pub use ack_timeout::AckTimeout;
pub use content::WholePublish;
pub use state::Channel;
