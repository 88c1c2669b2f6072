//! `compare`: the standard workloads or the user's own against several brokers in turns, and the reports on that.

mod chart;
mod compared_broker;
mod compared_workload;
mod comparison;
mod csv_report;
mod hgrm;
mod metric;
mod page;
mod plots;
mod ratio;
mod results;
mod runner;
mod standard_workload;
mod summary;
mod tables;
mod workload_file;

pub use comparison::Comparison;
