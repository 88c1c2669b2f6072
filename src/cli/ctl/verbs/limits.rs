//! The limits of vhosts and of users.

use serde_json::{Map, Value, json};

use super::listing::TableListing;
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

/// The limits of one kind of owner, a vhost or a user: their path in the API, and their names.
struct LimitGroup {
    path: &'static str,
    names: [&'static str; 2],
}

const OF_VHOST: LimitGroup = LimitGroup { path: "vhost-limits/{vhost}", names: ["max-connections", "max-queues"] };
const OF_USER: LimitGroup = LimitGroup { path: "user-limits/{user}", names: ["max-connections", "max-channels"] };

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "set_vhost_limits <definition>",
        about: "Replace a vhost's limits, max-connections and max-queues, by those in a JSON object",
        banner: "Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ...",
        action: Run(|call| {
            let given = OF_VHOST.set(call)?;
            OF_VHOST.clear(call, |name| !given.contains_key(name))
        }),
    },
    Verb {
        usage: "clear_vhost_limits",
        about: "Remove a vhost's limits",
        banner: "Clearing vhost \"{vhost}\" limits ...",
        action: Run(|call| OF_VHOST.clear(call, |_| true)),
    },
    Verb {
        usage: "list_vhost_limits --global",
        about: "Show the limits of a vhost, or of all",
        banner: "",
        action: Run(list_of_vhosts),
    },
    Verb {
        usage: "set_user_limits <user> <definition>",
        about: "Set those of a user's limits, max-connections and max-channels, that a JSON object has",
        banner: "Setting user limits to \"{definition}\" for user \"{user}\" ...",
        action: Run(|call| OF_USER.set(call).map(|_| Report::Done)),
    },
    Verb {
        usage: "clear_user_limits <user> <limit>",
        about: "Remove one of a user's limits, or \"all\"",
        banner: "",
        action: Run(clear_of_user),
    },
    Verb {
        usage: "list_user_limits --user --global",
        about: "Show the limits of a user, or of all",
        banner: "",
        action: Run(list_of_users),
    },
];

impl LimitGroup {
    /// Sets the limits in the argument `definition`, after it has checked all of them.
    fn set(&self, call: &VerbCall<'_>) -> Result<Map<String, Value>, CtlFailure> {
        let Value::Object(given) = call.json("definition")? else { return Err(self.refusal()) };
        if !given.iter().all(|(name, value)| self.names.contains(&name.as_str()) && value.is_i64()) {
            return Err(self.refusal());
        }
        for (name, value) in &given {
            call.put(&format!("{}/{name}", self.path), &json!({"value": value}))?;
        }
        Ok(given)
    }

    fn clear(&self, call: &VerbCall<'_>, matches: impl Fn(&str) -> bool) -> VerbResult {
        for name in self.names.into_iter().filter(|name| matches(name)) {
            call.delete(&format!("{}/{name}", self.path))?;
        }
        Ok(Report::Done)
    }

    /// The current limits as a JSON object, or `None` if there are none.
    fn show(&self, call: &VerbCall<'_>) -> Result<Option<String>, CtlFailure> {
        Ok(call.list(self.path)?.first().map(|entry| entry["value"].to_string()))
    }

    fn refusal(&self) -> CtlFailure {
        CtlFailure::new(Exit::Unavailable, format!("The limits are {}, each a whole number", self.names.join(" and ")))
    }
}

fn clear_of_user(call: &VerbCall<'_>) -> VerbResult {
    let limit = call.word("limit");
    match limit {
        "all" => call.announce("Clearing all limits for user \"{user}\" ...")?,
        _ if OF_USER.names.contains(&limit) => call.announce("Clearing \"{limit}\" limit for user \"{user}\" ...")?,
        _ => return Err(OF_USER.refusal()),
    }
    OF_USER.clear(call, |name| limit == "all" || limit == name)
}

fn list_of_vhosts(call: &VerbCall<'_>) -> VerbResult {
    if call.has("global") {
        call.announce("Listing limits for all vhosts ...")?;
        return TableListing::fixed("vhost-limits", "vhost limits=/value").run(call);
    }
    call.announce("Listing limits for vhost \"{vhost}\" ...")?;
    Ok(match OF_VHOST.show(call)? {
        Some(limits) => Report::Value(limits),
        // RabbitMQ prints an empty line, and Ansible fails without it.
        None => Report::Document(if call.wants_json() { "[]".into() } else { String::new() }),
    })
}

fn list_of_users(call: &VerbCall<'_>) -> VerbResult {
    if call.has("global") {
        call.announce("Listing limits for all users ...")?;
        return TableListing::fixed("user-limits", "user limits=/value").run(call);
    }
    call.announce("Listing limits for user \"{user}\" ...")?;
    Ok(Report::Message(OF_USER.show(call)?.unwrap_or_else(|| "{}".into())))
}
