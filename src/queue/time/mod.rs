//! A queue's clock, and the timing wheel that serves delays, retries and exact expiry.

mod queue_clock;
mod timing_wheel;

pub use queue_clock::{ClockNote, QueueClock};
pub use timing_wheel::{TimingWheel, WheelStep, lane_for_restored};
