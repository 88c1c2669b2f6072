//! The properties of a workload's messages. `--message-properties` has PerfTest's names, and any other key is a header.

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use wire::amqp091::{DIRECT_REPLY_TO, Properties};
use wire::value::{TableBuf, Value};

use crate::{Error, Workload};

pub fn encode_properties(workload: &Workload) -> Result<Vec<u8>, Error> {
    let mut properties = Properties {
        delivery_mode: workload.is_persistent().then_some(2),
        reply_to: workload.rpc.map(|_| DIRECT_REPLY_TO.as_bytes()),
        ..Properties::default()
    };
    let mut headers = Vec::new();
    for pair @ (key, value) in &workload.message_properties {
        let invalid = |problem| Error::Input(format!("the message property {key} {problem}"));
        let text = || (value.len() <= 255).then_some(value.as_bytes()).ok_or_else(|| invalid("is over 255 bytes long"));
        match (key.as_str(), value.as_str()) {
            ("contentType", _) => properties.content_type = Some(text()?),
            ("contentEncoding", _) => properties.content_encoding = Some(text()?),
            ("deliveryMode", "1") if workload.is_persistent() => return Err(invalid("contradicts -f persistent")),
            ("deliveryMode", "1") => properties.delivery_mode = Some(1),
            ("deliveryMode", "2") => properties.delivery_mode = Some(2),
            ("deliveryMode", _) => return Err(invalid("must be 1 or 2")),
            ("priority", _) => properties.priority = Some(value.parse().map_err(|_| invalid("must be from 0 to 255"))?),
            ("correlationId", _) => properties.correlation_id = Some(text()?),
            ("replyTo", _) if workload.rpc.is_some() => return Err(invalid("is set by --rpc")),
            ("replyTo", _) => properties.reply_to = Some(text()?),
            ("expiration", _) => properties.expiration = Some(text()?),
            ("messageId", _) => properties.message_id = Some(text()?),
            ("timestamp", _) => {
                let seconds = unix_seconds(value).ok_or_else(|| invalid("must look like 2030-12-03T10:15:30+01:00"))?;
                properties.timestamp = Some(seconds);
            }
            ("type", _) => properties.kind = Some(text()?),
            ("userId", _) => properties.user_id = Some(text()?),
            ("appId", _) => properties.app_id = Some(text()?),
            ("clusterId", _) => properties.cluster_id = Some(text()?),
            _ => headers.push(pair.clone()),
        }
    }
    let table = typed_table(&headers);
    Ok(Properties { headers: (!headers.is_empty()).then(|| table.as_table()), ..properties }.to_bytes())
}

fn unix_seconds(text: &str) -> Option<u64> {
    OffsetDateTime::parse(text, &Rfc3339).ok()?.unix_timestamp().try_into().ok()
}

/// A table in which integers, `true` and `false` have their types, and all else is text.
pub fn typed_table(pairs: &[(String, String)]) -> TableBuf {
    let fields = pairs.iter().map(|(key, text)| {
        let typed = text.parse().map(Value::I64).or_else(|_| text.parse().map(Value::Bool));
        (key.as_str(), typed.unwrap_or(Value::text(text)))
    });
    fields.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(flags: &str) -> Result<Vec<u8>, String> {
        encode_properties(&Workload::from_flags(flags)?).map_err(|error| error.to_string())
    }

    #[test]
    fn known_keys_are_properties_and_the_others_are_headers() {
        let bytes =
            encoded("-qq -mp priority=5,type=order,timestamp=1970-01-01T01:01:00+01:00,tenant=7,zone=eu").unwrap();
        let headers = TableBuf::default().with("tenant", Value::I64(7)).with("zone", Value::text("eu"));
        let expected = Properties {
            delivery_mode: Some(2),
            priority: Some(5),
            kind: Some(b"order"),
            timestamp: Some(60),
            headers: Some(headers.as_table()),
            ..Properties::default()
        };
        assert_eq!(Properties::decode(&bytes).unwrap(), expected);
    }

    #[test]
    fn a_value_that_does_not_fit_is_named() {
        assert_eq!(encoded("-mp priority=256").unwrap_err(), "the message property priority must be from 0 to 255");
        assert_eq!(encoded("--rpc 1 -mp replyTo=me").unwrap_err(), "the message property replyTo is set by --rpc");
    }
}
