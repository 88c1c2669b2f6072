//! What an operator sees of MQTT and STOMP, in the API, the metrics and `ctl`.

mod connections;
mod retained;
mod sessions;

use serde_json::{Value, json};

use crate::harness::{Api, ConfiguredServer, eventually};
use crate::mqtt::device::*;

fn api_of(server: &ConfiguredServer) -> Api {
    Api::new(server.addresses("http")[0]).logged_in("guest", "guest")
}

/// One field of each row.
fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a Value> {
    rows.as_array().unwrap().iter().map(|row| &row[field]).collect()
}

#[track_caller]
fn metric(api: &Api, path: &str, series: &str) -> u64 {
    let scrape = api.send("GET", path, "").text;
    scrape.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()).expect(series)
}
