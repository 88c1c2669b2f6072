//! `compare`: the standard workloads against several brokers in turns, and the reports on that.

mod chart;
mod command;
mod contender;
mod figures;
mod hgrm;
mod page;
mod plots;
mod results;
mod standard;
mod tables;
mod turns;

pub use command::Comparison;
