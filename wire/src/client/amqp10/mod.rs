//! A small AMQP 1.0 client with one session, which has any number of receiving links and at most one sending link. Only
//! [`BlockingClient`] does I/O.
//!
//! | To | Use |
//! |---|---|
//! | Log in, begin the session and attach links over a socket | [`BlockingClient`] |
//! | Read frames in place, and join the transfers of a message | [`Decoder`] |
//! | Send and settle messages, within the windows and the link credit | [`Session`] |

mod blocking_client;
mod decoder;
mod error;
mod session;
#[cfg(test)]
mod tests;

pub use blocking_client::{BlockingClient, Login};
pub use decoder::{Decoder, Delivery, Event};
pub use error::{ClientError, Scope};
pub use session::{Notice, Session};

/// The channel of the client's session.
const CHANNEL: u16 = 0;
