//! All that is particular to AMQP 0-9-1. It also declares the topology for a run in any protocol.

mod batch;
mod body_skipper;
mod declarations;
mod endpoint;
mod error;
mod preparation;
mod properties;
mod setup_connection;
mod stamp_reader;
mod subscriber;

pub use declarations::{declare_all, delete_all, redeclare};
pub use endpoint::Amqp091;
pub use properties::encode_properties;
pub use setup_connection::SetupConnection;
