//! Permissions and topic permissions.

use serde_json::{Value, json};

use super::listing::TableListing;
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::{VerbCall, encode};
use crate::cli::ctl::report::Report;

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "set_permissions <user> <configure> <write> <read>",
        about: "Say by three patterns what a user may do in a vhost",
        banner: "Setting permissions for user \"{user}\" in vhost \"{vhost}\" ...",
        action: Put("permissions/{vhost}/{user}", |call| Ok(patterns(call))),
    },
    Verb {
        usage: "set_permissions_globally <user> <configure> <write> <read>",
        about: "The same, in every vhost that exists",
        banner: "Setting permissions for user \"{user}\" in all virtual hosts ...",
        action: Run(set_globally),
    },
    Verb {
        usage: "clear_permissions <user>",
        about: "Shut a user out of a vhost",
        banner: "Clearing permissions for user \"{user}\" in vhost \"{vhost}\" ...",
        action: Clear("permissions/{vhost}/{user}"),
    },
    Verb {
        usage: "list_permissions",
        about: "List the permissions in a vhost",
        banner: "Listing permissions for vhost \"{vhost}\" ...",
        action: List(TableListing::fixed("vhosts/{vhost}/permissions", "user configure write read")),
    },
    Verb {
        usage: "list_user_permissions <user>",
        about: "List a user's permissions",
        banner: "Listing permissions for user \"{user}\" ...",
        action: List(TableListing::fixed("users/{user}/permissions", "vhost configure write read")),
    },
    Verb {
        usage: "set_topic_permissions <user> <exchange> <write> <read>",
        about: "Say by two patterns which routing keys a user may use on a topic exchange",
        banner: "Setting topic permissions on \"{exchange}\" for user \"{user}\" in vhost \"{vhost}\" ...",
        action: Put("topic-permissions/{vhost}/{user}", |call| {
            Ok(json!({"exchange": call.word("exchange"), "write": call.word("write"), "read": call.word("read")}))
        }),
    },
    Verb {
        usage: "clear_topic_permissions <user> [exchange]",
        about: "Remove a user's topic permissions on one exchange, or on all",
        banner: "",
        action: Run(clear_topics),
    },
    Verb {
        usage: "list_topic_permissions",
        about: "List the topic permissions in a vhost",
        banner: "Listing topic permissions for vhost \"{vhost}\" ...",
        action: List(TableListing::fixed("vhosts/{vhost}/topic-permissions", "user exchange write read")),
    },
    Verb {
        usage: "list_user_topic_permissions <user>",
        about: "List a user's topic permissions, with headers only if asked",
        banner: "Listing topic permissions for user \"{user}\" ...",
        action: Run(|call| {
            let listing = TableListing::fixed("users/{user}/topic-permissions", "vhost exchange write read");
            listing.table(call, call.has("table-headers"))
        }),
    },
];

fn patterns(call: &VerbCall<'_>) -> Value {
    json!({"configure": call.word("configure"), "write": call.word("write"), "read": call.word("read")})
}

fn set_globally(call: &VerbCall<'_>) -> VerbResult {
    for vhost in call.list("vhosts")?.iter().filter_map(|vhost| vhost["name"].as_str()) {
        call.put(&format!("permissions/{}/{{user}}", encode(vhost)), &patterns(call))?;
    }
    Ok(Report::Done)
}

fn clear_topics(call: &VerbCall<'_>) -> VerbResult {
    let (on, segment) = call.optional("exchange").map_or(("", ""), |_| (" on \"{exchange}\"", "/{exchange}"));
    call.announce(&["Clearing topic permissions", on, " for user \"{user}\" in vhost \"{vhost}\" ..."].concat())?;
    call.delete(&["topic-permissions/{vhost}/{user}", segment].concat()).map(|_| Report::Done)
}
