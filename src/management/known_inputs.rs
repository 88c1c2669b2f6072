//! Refuses unknown parameters and fields on the routes that RabbitMQ does not have. If a misspelt `count` or
//! `message_id` were ignored, a request for one message would act on all messages.

use super::call::ApiCall;
use super::error::{ApiError, Result};

/// The names of the query parameters and body fields that a route accepts.
#[derive(Clone, Copy, Debug)]
pub struct KnownInputs {
    pub query: &'static [&'static str],
    pub body: &'static [&'static str],
}

impl KnownInputs {
    pub(super) fn check(self, call: &ApiCall) -> Result<()> {
        let fields = call.fields()?;
        refuse_unknown("query parameter", call.query.keys().map(String::as_str), self.query)?;
        refuse_unknown("field", fields.keys(), self.body)?;
        // `get` treats a null field as absent, which can mean "all messages". A script sends null when its variable is
        // unset, so null is refused.
        match fields.keys().find(|key| fields.get(key).is_none()) {
            Some(key) => Err(ApiError::bad(format!("'{key}' is null; give it a value or leave it out"))),
            None => Ok(()),
        }
    }
}

fn refuse_unknown<'a>(kind: &str, mut given: impl Iterator<Item = &'a str>, known: &[&str]) -> Result<()> {
    let Some(unknown) = given.find(|name| !known.contains(name)) else { return Ok(()) };
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    Err(ApiError::bad(format!("unknown {kind} '{unknown:.255}'; this route takes {known}")))
}
