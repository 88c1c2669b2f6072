//! Policies, operator policies and parameters.

use serde_json::{Value, json};

use super::listing::{Listing, Rows};
use super::verb::{Action::*, Outcome, Verb};
use crate::cli::ctl::call::Call;
use crate::cli::ctl::failure::{Exit, Failure};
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
        action: List(Listing::fixed("policies/{vhost}", COLUMNS)),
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
        action: List(Listing::fixed("operator-policies/{vhost}", COLUMNS)),
    },
    Verb {
        usage: "list_parameters",
        about: "List a vhost's limits and operator policies as parameters",
        banner: "Listing runtime parameters for vhost \"{vhost}\" ...",
        action: List(Listing { rows: Rows::From(parameters), usual: "component name value", further: "" }),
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
        action: List(Listing::fixed("global-parameters", "name value")),
    },
    Verb {
        usage: "set_cluster_name <name>",
        about: "Set the name that clients and the page show",
        banner: "Setting cluster name to {name} ...",
        action: Put("cluster-name", |call| Ok(json!({"name": call.word("name")}))),
    },
];

fn policy(call: &Call<'_>) -> Result<Value, Failure> {
    Ok(json!({
        "pattern": call.word("pattern"),
        "definition": call.json("definition")?,
        "priority": call.number::<i64>("priority"),
        "apply-to": call.word("apply-to"),
    }))
}

fn remove(call: &Call<'_>, path: &str) -> Outcome {
    call.delete(path)?
        .then_some(Report::Done)
        .ok_or_else(|| Failure::new(Exit::Unavailable, "Parameter does not exist"))
}

fn parameters(call: &Call<'_>) -> Result<Vec<Value>, Failure> {
    Ok(call.list("parameters")?.into_iter().filter(|parameter| parameter["vhost"] == call.word("vhost")).collect())
}
