//! The wire formats that springhare speaks, and a small client. This crate knows nothing of the broker, so the load
//! generator, the tests and the fuzzers use it too.
//!
//! Decoding borrows from the input and allocates nothing, so no declared size is ever trusted with memory. Only unpacking
//! a compressed batch allocates, up to a limit. Encoding appends to a `Vec<u8>`.

pub mod amqp091;
pub mod amqp10;
pub mod client;
pub mod codec;
pub mod mqtt;
pub mod stomp;
pub mod stream;
pub mod value;

pub use codec::DecodeError;
