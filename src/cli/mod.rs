//! The command line.

mod backup_file;
mod command_line;
mod ctl;
mod dump;
mod recover;
mod restore;
mod serve;
mod startup_lines;
mod verify;

pub use command_line::main;
