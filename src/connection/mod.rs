//! One client's connection, from the protocol header to the last `close-ok`.
//!
//! A [`Connection`] is given received bytes, answers from queues and the time. It appends frames to its [`Output`] and
//! commands to the shard's outbox.

mod channel;
mod channels;
mod handshake;
mod heartbeat;
mod input;
mod names;
mod output;
mod sasl;
mod session;
mod set_aside;
mod state;
mod throttles;

pub use handshake::Settings;
pub use names::Names;
pub use output::Output;
pub use sasl::Mechanism;
pub use session::Context;
pub use state::Connection;
