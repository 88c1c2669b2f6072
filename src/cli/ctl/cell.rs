//! Formats a value from the API as `rabbitmqctl` prints it, which is often as an Erlang term.

use std::net::IpAddr;

use serde_json::{Value, json};

/// One cell of a table, in the form for each of the two formatters.
pub struct Cell {
    pub text: String,
    pub json: Value,
}

impl Cell {
    pub fn new(column: &str, value: &Value) -> Self {
        let (text, json) = match (column, value) {
            (_, Value::Null) => (String::new(), json!("")),
            ("arguments" | "client_properties", _) => (field(value), typed(value).1),
            ("definition" | "limits" | "value", _) => (value.to_string(), json!(value.to_string())),
            (
                "pid" | "owner_pid" | "exclusive_consumer_pid" | "channel_pid" | "connection" | "connection_pid",
                Value::String(name),
            ) => (pid(name), json!(pid(name))),
            ("protocol", Value::String(name)) if name == "AMQP 0-9-1" => ("{0,9,1}".into(), json!([0, 9, 1])),
            ("protocol", Value::String(name)) if name == "AMQP 1-0" => ("{1,0}".into(), json!([1, 0])),
            ("host" | "peer_host", Value::String(host)) => (host.clone(), address(host)),
            ("effective_policy_definition", Value::Object(keys)) => {
                let pairs = keys.iter().map(|(key, value)| format!("{{<<\"{key}\">>, {}}}", plain(value)));
                (list(pairs, ", "), keys.iter().map(|(key, value)| json!([key, value])).collect())
            }
            ("cluster_state", Value::Object(nodes)) => {
                (list(nodes.iter().map(|(node, state)| format!("{{{node}, {}}}", plain(state))), ", "), value.clone())
            }
            _ => (plain(value), value.clone()),
        };
        Self { text: printable(&text), json }
    }
}

/// Stands in for an Erlang process id: one word, made of the name of a connection, channel or queue.
pub fn pid(name: &str) -> String {
    format!("<{}>", name.replace(" -> ", "-").replace(' ', ""))
}

/// Escapes control characters, so that a name cannot forge a row or a column, or control the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown
}

pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => list(items.iter().map(plain), ", "),
        Value::Object(fields) => {
            let pairs = fields.iter().map(|(key, value)| format!("{key} => {}", plain(value)));
            format!("#{{{}}}", Vec::from_iter(pairs).join(", "))
        }
        _ => value.to_string(),
    }
}

/// A field table, or a value in one.
fn field(value: &Value) -> String {
    match value {
        Value::Null => "undefined".into(),
        Value::Array(items) => list(items.iter().map(field), ","),
        Value::Object(fields) => {
            list(fields.iter().map(|(key, value)| format!("{{{},{}}}", json!(key), field(value))), ",")
        }
        _ => value.to_string(),
    }
}

/// A field table or value for the JSON formatter, which gives each value together with its type.
fn typed(value: &Value) -> (&'static str, Value) {
    match value {
        Value::Null => ("void", json!("undefined")),
        Value::Bool(_) => ("bool", value.clone()),
        Value::Number(number) => (if number.is_f64() { "double" } else { "long" }, value.clone()),
        Value::String(_) => ("longstr", value.clone()),
        Value::Array(items) => ("array", items.iter().map(|item| json!(typed(item))).collect()),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (key, typed(value)));
            ("table", fields.map(|(key, (kind, value))| json!([key, kind, value])).collect())
        }
    }
}

fn address(host: &str) -> Value {
    match host.parse() {
        Ok(IpAddr::V4(address)) => json!(address.octets()),
        Ok(IpAddr::V6(address)) => json!(address.segments()),
        Err(_) => json!(host),
    }
}

fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    format!("[{}]", Vec::from_iter(items).join(separator))
}
