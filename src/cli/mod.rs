//! The command line.

mod command_line;
mod ctl;
mod serve;
mod verify;

pub use command_line::main;
