//! Keeps an hour of samples of each object's figures, in bounded memory.
//!
//! Only the differences between samples are stored, so an object whose figures do not change adds nothing. A past value
//! is found by taking the differences back out of the current one.

mod change_interval;
mod change_log;
mod difference;
mod range;
mod sample_history;

pub use change_log::{FINE_MILLIS, KEPT_MILLIS};
pub use difference::Sampled;
pub use range::{SampleRange, SampleRanges, wall_clock_millis};
pub use sample_history::SampleHistory;
