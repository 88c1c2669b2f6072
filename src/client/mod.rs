//! What the clients of every protocol do, written once: declaring, publishing with confirms, consuming with credit,
//! settling and transactions, under permissions, quotas and back-pressure.
//!
//! A front end holds one [`Client`] for each connection, and any number of [`Session`]s in it. This module returns
//! values and sends commands to the shard's outbox. It never reads or writes the bytes of a protocol.

mod affinity;
mod back_pressure;
mod connected_client;
mod context;
mod delivery_window;
mod exclusive_queues;
mod facts;
mod interceptors;
mod memory;
mod name_generator;
mod node_limits;
mod quotas;
mod session;
mod settings;
mod super_stream;

pub use affinity::{FirstUse, ShardAffinity, ShardPopulation};
pub use back_pressure::BlockingChange;
pub use connected_client::{Client, ClientKind};
pub use context::ClientContext;
pub use delivery_window::Congestion;
pub use facts::{ClientFacts, ConsumerFacts, SessionFacts};
pub use interceptors::{IfFieldIsSet, Interceptors};
pub use memory::{ConnectionMemory, MemoryAllowance};
pub use name_generator::NameGenerator;
pub use node_limits::NodeLimits;
pub use quotas::{Churn, ConnectionQuotas, Quota, QuotaGuard};
pub use session::{
    AckTimeout, BindingRequest, Completion, Confirm, ConsumerOptions, CreditChange, Delivered, DeliveredChunk,
    DeliveryTags, ExchangeDeclaration, GotMessage, IfUnroutable, Operation, PrefetchScope, QueueDeclaration, Session,
    SessionEvent, named_start,
};
pub use settings::ClientSettings;
pub use super_stream::{
    SuperStreamError, SuperStreamPlan, find_stream, partition_index, partitions, stream_declaration,
};
