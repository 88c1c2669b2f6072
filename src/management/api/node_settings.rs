//! The routes that show the settings of the node that is asked, and that change some of them until it stops.

use std::fmt;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use bytesize::ByteSize;
use serde_json::{Value, json};

use crate::management::call::{ApiCall, ApiReply, done, reply};
use crate::management::error::{ApiError, Result};

/// Sets the level of the log by its name, and returns whether there is such a level.
#[derive(Clone)]
pub struct LogLevelSetter(pub Arc<dyn Fn(&str) -> bool + Send + Sync>);

impl fmt::Debug for LogLevelSetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LogLevelSetter")
    }
}

pub async fn environment(call: ApiCall) -> ApiReply {
    reply(&call.node.options.applied_settings)
}

pub async fn certificates(call: ApiCall) -> ApiReply {
    let rows = call.node.listeners().into_iter().filter_map(|listener| {
        let certificate = listener.certificate?;
        Some(json!({
            "protocol": listener.protocol,
            "interface": listener.address.ip(),
            "port": listener.address.port(),
            "subject": certificate.subject,
            "issuer": certificate.issuer,
            "expires_on": humantime::format_rfc3339_seconds(certificate.expiry.max(UNIX_EPOCH)).to_string(),
        }))
    });
    reply(Vec::from_iter(rows))
}

pub async fn set_log_level(call: ApiCall) -> ApiReply {
    let fields = call.fields()?;
    let level = fields.required("level")?;
    if call.node.options.log_level.as_ref().is_some_and(|setter| setter.0(level)) {
        return done();
    }
    Err(ApiError::bad(format!(
        "level {level} is not supported. Try one of debug, info, warning, error, critical, none"
    )))
}

pub async fn set_memory_limit(call: ApiCall) -> ApiReply {
    let bytes = limit_bytes(&call, 1.0)?.min(call.node.options.total_memory_bytes);
    tracing::info!(bytes, "the memory limit has been changed");
    call.node.shard_handles.set_memory_limit(bytes);
    done()
}

pub async fn set_disk_free_limit(call: ApiCall) -> ApiReply {
    let bytes = limit_bytes(&call, 1000.0)?;
    tracing::info!(bytes, "the limit of free disk space has been changed");
    call.node.shard_handles.limits().set_disk_free_bytes(bytes);
    done()
}

/// Reads `absolute`, a size such as `2GiB`, or `relative`, a multiple of the total memory.
fn limit_bytes(call: &ApiCall, most_relative: f64) -> Result<u64> {
    let fields = call.fields()?;
    let size = |value: &Value| value.as_u64().or_else(|| Some(value.as_str()?.parse::<ByteSize>().ok()?.as_u64()));
    match (fields.get("absolute"), fields.get("relative")) {
        (Some(value), None) => size(value).ok_or(ApiError::bad("expected a size such as 65536, 50MB or 2GiB")),
        (None, Some(value)) => match value.as_f64().filter(|share| (0.0..=most_relative).contains(share)) {
            Some(share) => Ok((call.node.options.total_memory_bytes as f64 * share) as u64),
            None => Err(ApiError::bad(format!("expected a fraction between 0 and {most_relative}"))),
        },
        _ => Err(ApiError::bad("expected either absolute or relative")),
    }
}
