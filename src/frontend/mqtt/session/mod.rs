//! The session of a client that has logged in.

mod connected_session;
mod sender;
mod state;

pub use connected_session::ConnectedSession;
pub use state::SessionState;
