//! The node `/management`, to which RabbitMQ's client libraries send requests in the manner of HTTP.

mod bindings;
mod management_node;
mod request;
mod response;

pub use management_node::ManagementNode;
