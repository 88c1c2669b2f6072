//! WebSocket's framing, for a connection whose upgrade was done on another thread.
//!
//! A front end reads the payloads as one stream of bytes, whatever the frames and messages were. Its output is made into
//! messages by the [`SocketOutput`](crate::frontend::SocketOutput) itself.

mod decoder;
mod session;
#[cfg(test)]
mod tests;
mod text_check;

pub use session::{AcceptedWebSocket, WebSocketFraming, WebSocketSession};
