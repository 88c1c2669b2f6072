//! The routes for the cluster's name, other global parameters, and a vhost's runtime parameters.

use serde_json::{Value, json};

use crate::catalog::{Catalog, Definition, Parameter, VhostDefinition};
use crate::management::call::{ApiCall, ApiReply, reply};
use crate::management::error::{ApiError, Result};
use crate::management::fields::{JsonFields, missing};
use crate::management::{RequiredTag, export, listing, parse};

const VHOST_LIMITS: &str = "vhost-limits";
const OPERATOR_POLICY: &str = "operator_policy";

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

/// Sets a vhost's limits or an operator policy, which are the only runtime parameters without plugins.
pub async fn put(call: ApiCall) -> ApiReply {
    call.check_vhost()?;
    check_component(&call)?;
    let is_new = find(&call)?.is_empty();
    let fields = call.fields()?;
    fields.get("value").ok_or_else(|| missing("value"))?;
    let value = fields.object("value")?;
    call.put(|catalog| {
        if *call.name("component") == *VHOST_LIMITS {
            return Ok((vhost_with_limits(&call, &value, catalog)?, is_new));
        }
        let policy = parse::policy(call.name("vhost"), call.name("name"), true, &value)?;
        Ok((Definition::Policy(policy.into()), is_new))
    })
    .await
}

pub async fn delete(call: ApiCall) -> ApiReply {
    find(&call)?.first().ok_or(ApiError::NotFound)?;
    check_component(&call)?;
    if *call.name("component") == *VHOST_LIMITS {
        return call.put(|catalog| Ok((vhost_with_limits(&call, &JsonFields::default(), catalog)?, false))).await;
    }
    call.remove(|catalog| {
        let policies = call.vhost(catalog)?.topology.policies().iter();
        Ok(policies
            .filter(|it| it.is_operator && it.name == call.name("name"))
            .cloned()
            .map(Definition::Policy)
            .collect())
    })
    .await
}

/// These parameters restrict a vhost's own policymakers, so only an administrator may change them.
fn check_component(call: &ApiCall) -> Result<()> {
    match call.name("component").as_str() {
        VHOST_LIMITS if *call.name("name") != *"limits" => {
            Err(ApiError::bad("the limits of a vhost have the name 'limits'"))
        }
        OPERATOR_POLICY
            if call.caller.name().is_some() && call.node.options.restrictions.forbids_operator_policy_changes =>
        {
            Err(ApiError::TurnedOff("editing of operator policies"))
        }
        VHOST_LIMITS | OPERATOR_POLICY => call.caller.check(RequiredTag::Administrator),
        other => {
            Err(ApiError::bad(format!("component {other} not found; there are {VHOST_LIMITS} and {OPERATOR_POLICY}")))
        }
    }
}

/// The vhost in the path, with these limits and no others.
fn vhost_with_limits(call: &ApiCall, limits: &JsonFields, catalog: &Catalog) -> Result<Definition> {
    let current = (*call.vhost(catalog)?.definition).clone();
    let mut vhost = VhostDefinition { max_connections: None, max_queues: None, ..current };
    for limit in limits.keys() {
        *parse::vhost_limit_mut(&mut vhost, limit)? = limits.limit(limit)?;
    }
    Ok(Definition::Vhost(vhost.into()))
}
