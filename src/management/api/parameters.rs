//! The routes for the cluster's name, other global parameters, and a vhost's runtime parameters.

use serde_json::{Value, json};

use crate::catalog::{Definition, Parameter};
use crate::management::call::{ApiCall, ApiReply, reply};
use crate::management::error::{ApiError, Result};
use crate::management::fields::missing;
use crate::management::{export, listing};

pub async fn cluster_name(call: ApiCall) -> ApiReply {
    reply(json!({ "name": call.node.cluster_name() }))
}

pub async fn put_cluster_name(call: ApiCall) -> ApiReply {
    let parameter =
        Parameter { name: Parameter::CLUSTER_NAME.into(), value: call.fields()?.name("name")?.as_str().into() };
    call.put(|_| Ok((Definition::Parameter(parameter.into()), false))).await
}

pub async fn list_global(call: ApiCall) -> ApiReply {
    let mut parameters: Vec<_> = call.node.catalog().parameters().cloned().collect();
    parameters.sort_by(|one, other| one.name.cmp(&other.name));
    listing::list(&call, parameters.iter().map(|parameter| export::global_parameter(parameter)))
}

pub async fn get_global(call: ApiCall) -> ApiReply {
    reply(export::global_parameter(call.node.catalog().parameter(&call.name("name")).ok_or(ApiError::NotFound)?))
}

pub async fn put_global(call: ApiCall) -> ApiReply {
    let name = call.name("name");
    let value = call.fields()?.get("value").cloned().ok_or_else(|| missing("value"))?;
    let put = call.put(|catalog| {
        let is_new = catalog.parameter(&name).is_none();
        Ok((Definition::Parameter(Parameter { name, value }.into()), is_new))
    });
    put.await
}

pub async fn delete_global(call: ApiCall) -> ApiReply {
    call.remove(|catalog| Ok(Vec::from_iter(catalog.parameter(&call.name("name")).cloned().map(Definition::Parameter))))
        .await
}

/// The runtime parameters that match the path.
fn find(call: &ApiCall) -> Result<Vec<Value>> {
    let catalog = call.node.catalog();
    let fits = |it: &Value| {
        ["component", "name"].iter().all(|key| call.path_parameter(key).is_none_or(|name| it[key] == name))
    };
    Ok(call.vhosts(&catalog)?.into_iter().flat_map(export::parameters).filter(fits).collect())
}

pub async fn list(call: ApiCall) -> ApiReply {
    listing::list(&call, find(&call)?)
}

pub async fn get(call: ApiCall) -> ApiReply {
    listing::one(&call, find(&call)?.first().ok_or(ApiError::NotFound)?)
}

pub async fn delete(call: ApiCall) -> ApiReply {
    if find(&call)?.is_empty() { Err(ApiError::NotFound) } else { refuse(call).await }
}

pub async fn refuse(call: ApiCall) -> ApiReply {
    call.check_vhost()?;
    let hint = "there are no plugins; limits and operator policies have routes of their own";
    Err(ApiError::bad(format!("parameters of {} cannot be changed: {hint}", call.name("component"))))
}
