//! One client's connection, from the protocol header to the last `close-ok`.
//!
//! A [`Connection`] is given received bytes, answers from queues and the time. It appends frames to its [`Output`] and
//! commands to the shard's outbox.

mod census;
mod channel;
mod channels;
mod exclusive_queues;
mod facts;
mod fault;
mod handshake;
mod heartbeat;
mod hold;
mod home;
mod input;
mod names;
mod node_limits;
mod origin;
mod output;
mod phase;
mod rights;
mod sasl;
mod session;
mod set_aside;
mod settings;
mod state;
mod throttles;

pub use census::{Census, Churn, Quota};
pub use facts::{ChannelFacts, ConnectionFacts, ConsumerFacts};
pub use hold::Hold;
pub use home::Residents;
pub use names::Names;
pub use node_limits::NodeLimits;
pub use origin::{Entrance, Origin, TlsFacts};
pub use output::Output;
pub use sasl::Mechanism;
pub use session::Context;
pub use settings::Settings;
pub use state::Connection;
