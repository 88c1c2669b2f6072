//! The refusals that name an exchange or a queue.

use std::fmt;

use wire::value::Table;

use crate::refusal::{Refusal, RefusalKind};

/// An exchange or a queue, displayed as RabbitMQ's error texts name it. Clients match on these words.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub vhost: &'a str,
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}

impl Resource<'_> {
    pub fn not_found(self) -> Refusal {
        RefusalKind::NotFound.because(format!("no {self}"))
    }

    /// Refuses a repeated declare in which `field` has another value.
    pub fn check_same<T: PartialEq + fmt::Display>(self, field: &str, received: T, current: T) -> Result<(), Refusal> {
        if received == current { Ok(()) } else { Err(self.inequivalent(field, Some(received), Some(current))) }
    }

    /// Refuses a repeated declare in which the argument `name` has another value.
    pub fn check_same_argument(self, name: &str, received: Table<'_>, current: Table<'_>) -> Result<(), Refusal> {
        match (received.get(name), current.get(name)) {
            (None, None) => Ok(()),
            (Some(received), Some(current)) if received.is_equivalent(current) => Ok(()),
            (received, current) => Err(self.inequivalent(name, received, current)),
        }
    }

    fn inequivalent<T: fmt::Display>(self, field: &str, received: Option<T>, current: Option<T>) -> Refusal {
        let [received, current] = [received, current].map(|value| value.map_or("none".into(), |it| format!("'{it}'")));
        RefusalKind::Inequivalent
            .because(format!("inequivalent arg '{field}' for {self}: received {received} but current is {current}"))
    }

    pub fn invalid_argument(self, name: &str, expected: impl fmt::Display) -> Refusal {
        RefusalKind::Invalid.because(format!("invalid arg '{name}' for {self}: expected {expected}"))
    }
}
