//! The command line.

mod command_line;
mod serve;

pub use command_line::main;
