//! One row of a table of verbs.

use super::listing::Listing;
use crate::cli::ctl::call::Call;
use crate::cli::ctl::failure::Failure;
use crate::cli::ctl::report::Report;

pub type Outcome = Result<Report, Failure>;

pub struct Verb {
    /// The name, and then the arguments as the grammar reads them.
    pub usage: &'static str,
    pub about: &'static str,
    /// Empty if there is none, or if the action chooses it.
    pub banner: &'static str,
    pub action: Action,
}

pub enum Action {
    /// Sends what the function makes to this path.
    Put(&'static str, fn(&Call<'_>) -> Result<serde_json::Value, Failure>),
    /// Deletes what is at this path, if there is anything.
    Clear(&'static str),
    List(Listing),
    Run(fn(&Call<'_>) -> Outcome),
}

impl Verb {
    pub fn name(&self) -> &'static str {
        self.usage.split(' ').next().unwrap_or_default()
    }

    /// Those that the user may choose from.
    pub fn columns(&self) -> Option<impl Iterator<Item = &'static str>> {
        match &self.action {
            Action::List(listing) if listing.has_choice() => Some(listing.columns().map(|(name, _)| name)),
            _ => None,
        }
    }

    pub fn run(&self, call: &Call<'_>) -> Outcome {
        call.announce(self.banner)?;
        match &self.action {
            Action::Put(path, body) => call.put(path, &body(call)?).map(|()| Report::Done),
            Action::Clear(path) => call.delete(path).map(|_| Report::Done),
            Action::List(listing) => listing.run(call),
            Action::Run(run) => run(call),
        }
    }
}
