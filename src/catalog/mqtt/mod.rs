//! What the catalog keeps for MQTT: sessions and retained messages.
//!
//! A session's messages are in ordinary queues, and its subscriptions are ordinary bindings. The session itself says
//! which connection has it, and what must happen when that connection has ended.

mod change;
mod queue_names;
mod record_format;
mod retained_messages;
mod session;
mod sessions;
mod subscription;

pub use change::{MqttAction, MqttChange, SessionClaim};
pub use queue_names::{SessionQueue, shared_queue_name};
pub use retained_messages::{RetainedCursor, RetainedMessage, RetainedMessages, RetainedStep};
pub use session::{
    DeliveryStage, InFlight, MqttSession, Presence, ReceivedRun, SentMessage, SessionExtras, SharedSubscription, Will,
};
pub use sessions::MqttSessions;
pub use subscription::{
    SubscriptionTerms, has_too_many_levels, is_long_subscription, subscribed_filter, subscription_binding,
};
