//! Links on which the client sends.

mod incoming_link;
mod link_credit;
mod link_publisher;

pub use incoming_link::{IncomingLink, LinkTarget};
pub use link_publisher::{LinkPublisher, disposition};
