//! One small client for each protocol that the project needs to speak. The load generator, the tests, the benchmarks and
//! the fuzzers share them.

pub mod amqp091;
pub mod amqp10;
mod input_buffer;
pub mod mqtt;
pub mod stomp;
pub mod stream;

pub use input_buffer::InputBuffer;
