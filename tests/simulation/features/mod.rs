//! Random work on queues with random arguments, through restarts and crashes. Every message must turn up exactly once,
//! or after a crash at least once, and never early. In the end nothing may be left in memory or in the log.
//!
//! `SPRINGHARE_MIXES` sets the number of runs, and `SPRINGHARE_SEED` the first seed.

mod broker_run;
mod model;
pub mod plan;
mod scenarios;
