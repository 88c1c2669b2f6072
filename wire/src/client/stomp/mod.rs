//! A small STOMP client. It sends only what it is told to, and it hands over every frame that it receives. Only
//! [`BlockingClient`] does I/O.
//!
//! | To | Use |
//! |---|---|
//! | Write frames | [`put_frame`](crate::stomp::put_frame) |
//! | Read frames in place, without allocating | [`Decoder`] |
//! | Log in, and wait for receipts over a socket | [`BlockingClient`] |

mod blocking_client;
mod decoder;
mod error;
mod reply;

pub use blocking_client::BlockingClient;
pub use decoder::Decoder;
pub use error::ClientError;
pub use reply::Reply;
