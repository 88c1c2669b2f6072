//! AMQP 1.0, driven by `fe2o3-amqp`, and by raw frames where bytes matter or where a library cannot misbehave.

mod frame_writer;
pub mod library_client;
pub mod raw_client;

mod bad_input;
mod bare_message;
mod delivery_counts;
mod limits;
mod links;
mod logins;
mod mutations;
mod queue_features;
mod streams;
