//! RabbitMQ's HTTP API, metrics for Prometheus, and the web page.
//!
//! All of it runs off the shards. It reads definitions from a copy of the catalog, asks the shards for their figures in
//! bounded steps, and does what a client could do through an AMQP connection of its own, so that the same rules hold.

mod api;
mod backup;
mod call;
mod caller;
mod dispatch;
mod encoding;
mod error;
mod export;
mod fields;
mod import;
mod internal_client;
mod json;
mod known_inputs;
mod last_administrator;
mod listing;
mod metrics;
mod node;
mod others;
mod page;
mod parse;
mod process;
mod prometheus;
mod reader;
mod restrictions;
mod routes;
mod startup;
mod survey;
mod trend;

pub use caller::{RequestPeer, RequiredTag};
pub use dispatch::{metrics_router, router};
pub use error::ApiError;
pub use export::definitions as export_definitions;
pub use import::{Import, import};
pub use node::{ListenerFacts, ManagedNode, ManagementOptions};
pub use others::{ForwardedRequest, ForwardedResponse, OtherNodes, answer};
pub use restrictions::{PasswordRules, Restrictions};
pub use routes::{ApiRoute, routes};
pub use startup::DefinitionFiles;
