//! The verbs that describe a node in detail: its alarms, memory, settings and certificates.

use serde_json::{Map, Value, json};
use ureq::http::Method;

use super::listing::TableListing;
use super::status::{SizeUnit, alarm_line, alarms, lines};
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::cell::{plain, printable};
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::invocation::run_another;
use crate::cli::ctl::report::{Report, print_line};

const REPORTED: [&str; 5] = ["status", "cluster_status", "environment", "list_connections", "list_channels"];
const REPORTED_FOR_EACH_VHOST: [&str; 7] = [
    "list_queues",
    "list_exchanges",
    "list_bindings",
    "list_consumers",
    "list_permissions",
    "list_policies",
    "list_parameters",
];

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "alarms",
        about: "Show the memory and disk alarms of all nodes",
        banner: "Asking node {node} to report any known resource alarms ...",
        action: Run(list_alarms),
    },
    Verb {
        usage: "is_running",
        about: "Say whether the node serves",
        banner: "Asking node {node} for its status ...",
        action: Run(is_running),
    },
    Verb {
        usage: "memory_breakdown --unit",
        about: "Show what the node uses its memory for",
        banner: "Reporting memory breakdown on node {node}...",
        action: Run(memory_breakdown),
    },
    Verb {
        usage: "environment",
        about: "Show the settings that the node has started with, without secrets",
        banner: "Application environment of node {node} ...",
        action: Run(|call| {
            let json = call.get("node/environment")?;
            let line = |(key, value): (&String, &Value)| printable(&format!("{key} = {}", plain(value)));
            Ok(Report::Either {
                text: Vec::from_iter(json.as_object().into_iter().flatten().map(line)).join("\n"),
                json,
            })
        }),
    },
    Verb {
        usage: "certificates",
        about: "List the certificates of the node's listeners",
        banner: "Certificates of node {node} ...",
        action: List(TableListing::fixed("node/certificates", "protocol interface port subject issuer expires_on")),
    },
    Verb {
        usage: "report",
        about: "Show the node's status and settings, and all connections and definitions, for a support request",
        banner: "Reporting server status of node {node} ...",
        action: Run(report),
    },
];

fn list_alarms(call: &VerbCall<'_>) -> VerbResult {
    let node = call.node()?;
    let all = Vec::from_iter(call.list("nodes")?.iter().flat_map(alarms));
    if all.is_empty() {
        let text = format!("Node {node} reported no alarms, local or clusterwide");
        return Ok(Report::Either { text, json: json!({"result": "ok", "node": node, "alarms": []}) });
    }
    let of = |is_local| Vec::from_iter(all.iter().filter(|it| (it["node"] == node) == is_local).map(alarm_line));
    let message = format!("Node {node} reported alarms");
    let json = json!({"result": "ok", "local": of(true), "global": of(false), "message": message});
    Ok(Report::Either { text: lines(&all, alarm_line), json })
}

/// Unlike `check_running`, this succeeds whenever the node answers.
fn is_running(call: &VerbCall<'_>) -> VerbResult {
    let is_running = call.ask(Method::GET, "health/checks/is-in-service", None, &[])?.status.is_success();
    let state = if is_running { "is fully booted and running" } else { "is not running or has not fully booted yet" };
    let text = format!("RabbitMQ on node {} {state}", call.node()?);
    Ok(Report::Either { json: json!({"result": is_running, "message": text}), text })
}

fn memory_breakdown(call: &VerbCall<'_>) -> VerbResult {
    let unit = SizeUnit::of(call)?;
    let answer = call.get("nodes/{node}/memory")?;
    let uses = answer["memory"].as_object().into_iter().flatten();
    let mut uses = Vec::from_iter(uses.filter_map(|(name, bytes)| Some((name, bytes.as_u64()?))));
    uses.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    let total = uses.iter().map(|(_, bytes)| bytes).sum::<u64>().max(1);
    let percentage = |bytes: u64| (1e4 * bytes as f64 / total as f64).round() / 100.0;
    let text =
        uses.iter().map(|(name, bytes)| format!("{name}: {} ({}%)", unit.show(&json!(bytes)), percentage(*bytes)));
    let json =
        uses.iter().map(|(name, bytes)| (name.to_string(), json!({"bytes": bytes, "percentage": percentage(*bytes)})));
    Ok(Report::Either { text: Vec::from_iter(text).join("\n"), json: Map::from_iter(json).into() })
}

fn report(call: &VerbCall<'_>) -> VerbResult {
    if call.optional("formatter").is_some() {
        return Err(CtlFailure::new(Exit::Usage, "A report is text; run its verbs one by one for another format"));
    }
    let section = |verb, vhost| print_line("").and_then(|()| run_another(call, verb, vhost));
    for verb in REPORTED {
        section(verb, "/")?;
    }
    let vhosts = call.list("vhosts")?;
    for vhost in vhosts.iter().filter_map(|vhost| vhost["name"].as_str()) {
        for verb in REPORTED_FOR_EACH_VHOST {
            section(verb, vhost)?;
        }
    }
    Ok(Report::Nothing)
}
