//! RabbitMQ's HTTP API, metrics for Prometheus, and the web page.
//!
//! None of it runs on a shard. It reads definitions from its own copy of the catalog, and asks the shards for their
//! figures in bounded steps. For what a client could also do, it connects through the internal front end, so that the
//! same rules apply.

mod amqp10_sections;
mod api;
mod backup;
mod body_encoding;
mod call;
mod caller;
mod dispatch;
mod error;
mod export;
mod fields;
mod figures;
mod forwarding;
mod head_timestamps;
mod history;
mod import;
mod internal_client;
mod json;
mod known_inputs;
mod last_administrator;
mod listing;
mod managed_node;
mod memory_breakdown;
mod metrics;
mod node_sample;
mod page;
mod parse;
mod process_usage;
mod queue_browser;
mod reader_positions;
mod remote_figures;
mod restrictions;
mod routes;
mod sign_on;
mod startup;
mod trend;

pub use api::node_settings::LogLevelSetter;
pub use caller::{RequestPeer, RequiredTag};
pub use dispatch::{AllowedOrigin, metrics_router, router};
pub use error::ApiError;
pub use export::definitions as export_definitions;
pub use forwarding::{ForwardedRequest, ForwardedResponse, OtherNodes, answer};
pub use import::{Import, import};
pub use managed_node::{CertificateFacts, ListenerFacts, ManagedNode, ManagementOptions};
pub use restrictions::{PasswordRules, Restrictions};
pub use routes::{ApiRoute, routes};
pub use sign_on::{SignOn, SignOnClient, SignOnFlow};
pub use startup::DefinitionFiles;
