//! The handlers of the HTTP API, with one file for each kind of object. `routes.rs` maps paths to them.

pub mod bindings;
pub mod browsing;
pub mod connections;
pub mod definitions;
pub mod exchanges;
pub mod feature_flags;
pub mod health;
pub mod limits;
pub mod logins;
pub mod messages;
pub mod nodes;
pub mod overview;
pub mod parameters;
pub mod permissions;
pub mod policies;
pub mod purge;
pub mod queues;
pub mod replicas;
pub mod transfer;
pub mod users;
pub mod vhosts;
