//! The broker's definitions: vhosts, users, permissions, policies, exchanges, queues and bindings, and MQTT's sessions
//! and retained messages.
//!
//! The catalog is a deterministic state machine. One shard puts all [`Change`]s in order, and every shard applies them
//! to a copy of its own, so routing reads only local memory. A change that is refused leaves no trace.

pub mod arguments;
mod binding_set;
mod catalog_copy;
mod change;
mod cleanup;
mod cluster_change;
mod declarations;
mod definition;
mod deleted_queue;
mod format_level;
mod members;
mod membership;
pub mod mqtt;
mod pattern;
mod permission;
mod policy;
mod policy_upgrade;
mod queue_hosts;
mod queue_settings;
mod record_format;
mod relaxed_redeclaration;
mod resource;
mod route;
mod shard_assignment;
mod snapshot;
mod source_set;
mod stream_addresses;
mod stream_settings;
mod topology;
mod user;
mod vhost;
mod vhost_defaults;

pub use catalog_copy::Catalog;
pub use change::{Change, ChangeOutcome, Effect};
pub use cluster_change::{ClusterChange, ProposingNode};
pub use declarations::{Binding, Destination, ExchangeDefinition, PlacedQueue, QueueDefinition};
pub use definition::{Definition, Parameter};
pub use format_level::FormatLevel;
pub use members::{Member, Members};
pub use membership::{Membership, QueuePlacement};
pub use pattern::Pattern;
pub use permission::{Grant, Permission, Right, TopicPermission};
pub use policy::{ApplyTo, EffectivePolicies, Policy, PolicyRules, PolicySet};
pub use policy_upgrade::{PolicyUpgrade, upgrade_policies};
pub use queue_hosts::QueueHosts;
pub use queue_settings::{DeadLetterRoute, Overflow, QueueKind, QueueSettings};
pub use resource::Resource;
pub use route::RouteTargets;
pub use snapshot::{CatalogSnapshot, SnapshotAdditions};
pub use stream_addresses::{AdvertisedAddress, StreamAddresses};
pub use stream_settings::StreamSettings;
pub(crate) use topology::DEFAULT_EXCHANGE;
pub use topology::{Exchange, LOG_EXCHANGE, TRACE_EXCHANGE, Topology};
pub use user::{Password, PasswordHashing, User};
pub use vhost::{Vhost, VhostDefinition};
pub use vhost_defaults::{DefaultLimits, DefaultPolicy, DefaultUser, VhostDefaults};
