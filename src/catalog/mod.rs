//! What exists: vhosts, users, permissions, policies, exchanges, queue definitions and bindings.
//!
//! The catalog is a deterministic state machine. One shard puts all [`Change`]s in order and every shard applies them
//! to a copy of its own, so routing reads only local memory. A change that is refused leaves no trace.

pub mod arguments;
mod bindings;
mod definition;
mod deleted_queue;
mod entry;
mod hosts;
mod image;
mod level;
mod members;
mod membership;
mod pattern;
mod permission;
mod policy;
mod policy_upgrade;
mod resource;
mod route;
mod settings;
mod shard_assignment;
mod state;
mod stored;
mod sweep;
mod topology;
mod user;
mod vhost;
mod vhost_defaults;

pub use definition::{Binding, Destination, ExchangeDefinition, PlacedQueue, QueueDefinition};
pub use entry::{Definition, Parameter};
pub use hosts::QueueHosts;
pub use image::{CatalogSnapshot, SnapshotAdditions};
pub use level::FormatLevel;
pub use members::{Member, Members};
pub use membership::{ClusterChange, Membership, ProposingNode, QueuePlacement};
pub use pattern::Pattern;
pub use permission::{Grant, Permission, Right, TopicPermission};
pub use policy::{ApplyTo, EffectivePolicies, Policy, PolicyRules, PolicySet};
pub use policy_upgrade::{PolicyUpgrade, upgrade_policies};
pub use resource::Resource;
pub use route::RouteTargets;
pub use settings::{DeadLetterRoute, Overflow, QueueKind, QueueSettings};
pub use state::{Catalog, Change, ChangeOutcome, Effect};
pub(crate) use topology::DEFAULT_EXCHANGE;
pub use topology::{Exchange, LOG_EXCHANGE, TRACE_EXCHANGE, Topology};
pub use user::{Password, PasswordHashing, User};
pub use vhost::{Vhost, VhostDefinition};
pub use vhost_defaults::{DefaultLimits, DefaultPolicy, VhostDefaults};
