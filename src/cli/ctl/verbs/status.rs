//! The verbs that show a node's status, listeners and version.

use serde_json::{Value, json};

use super::listing::{RowSource, TableListing};
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::cell::plain;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

const UNITS: [(&str, u64); 9] = [
    ("bytes", 1),
    ("kb", 1_000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("tib", 1 << 40),
];

const PURPOSES: [(&str, &str); 17] = [
    ("amqp", "AMQP 0-9-1 and AMQP 1.0"),
    ("amqp/ssl", "AMQP 0-9-1 and AMQP 1.0 over TLS"),
    ("stream", "the stream protocol"),
    ("stream/ssl", "the stream protocol over TLS"),
    ("mqtt", "MQTT"),
    ("mqtt/ssl", "MQTT over TLS"),
    ("stomp", "STOMP"),
    ("stomp/ssl", "STOMP over TLS"),
    ("http/web-mqtt", "MQTT over WebSocket"),
    ("https/web-mqtt", "MQTT over WebSocket and TLS (HTTPS)"),
    ("http/web-stomp", "STOMP over WebSocket"),
    ("https/web-stomp", "STOMP over WebSocket and TLS (HTTPS)"),
    ("http", "HTTP API"),
    ("https", "HTTP API over TLS (HTTPS)"),
    ("http/prometheus", "Prometheus exporter API over HTTP"),
    ("https/prometheus", "Prometheus exporter API over TLS (HTTPS)"),
    ("clustering", "inter-node communication"),
];

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "status --unit",
        about: "Show the node's versions, alarms, memory, disk space, totals and listeners",
        banner: "Status of node {node} ...",
        action: Run(status),
    },
    Verb {
        usage: "listeners",
        about: "Show where the node listens",
        banner: "Asking node {node} to report its protocol listeners ...",
        action: Run(|call| {
            let listeners = listeners(call)?;
            let json = json!({"node": call.node()?, "result": "ok", "listeners": listeners});
            Ok(Report::Either { text: lines(&listeners, listener_line), json })
        }),
    },
    Verb {
        usage: "server_version",
        about: "Show the version of RabbitMQ that the node behaves as",
        banner: "Asking node {node} for its RabbitMQ version...",
        action: Run(|call| Ok(Report::Value(plain(&call.overview()?["rabbitmq_version"])))),
    },
    Verb {
        usage: "list_feature_flags [column...]",
        about: "List the feature flags",
        banner: "Listing feature flags ...",
        action: List(TableListing {
            rows: RowSource::At("feature-flags"),
            default_columns: "name state",
            other_columns: "stability provided_by desc doc_url",
        }),
    },
];

pub fn listeners(call: &VerbCall<'_>) -> Result<Vec<Value>, CtlFailure> {
    listeners_of(call, call.node()?)
}

pub fn listeners_of(call: &VerbCall<'_>, node: &str) -> Result<Vec<Value>, CtlFailure> {
    let all = call.overview()?["listeners"].as_array();
    let all = all.ok_or_else(|| CtlFailure::new(Exit::Unavailable, "Only a monitoring user may see the listeners"))?;
    let own = all.iter().filter(|listener| listener["node"] == node).map(|listener| {
let address = plain(&listener["ip_address"]);
let protocol = plain(&listener["protocol"]);
        let interface = if address.contains(':') { format!("[{address}]") } else { address };
        let purpose = PURPOSES.iter().find(|known| known.0 == protocol).map_or(protocol.as_str(), |known| known.1);
        json!({"node": node, "interface": interface, "port": listener["port"], "protocol": protocol, "purpose": purpose})
    });
    Ok(own.collect())
}

pub fn listener_line(listener: &Value) -> String {
    let [interface, port, protocol, purpose] =
        ["interface", "port", "protocol", "purpose"].map(|key| plain(&listener[key]));
    format!("Interface: {interface}, port: {port}, protocol: {protocol}, purpose: {purpose}")
}

pub fn lines(items: &[Value], line: fn(&Value) -> String) -> String {
    if items.is_empty() { "(none)".into() } else { Vec::from_iter(items.iter().map(line)).join("\n") }
}

/// The unit in which sizes are shown.
pub struct SizeUnit {
    name: &'static str,
    bytes: u64,
}

impl SizeUnit {
    pub fn of(call: &VerbCall<'_>) -> Result<Self, CtlFailure> {
        let wanted = call.optional("unit").unwrap_or("gb");
        let found = UNITS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let unknown =
            || CtlFailure::new(Exit::Usage, format!("The units are {}", UNITS.map(|known| known.0).join(", ")));
        found.map(|(name, bytes)| Self { name, bytes }).ok_or_else(unknown)
    }

    pub fn show(&self, bytes: &Value) -> String {
        match bytes.as_f64() {
            Some(bytes) => format!("{} {}", (bytes / self.bytes as f64 * 1e4).round() / 1e4, self.name),
            None => "(not available)".into(),
        }
    }
}

fn status(call: &VerbCall<'_>) -> VerbResult {
    let unit = SizeUnit::of(call)?;
    let size = |bytes| unit.show(bytes);
    let overview = call.overview()?;
    let node = call.get("nodes/{node}")?;
    let name = call.node()?;
    let totals = &overview["object_totals"];
    let listeners = listeners(call)?;
    let vhosts = call.list("vhosts")?.len();
    let alarms = alarms(&node);
    let pid = plain(&node["os_pid"]);
    let uptime = node["uptime"].as_u64().map(|millis| millis / 1000);

    let json = json!({
        "pid": pid.parse::<u32>().ok(),
        "uptime": uptime,
        "is_under_maintenance": node["being_drained"],
        "active_plugins": node["enabled_plugins"],
        "product_name": overview["product_name"],
        "product_version": overview["product_version"],
        "rabbitmq_version": overview["rabbitmq_version"],
        "springhare_version": overview["springhare_version"],
        "data_directory": node["db_dir"],
        "alarms": alarms,
        "memory": {"total": {"rss": node["mem_used"]}},
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "file_descriptors": {"total_used": node["fd_used"], "total_limit": node["fd_total"]},
        "disk_free_limit": node["disk_free_limit"],
        "disk_free": node["disk_free"],
        "totals": {
            "connection_count": totals["connections"],
            "queue_count": totals["queues"],
            "virtual_host_count": vhosts,
        },
        "listeners": listeners,
    });
    let text = [
        format!("Runtime\n\nOS PID: {pid}"),
        format!("Uptime (seconds): {}", json["uptime"]),
        format!("Is under maintenance?: {}", json["is_under_maintenance"]),
        format!("Product name: {}", plain(&json["product_name"])),
        format!("Product version: {}", plain(&json["product_version"])),
        format!("RabbitMQ version: {}", plain(&json["rabbitmq_version"])),
        format!("springhare version: {}", plain(&json["springhare_version"])),
        format!("Node name: {name}"),
        format!("\nData directory\n\nNode data directory: {}", plain(&json["data_directory"])),
        format!("\nAlarms\n\n{}", lines(&alarms, alarm_line)),
        format!("\nMemory\n\nTotal memory used: {}", size(&node["mem_used"])),
        format!("Memory high watermark setting: {}", size(&node["mem_limit"])),
        format!("\nFile Descriptors\n\nTotal: {}, limit: {}", node["fd_used"], node["fd_total"]),
        format!("\nFree Disk Space\n\nLow free disk space watermark: {}", size(&node["disk_free_limit"])),
        format!("Free disk space: {}", size(&node["disk_free"])),
        format!("\nTotals\n\nConnection count: {}", totals["connections"]),
        format!("Queue count: {}", totals["queues"]),
        format!("Virtual host count: {vhosts}"),
        format!("\nListeners\n\n{}", lines(&listeners, listener_line)),
    ];
    Ok(Report::Either { text: text.join("\n"), json })
}

pub fn alarms(node: &Value) -> Vec<Value> {
    let raised =
        [("mem_alarm", "memory"), ("disk_free_alarm", "disk")].into_iter().filter(|(key, _)| node[key] == true);
    raised.map(|(_, resource)| json!({"type": "resource_limit", "resource": resource, "node": node["name"]})).collect()
}

pub fn alarm_line(alarm: &Value) -> String {
    let resource = if alarm["resource"] == "disk" { "Free disk space" } else { "Memory" };
    format!("{resource} alarm on node {}", plain(&alarm["node"]))
}
