//! The routes that export and import definitions, of the whole broker or of one vhost.

use axum::http::header::CONTENT_TYPE;
use bytes::Bytes;
use serde_json::json;

use crate::management::call::{ApiCall, ApiReply, done, reply};
use crate::management::error::{ApiError, Result};
use crate::management::fields::missing;
use crate::management::{Import, export};

pub async fn export(call: ApiCall) -> ApiReply {
    let catalog = call.node.catalog();
    let settings = &call.node.options.settings;
    let vhost = call.path_parameter("vhost").map(|_| call.vhost(&catalog)).transpose()?;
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

pub async fn import(call: ApiCall) -> ApiReply {
    call.check_vhost()?;
    let file = Import::parse(&file(&call).await?, call.path_parameter("vhost").map(Into::into))?;
    let file = file.spread_over(call.node.reachable_nodes().await);
    let mut left_out = Vec::new();
    call.edit(|catalog| file.plan(catalog, &call.node.options, &mut left_out)).await?;
    if left_out.is_empty() { done() } else { reply(json!({ "left_out": left_out })) }
}

/// The definitions file: the request's body, or the part named `file` if the body is a form.
async fn file(call: &ApiCall) -> Result<Bytes> {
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
