//! All that is particular to AMQP 1.0. A client has one session, with a link for each queue or one for its messages. The
//! topology is declared over AMQP 0-9-1, on the same port.

mod address;
mod body;
mod endpoint;
mod error;
mod links;
mod message_head;
mod publisher;
mod subscriber;

pub use body::{put_data_head, stamp_and_size};
pub use endpoint::Amqp10;
pub use message_head::MessageHead;
