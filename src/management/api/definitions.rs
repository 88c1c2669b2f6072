//! Exporting and importing definitions, of the broker or of one vhost.

use axum::http::header::CONTENT_TYPE;
use bytes::Bytes;
use serde_json::json;

use crate::management::call::{Call, Reply, done, reply};
use crate::management::error::{ApiError, Result};
use crate::management::fields::missing;
use crate::management::{Import, export};

pub async fn export(call: Call) -> Reply {
    let (catalog, settings) = (call.node.catalog(), &call.node.options.settings);
    let vhost = call.part("vhost").map(|_| call.vhost(&catalog)).transpose()?;
    let head = json!({
        "rabbit_version": settings.version,
        "rabbitmq_version": settings.version,
        "springhare_version": env!("CARGO_PKG_VERSION"),
        "product_name": settings.product,
        "product_version": settings.version,
        "rabbitmq_definition_format": if vhost.is_some() { "single_virtual_host" } else { "cluster" },
    });
    reply(export::merged(head, export::definitions(&catalog, vhost)))
}

pub async fn import(call: Call) -> Reply {
    call.check_vhost()?;
    let (file, mut left_out) = (Import::parse(&file(&call).await?, call.part("vhost").map(Into::into))?, Vec::new());
    call.edit(|catalog| file.plan(catalog, &call.node.options, &mut left_out)).await?;
    if left_out.is_empty() { done() } else { reply(json!({ "left_out": left_out })) }
}

/// The body, or the part `file` of a form.
async fn file(call: &Call) -> Result<Bytes> {
    let content_type = call.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let Ok(boundary) = multer::parse_boundary(content_type.unwrap_or_default()) else { return Ok(call.body.clone()) };
    let mut form = multer::Multipart::new(axum::body::Body::from(call.body.clone()).into_data_stream(), boundary);
    let invalid = |error: multer::Error| ApiError::bad(error.to_string());
    while let Some(field) = form.next_field().await.map_err(invalid)? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(invalid);
        }
    }
    Err(missing("file"))
}
