//! The AMQP 1.0 client of the simulations. [`FrameReader`] and [`Session`] do no I/O, and panic when the broker breaks
//! the protocol. [`Amqp10Client`] joins them to a simulated node.

mod client;
mod frame_reader;
mod message;
mod session;

pub use client::Amqp10Client;
pub use frame_reader::{FrameReader, log_in};
pub use message::{Delivery, Message, Outcome};
pub use session::{Credit, Event, Publish, Session, Settlement, WIDE_WINDOW};
