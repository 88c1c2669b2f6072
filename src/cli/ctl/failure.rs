//! Why a verb failed, and the exit code that says so.

/// The codes of `sysexits.h` that `rabbitmqctl` uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Usage = 64,
    BadData = 65,
    NoUser = 67,
    Unavailable = 69,
    Exists = 70,
    TimedOut = 75,
}

/// The message and the exit code of a verb that has failed.
#[derive(Debug)]
pub struct CtlFailure {
    pub exit: Exit,
    pub text: String,
}

impl CtlFailure {
    pub fn new(exit: Exit, text: impl Into<String>) -> Self {
        Self { exit, text: text.into() }
    }
}
