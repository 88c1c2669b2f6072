//! The configuration. Later sources override earlier ones: the defaults, files in `rabbitmq.conf`'s format, the
//! environment, and the flags.
//!
//! Each setting is one row of a table, from which its keys, its flag and its help come. No message about a file shows
//! a value, since any value may be a secret.

mod applied;
mod client_ports;
mod client_services;
mod cluster;
mod discovery;
mod env_file;
mod environment;
mod erlang_files;
mod file;
mod logins;
mod memory;
mod model;
mod mqtt;
mod plugins;
mod rabbitmq_server;
mod setting;
mod sources;
mod stomp;
mod stream;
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
mod web_socket;

pub use environment::Environment;
pub use logins::LoginBackends;
pub use model::{Config, DEFAULT_DATA_DIR};
pub use plugins::{BUILT_IN_PLUGINS, EnabledPlugins};
pub use sources::ConfigSources;
pub use table::LEVELS;
