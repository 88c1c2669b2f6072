//! A session, made of one small type for each thing that a client does with it.

mod ack_timeout;
mod bulk_settlement;
mod client_session;
mod closing;
mod confirms;
mod consumer;
mod fan_out;
mod firehose;
mod global_prefetch;
mod held_request;
mod job;
mod on_first_use;
mod operation;
mod operation_runner;
mod publisher;
mod route_cache;
mod shard_set;
mod stream_arguments;
mod stream_operations;
mod subscriber;
mod transaction;
mod unsettled;

pub use ack_timeout::AckTimeout;
pub use client_session::{Session, SessionEvent};
pub use confirms::Confirm;
pub use consumer::{ConsumerOptions, CreditChange};
pub use operation::{
    BindingRequest, Completion, ExchangeDeclaration, GotMessage, Operation, PrefetchScope, QueueDeclaration,
};
pub use publisher::IfUnroutable;
pub use stream_arguments::named_start;
pub use stream_operations::DeliveredChunk;
pub use subscriber::Delivered;
pub use unsettled::DeliveryTags;
