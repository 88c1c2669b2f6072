//! Both ends of the sessions through which clients reach a queue that is replicated or on another node.
//!
//! On the client's node, [`Proxies`] has a `QueueProxy` for each such queue. On the node that hosts the queue,
//! [`ProxySessions`] has a `ProxySession` for each proxy.

mod absent_consumers;
mod proxies;
mod proxy_consumers;
mod proxy_session;
mod proxy_sessions;
mod publish_deduplicator;
mod queue_proxy;
mod session_client;

pub use proxies::Proxies;
pub use proxy_sessions::ProxySessions;
pub use publish_deduplicator::{PublishDeduplicator, PublisherProgress};
pub use queue_proxy::{HostWait, ProxyOperation};
