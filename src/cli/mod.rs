//! The command line.

mod command_line;
mod ctl;
mod recover;
mod reference;
mod serve;
mod verify;

pub use command_line::main;
pub use reference::Reference;
