//! STOMP 1.0, 1.1 and 1.2, in both directions.
//!
//! All versions are read and written by the rules of 1.2, as in RabbitMQ: a line may end in CR LF, and headers are escaped.

mod escaping;
mod frame;
mod scanner;
#[cfg(test)]
mod tests;
mod version;
mod writer;

pub use escaping::{put_escaped, unescape};
pub use frame::{Command, Frame};
pub use scanner::{FrameError, FrameLimits, FrameScanner, padding};
pub use version::Version;
pub use writer::{FRAME_END, HEART_BEAT, put_frame, put_header, put_number, put_number_header};
