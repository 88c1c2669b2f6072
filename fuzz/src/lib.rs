//! What the targets that need a whole broker share.

mod amqp10_input;
mod choices;
mod client;
mod in_memory_node;
mod mqtt_input;
mod node_checks;
mod scripted_clients;
mod stomp_input;
mod stream_input;

pub use amqp10_input::Amqp10Input;
pub use choices::Choices;
pub use client::Client;
pub use in_memory_node::InMemoryNode;
pub use mqtt_input::MqttInput;
pub use node_checks::{check_that_nothing_is_left, restart};
pub use scripted_clients::{ClientScript, run_scripts};
pub use stomp_input::StompInput;
pub use stream_input::StreamInput;
