//! Vhosts, and their tracing.

use serde_json::{Map, Value, json};

use super::listing::{RowSource, TableListing};
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::report::Report;

const VHOST: &str = "vhosts/{vhost}";

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "add_vhost <vhost> --description --tags --default-queue-type",
        about: "Create a vhost, unless it exists",
        banner: "Adding vhost \"{vhost}\" ...",
        action: Run(|call| {
            if !call.exists(VHOST)? {
                call.put(VHOST, &metadata(call))?;
            }
            Ok(Report::Done)
        }),
    },
    Verb {
        usage: "update_vhost_metadata <vhost> --description --tags --default-queue-type",
        about: "Change a vhost's description, tags or default queue type",
        banner: "Updating metadata of vhost \"{vhost}\" ...",
        action: Run(|call| update(call, &metadata(call))),
    },
    Verb {
        usage: "set_vhost_tags <vhost> [tag...]",
        about: "Replace a vhost's tags",
        banner: "Setting tags for virtual host \"{vhost}\" to [{tag}] ...",
        action: Run(|call| update(call, &json!({"tags": call.words("tag").join(",")}))),
    },
    Verb {
        usage: "delete_vhost <vhost>",
        about: "Delete a vhost with all that is in it",
        banner: "Deleting vhost \"{vhost}\" ...",
        action: Clear(VHOST),
    },
    Verb {
        usage: "list_vhosts [column...]",
        about: "List the vhosts",
        banner: "Listing vhosts ...",
        action: List(TableListing {
            rows: RowSource::At("vhosts"),
            default_columns: "name",
            other_columns: "description tags default_queue_type protected_from_deletion tracing cluster_state metadata",
        }),
    },
    Verb {
        usage: "trace_on",
        about: "Copy a vhost's publishes and deliveries to amq.rabbitmq.trace",
        banner: "Starting tracing for vhost \"{vhost}\" ...",
        action: Run(|call| trace(call, true, "Trace enabled for vhost {vhost}")),
    },
    Verb {
        usage: "trace_off",
        about: "Stop tracing",
        banner: "Stopping tracing for vhost \"{vhost}\" ...",
        action: Run(|call| trace(call, false, "Trace disabled for vhost {vhost}")),
    },
];

fn metadata(call: &VerbCall<'_>) -> Value {
    let given = |option: &str| Some((option.replace('-', "_"), call.optional(option)?.into()));
    Map::from_iter(["description", "tags", "default-queue-type"].into_iter().filter_map(given)).into()
}

/// Changes a vhost. It first checks that the vhost exists, because a `PUT` would create it.
fn update(call: &VerbCall<'_>, fields: &Value) -> VerbResult {
    call.get(VHOST)?;
    call.put(VHOST, fields).map(|()| Report::Done)
}

fn trace(call: &VerbCall<'_>, tracing: bool, message: &str) -> VerbResult {
    update(call, &json!({"tracing": tracing}))?;
    call.fill(message).map(Report::Value)
}
