//! The configuration. Later sources override earlier ones: the defaults, files in `rabbitmq.conf`'s format, the
//! environment, and the flags.
//!
//! Each setting is one row of a table, from which its keys, its flag and its help come. No message about a file shows
//! a value, since any value may be a secret.

mod cluster;
mod environment;
mod file;
mod memory;
mod model;
mod setting;
mod sources;
mod substitution;
mod syntax;
mod table;
mod tcp;
#[cfg(test)]
mod tests;
mod tls;
mod validator;
mod value;
mod vhost_defaults;

pub use environment::Environment;
pub use model::{Config, DEFAULT_DATA_DIR};
pub use sources::ConfigSources;
