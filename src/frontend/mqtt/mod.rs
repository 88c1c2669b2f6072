//! MQTT 3.1, 3.1.1 and 5.0.
//!
//! A connection has one session of the core. What must outlive the connection is in the
//! [catalog](crate::catalog::mqtt), and the connection says nothing to its client that depends on a change there until
//! that change has been answered.

mod connection;
mod ending;
mod facts;
mod inbound;
mod login;
mod opening;
mod outbound;
mod packet_output;
mod resources;
mod saves;
mod session;
mod settings;
pub mod sparkplug;
mod subscribing;
mod subscriptions;
mod task;

pub use connection::MqttConnection;
pub use facts::MqttFacts;
pub use settings::MqttSettings;
