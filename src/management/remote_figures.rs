//! Adds up the figures that the nodes of a cluster each have for the same object, such as a vhost or an exchange.

use serde_json::{Value, json};

use super::call::ApiCall;
use super::history::SampleRanges;

/// The beginnings of the names of those fields to which every node contributes.
const SHARED_FIELDS: [&str; 4] = ["message", "recv_oct", "send_oct", "cluster_state"];

impl ApiCall {
    /// Like [`ApiCall::remote_rows`], with the samples of these ranges in each row.
    pub async fn remote_rows_with(&self, ranges: &SampleRanges) -> Vec<Value> {
        if self.is_forwarded() {
            return Vec::new();
        }
        self.remote_rows_at(&format!("{}?{}", self.uri.path(), ranges.query())).await
    }

    /// Adds the other nodes' counts to the rows of vhosts or exchanges.
    pub async fn add_remote_figures(&self, rows: &mut [Value], ranges: &SampleRanges) {
        let key = |row: &Value| [&row["vhost"], &row["name"]].map(Value::to_string);
        let others = self.remote_rows_with(ranges).await;
        let places = foldhash::HashMap::from_iter(rows.iter().take_while(|_| !others.is_empty()).map(key).zip(0..));
        for (other, place) in others.iter().filter_map(|other| Some((other, *places.get(&key(other))?))) {
            let figures = other.as_object().into_iter().flatten();
            for (name, figure) in figures.filter(|(name, _)| SHARED_FIELDS.iter().any(|it| name.starts_with(it))) {
                add(&mut rows[place][name], figure);
            }
        }
    }
}

/// Sums numbers and joins lists, at any depth. Lists of samples are summed by their timestamps.
pub fn add(sum: &mut Value, part: &Value) {
    match (&mut *sum, part) {
        (Value::Object(_), Value::Object(parts)) => {
            for (name, part) in parts {
                match (&mut sum[name], part) {
                    (Value::Array(sums), Value::Array(parts)) if name == "samples" => add_samples(sums, parts),
                    (sum, part) => add(sum, part),
                }
            }
        }
        (Value::Array(items), Value::Array(more)) => items.extend_from_slice(more),
        (Value::Number(one), Value::Number(other)) => {
            *sum = match one.as_u64().zip(other.as_u64()) {
                Some((one, other)) => json!(one + other),
                None => json!(one.as_f64().unwrap_or_default() + other.as_f64().unwrap_or_default()),
            }
        }
        (Value::Null, _) => *sum = part.clone(),
        _ => {}
    }
}

fn add_samples(sums: &mut [Value], parts: &[Value]) {
    for (sum, part) in sums.iter_mut().zip(parts).filter(|(sum, part)| sum["timestamp"] == part["timestamp"]) {
        add(&mut sum["sample"], &part["sample"]);
    }
}
