//! MQTT clients with lasting sessions that vanish and return. The simulations of crashes and of clusters share them.
//!
//! Each publishes at QoS 1 and 2, and subscribes to all that any of them publishes. In the end each must have every
//! acknowledged message. It must never get a message twice, or out of its order, if both ends have asked for QoS 2.

mod crashes;
mod device;
mod fleet;
mod ledger;

pub use fleet::{Fleet, NodeRun, Worlds};
