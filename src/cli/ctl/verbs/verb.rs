//! The description of a verb, from which its grammar, its help and its action come.

use super::listing::TableListing;
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::failure::CtlFailure;
use crate::cli::ctl::report::Report;

/// What a verb returns.
pub type VerbResult = Result<Report, CtlFailure>;

/// One verb of `ctl`, such as `list_queues`.
pub struct Verb {
    /// The name, and then the arguments as the grammar reads them.
    pub usage: &'static str,
    pub about: &'static str,
    /// The line that is printed before the verb runs. Empty if there is none, or if the action prints its own.
    pub banner: &'static str,
    pub action: VerbAction,
}

/// What a verb does.
pub enum VerbAction {
    /// Sends a `PUT` to this path, with the body that the function returns.
    Put(&'static str, fn(&VerbCall<'_>) -> Result<serde_json::Value, CtlFailure>),
    /// Deletes what is at this path, if there is anything.
    Clear(&'static str),
    List(TableListing),
    Run(fn(&VerbCall<'_>) -> VerbResult),
}

impl Verb {
    pub fn name(&self) -> &'static str {
        self.usage.split(' ').next().unwrap_or_default()
    }

    /// The columns that the user may choose from, if the verb has a choice.
    pub fn columns(&self) -> Option<impl Iterator<Item = &'static str>> {
        match &self.action {
            VerbAction::List(listing) if listing.has_choice() => Some(listing.columns().map(|(name, _)| name)),
            _ => None,
        }
    }

    pub fn run(&self, call: &VerbCall<'_>) -> VerbResult {
        call.announce(self.banner)?;
        match &self.action {
            VerbAction::Put(path, body) => call.put(path, &body(call)?).map(|()| Report::Done),
            VerbAction::Clear(path) => call.delete(path).map(|_| Report::Done),
            VerbAction::List(listing) => listing.run(call),
            VerbAction::Run(run) => run(call),
        }
    }
}
