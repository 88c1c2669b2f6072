//! The handlers of the HTTP API, with one file for each kind of object. `routes.rs` maps paths to them.

pub mod bindings;
pub mod browsing;
pub mod cluster_health;
pub mod connections;
pub mod definitions;
pub mod exchanges;
pub mod feature_flags;
pub mod health;
pub mod limits;
pub mod logins;
pub mod memory;
pub mod messages;
mod node_figures;
pub mod node_settings;
pub mod nodes;
pub mod overview;
pub mod parameters;
pub mod permissions;
pub mod policies;
pub mod purge;
mod queue_row;
pub mod queues;
pub mod quorum_status;
pub mod replicas;
pub mod transfer;
pub mod users;
pub mod vhosts;
