//! Policies, operator policies and parameters.

use serde_json::{Value, json};

use super::listing::{RowSource, TableListing};
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

const COLUMNS: &str = "vhost name pattern apply-to definition priority";

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "set_policy <name> <pattern> <definition> --priority --apply-to",
        about: "Create or replace a policy",
        banner: "Setting policy \"{name}\" for pattern \"{pattern}\" to \"{definition}\" \
                 with priority \"{priority}\" for vhost \"{vhost}\" ...",
        action: Put("policies/{vhost}/{name}", policy),
    },
    Verb {
        usage: "clear_policy <name>",
        about: "Delete a policy",
        banner: "Clearing policy \"{name}\" on vhost \"{vhost}\" ...",
        action: Run(|call| remove(call, "policies/{vhost}/{name}")),
    },
    Verb {
        usage: "list_policies",
        about: "List a vhost's policies",
        banner: "Listing policies for vhost \"{vhost}\" ...",
        action: List(TableListing::fixed("policies/{vhost}", COLUMNS)),
    },
    Verb {
        usage: "set_operator_policy <name> <pattern> <definition> --priority --apply-to",
        about: "Create or replace an operator policy",
        banner: "Setting operator policy override \"{name}\" for pattern \"{pattern}\" to \"{definition}\" \
                 with priority \"{priority}\" for vhost \"{vhost}\" ...",
        action: Put("operator-policies/{vhost}/{name}", policy),
    },
    Verb {
        usage: "clear_operator_policy <name>",
        about: "Delete an operator policy",
        banner: "Clearing operator policy \"{name}\" on vhost \"{vhost}\" ...",
        action: Run(|call| remove(call, "operator-policies/{vhost}/{name}")),
    },
    Verb {
        usage: "list_operator_policies",
        about: "List a vhost's operator policies",
        banner: "Listing operator policy overrides for vhost \"{vhost}\" ...",
        action: List(TableListing::fixed("operator-policies/{vhost}", COLUMNS)),
    },
    Verb {
        usage: "set_parameter <component> <name> <value>",
        about: "Set a runtime parameter of the component vhost-limits or operator_policy to a JSON value",
        banner: "Setting runtime parameter \"{name}\" for component \"{component}\" to \"{value}\" in vhost \"{vhost}\" ...",
        action: Put("parameters/{component}/{vhost}/{name}", |call| Ok(json!({"value": call.json("value")?}))),
    },
    Verb {
        usage: "clear_parameter <component> <name>",
        about: "Delete a runtime parameter",
        banner: "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\" ...",
        action: Run(|call| remove(call, "parameters/{component}/{vhost}/{name}")),
    },
    Verb {
        usage: "list_parameters",
        about: "List a vhost's limits and operator policies as parameters",
        banner: "Listing runtime parameters for vhost \"{vhost}\" ...",
        action: List(TableListing {
            rows: RowSource::From(parameters),
            default_columns: "component name value",
            other_columns: "",
        }),
    },
    Verb {
        usage: "set_global_parameter <name> <value>",
        about: "Set a global parameter to a JSON value",
        banner: "Setting global runtime parameter \"{name}\" to \"{value}\" ...",
        action: Put("global-parameters/{name}", |call| Ok(json!({"value": call.json("value")?}))),
    },
    Verb {
        usage: "clear_global_parameter <name>",
        about: "Delete a global parameter",
        banner: "Clearing global runtime parameter \"{name}\" ...",
        action: Run(|call| remove(call, "global-parameters/{name}")),
    },
    Verb {
        usage: "list_global_parameters",
        about: "List the global parameters",
        banner: "Listing global runtime parameters ...",
        action: List(TableListing::fixed("global-parameters", "name value")),
    },
    Verb {
        usage: "set_cluster_name <name>",
        about: "Set the name that clients and the page show",
        banner: "Setting cluster name to {name} ...",
        action: Put("cluster-name", |call| Ok(json!({"name": call.word("name")}))),
    },
];

fn policy(call: &VerbCall<'_>) -> Result<Value, CtlFailure> {
    Ok(json!({
        "pattern": call.word("pattern"),
        "definition": call.json("definition")?,
        "priority": call.number::<i64>("priority"),
        "apply-to": call.word("apply-to"),
    }))
}

fn remove(call: &VerbCall<'_>, path: &str) -> VerbResult {
    call.delete(path)?
        .then_some(Report::Done)
        .ok_or_else(|| CtlFailure::new(Exit::Unavailable, "Parameter does not exist"))
}

fn parameters(call: &VerbCall<'_>) -> Result<Vec<Value>, CtlFailure> {
    Ok(call.list("parameters")?.into_iter().filter(|parameter| parameter["vhost"] == call.word("vhost")).collect())
}
