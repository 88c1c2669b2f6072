//! `compare`: the standard workloads against several brokers in turns, and the reports on that.

mod chart;
mod compared_broker;
mod comparison;
mod hgrm;
mod metric;
mod page;
mod plots;
mod results;
mod runner;
mod standard_workload;
mod tables;

pub use comparison::Comparison;
