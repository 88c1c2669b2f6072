//! `springhare ctl`: the verbs of `rabbitmqctl` and `rabbitmq-diagnostics`, as a client of the HTTP API.
//!
//! Scripts read what those tools print and test how they exit, so wording and exit codes follow theirs.

mod api;
mod call;
mod cell;
mod failure;
mod grammar;
mod invocation;
mod local;
mod report;
mod target;
mod verbs;

pub use grammar::grammar;
pub use invocation::{LINKED_NAMES, main};
