//! A frame from the broker that owns its bytes.

use std::fmt;

use crate::stomp::{Command, Frame};

#[derive(Clone, PartialEq, Eq)]
pub struct Reply {
    head: Vec<u8>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn new(frame: Frame<'_>) -> Self {
        Self { head: frame.head.to_vec(), body: frame.body.to_vec() }
    }

    pub fn frame(&self) -> Frame<'_> {
        Frame { head: &self.head, body: &self.body }
    }

    pub fn is(&self, command: Command) -> bool {
        self.frame().command() == Some(command)
    }

    /// The value of the first header of this name, as text.
    pub fn header(&self, name: &str) -> Option<String> {
        self.frame().header(name).map(|value| String::from_utf8_lossy(&value).into_owned())
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.head.escape_ascii(), self.body.escape_ascii())
    }
}
