//! Health checks for probes, which exit with 0 if they pass.

use std::net::{TcpStream, ToSocketAddrs};

use serde_json::json;

use super::status::{listener_line, listeners};
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::cell::plain;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;
use crate::cli::ctl::target::is_loopback;

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "ping",
        about: "Check that the node answers",
        banner: "Will ping {node}. This only checks that it answers.",
        action: Run(|call| call.get("whoami").map(|_| Report::Message("Ping succeeded".into()))),
    },
    Verb {
        usage: "check_running",
        about: "Check that the node serves",
        banner: "Checking if RabbitMQ is running on node {node} ...",
        action: Run(|call| {
            call.get("health/checks/is-in-service")?;
            call.fill("RabbitMQ on node {node} is fully booted and running").map(Report::Message)
        }),
    },
    Verb {
        usage: "node_health_check",
        about: "Check that the node answers and has no alarm",
        banner: "Checking health of node {node} ...",
        action: Run(|call| check(call, "local-alarms", "Health check passed")),
    },
    Verb {
        usage: "check_alarms",
        about: "Check that no node is short of memory or disk space",
        banner: "Asking node {node} to report any local resource alarms ...",
        action: Run(|call| check(call, "alarms", "Node {node} reported no alarms, local or clusterwide")),
    },
    Verb {
        usage: "check_local_alarms",
        about: "Check that this node is not short of memory or disk space",
        banner: "Asking node {node} to report any local resource alarms ...",
        action: Run(|call| check(call, "local-alarms", "Node {node} reported no local alarms")),
    },
    Verb {
        usage: "check_virtual_hosts",
        about: "Check that every vhost runs",
        banner: "Checking if all vhosts are running on node {node} ...",
        action: Run(|call| check(call, "virtual-hosts", "Node {node} reported all vhosts as running")),
    },
    Verb {
        usage: "check_port_listener <port>",
        about: "Check that the node listens on a port",
        banner: "Asking node {node} if there's an active listener on port {port} ...",
        action: Run(|call| {
            check(call, "port-listener/{port}", "A listener for port {port} is running on node {node}.")
        }),
    },
    Verb {
        usage: "check_protocol_listener <protocol>",
        about: "Check that the node listens for a protocol, such as amqp, amqp10, amqps or http",
        banner: "Asking node {node} if there's an active listener for protocol {protocol} ...",
        action: Run(|call| {
            check(call, "protocol-listener/{protocol}", "A listener for protocol {protocol} is running on node {node}.")
        }),
    },
    Verb {
        usage: "check_port_connectivity --address",
        about: "Check that each listener accepts a TCP connection",
        banner: "Testing TCP connections to all active listeners on node {node} ...",
        action: Run(check_connectivity),
    },
    Verb {
        usage: "check_certificate_expiration --within --unit",
        about: "Check that no certificate expires within so many days, weeks (the default), months or years",
        banner: "Checking certificate expiration for all certificates on node {node} ...",
        action: Run(check_certificates),
    },
];

/// Asks one of the API's health checks.
pub fn check(call: &VerbCall<'_>, name: &str, success_message: &str) -> VerbResult {
    call.get(&format!("health/checks/{name}"))?;
    passed(call, call.fill(success_message)?)
}

fn passed(call: &VerbCall<'_>, text: String) -> VerbResult {
    let text = if call.has("silent") { String::new() } else { text };
    Ok(Report::Either { text, json: json!({"node": call.node()?, "result": "ok"}) })
}

fn check_certificates(call: &VerbCall<'_>) -> VerbResult {
    let unit = call.optional("unit").unwrap_or("weeks");
    if !["days", "weeks", "months", "years"].contains(&unit) {
        return Err(CtlFailure::new(Exit::Usage, "The units are days, weeks, months, years"));
    }
    let success_message = format!("No certificates are expiring within {{within}} {unit}.");
    check(call, &format!("certificate-expiration/{{within}}/{unit}"), &success_message)
}

fn check_connectivity(call: &VerbCall<'_>) -> VerbResult {
    let broker_host = call.target()?.host;
    let node = call.node()?;
    let mut ports = Vec::new();
    let mut failures = Vec::new();
    for listener in listeners(call)? {
        // On the broker's own host, each listener is tried at the address that it is bound to.
        let interface = plain(&listener["interface"]);
        let usual_host = if is_loopback(&broker_host) { interface.trim_matches(['[', ']']) } else { &broker_host };
        let port = listener["port"].as_u64().unwrap_or_default() as u16;
        let mut addresses =
            (call.optional("address").unwrap_or(usual_host), port).to_socket_addrs().into_iter().flatten();
        if addresses.any(|address| TcpStream::connect_timeout(&address, call.timeout_or_default()).is_ok()) {
            ports.push(port);
        } else {
            failures.push(listener_line(&listener));
        }
    }
    if !failures.is_empty() {
        let text =
            format!("Connection to ports of the following listeners on node {node} failed:\n{}", failures.join("\n"));
        return Err(CtlFailure::new(Exit::Unavailable, text));
    }
    ports.sort_unstable();
    let ports = Vec::from_iter(ports.iter().map(u16::to_string)).join(", ");
    passed(call, format!("Successfully connected to ports {ports} on node {node}"))
}
