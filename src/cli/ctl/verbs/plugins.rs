//! The verbs of `rabbitmq-plugins`. They read and edit the file `enabled_plugins`, and need no running broker.
//!
//! springhare loads no plugins. The features of those that it lists are built in, and the file only decides which ports
//! `rabbitmq-server` opens.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::json;

use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::catalog::Pattern;
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;
use crate::config::{BUILT_IN_PLUGINS, EnabledPlugins, Environment};

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "list [pattern] --enabled --implicitly-enabled --minimal",
        about: "List the plugins whose features are built in",
        banner: "",
        action: Run(list),
    },
    Verb {
        usage: "is_enabled <plugin...>",
        about: "Check that the plugins are enabled",
        banner: "",
        action: Run(is_enabled),
    },
    Verb {
        usage: "enable <plugin...> --online --offline",
        about: "Add plugins to enabled_plugins",
        banner: "Enabling plugins: {plugin}",
        action: Run(|call| edit(call, |enabled| Ok(enabled | &built_in(call)?))),
    },
    Verb {
        usage: "disable <plugin...> --online --offline",
        about: "Remove plugins from enabled_plugins, with those that depend on them",
        banner: "Disabling plugins: {plugin}",
        action: Run(|call| edit(call, |enabled| Ok(without(enabled, &call.words("plugin"))))),
    },
    Verb {
        usage: "set [plugin...] --online --offline",
        about: "Replace the plugins in enabled_plugins",
        banner: "Enabling plugins: {plugin}",
        action: Run(|call| edit(call, |_| built_in(call))),
    },
];

fn read_plugins() -> Result<(EnabledPlugins, Option<PathBuf>), CtlFailure> {
    Environment::from_iter(std::env::vars_os()).plugins().map_err(|cause| CtlFailure::new(Exit::BadData, cause))
}

/// The plugins in the arguments, unless springhare lacks one of them.
fn built_in(call: &VerbCall<'_>) -> Result<BTreeSet<String>, CtlFailure> {
    let names = call.words("plugin");
    match names.iter().find(|name| BUILT_IN_PLUGINS.iter().all(|(known, _)| known != *name)) {
        Some(name) => Err(CtlFailure::new(Exit::Exists, format!("springhare does not have the features of {name}"))),
        None => Ok(names.into_iter().map(String::from).collect()),
    }
}

fn without(enabled: &BTreeSet<String>, removed: &[&str]) -> BTreeSet<String> {
    let dependents = BUILT_IN_PLUGINS.iter().filter(|(_, needed)| needed.iter().any(|it| removed.contains(it)));
    let removed = Vec::from_iter(dependents.map(|(name, _)| name).chain(removed));
    enabled.iter().filter(|name| !removed.contains(&&name.as_str())).cloned().collect()
}

fn edit(call: &VerbCall<'_>, change: impl Fn(&BTreeSet<String>) -> Result<BTreeSet<String>, CtlFailure>) -> VerbResult {
    let (before, file) = read_plugins()?;
    let after = EnabledPlugins { names: change(&before.names)?, ..before.clone() };
    let text = if after.names == before.names {
        "Plugin configuration unchanged."
    } else {
        let from_variable = format!("The variable {} lists the plugins; change it instead", before.source);
        let path = file.ok_or(CtlFailure::new(Exit::BadData, from_variable))?;
        let unwritable = |error| CtlFailure::new(Exit::BadData, format!("Cannot write {}: {error}", path.display()));
        after.write(&path).map_err(unwritable)?;
        "Plugin configuration saved. The ports of management and Prometheus follow it at the next start."
    };
    let text = if call.is_quiet() { String::new() } else { text.into() };
    Ok(Report::Either { text, json: json!({"enabled": after.names}) })
}

fn is_enabled(call: &VerbCall<'_>) -> VerbResult {
    let running = read_plugins()?.0.running();
    match call.words("plugin").into_iter().find(|name| !running.contains(name)) {
        Some(name) => Err(CtlFailure::new(Exit::Unavailable, format!("Plugin {name} is not enabled"))),
        None => call.fill("Plugins {plugin} are enabled").map(Report::Message),
    }
}

fn list(call: &VerbCall<'_>) -> VerbResult {
    let pattern =
        Pattern::new(call.word("pattern")).map_err(|cause| CtlFailure::new(Exit::BadData, cause.to_string()))?;
    let (plugins, _) = read_plugins()?;
    let running = plugins.running();
    let (mut lines, mut rows) = (Vec::new(), Vec::new());
    for (name, needed) in BUILT_IN_PLUGINS.into_iter().filter(|(name, _)| pattern.matches(name)) {
        let (mark, state, is_wanted) = match (plugins.names.contains(name), running.contains(name)) {
            (true, _) => ('E', "enabled", true),
            (false, true) => ('e', "implicit", call.has("implicitly-enabled") || !call.has("enabled")),
            (false, false) => (' ', "not_enabled", !call.has("implicitly-enabled") && !call.has("enabled")),
        };
        if is_wanted {
            lines.push(if call.has("minimal") { name.into() } else { format!("[{mark} ] {name}") });
            rows.push(json!({"name": name, "enabled": state, "dependencies": needed}));
        }
    }
    Ok(Report::Either { text: lines.join("\n"), json: json!({"plugins": rows}) })
}
