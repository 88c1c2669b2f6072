//! The routes for policies. With `OPERATOR` set, each handler serves operator policies instead.

use std::sync::Arc;

use crate::catalog::{Catalog, Definition, Policy};
use crate::management::call::{ApiCall, ApiReply, no_access_to_vhost};
use crate::management::caller::RequiredTag;
use crate::management::error::{ApiError, Result};
use crate::management::{export, listing, parse};

pub async fn list<const OPERATOR: bool>(call: ApiCall) -> ApiReply {
    let catalog = call.node.catalog();
    let policies = call.vhosts(&catalog)?.into_iter().flat_map(|vhost| vhost.topology.policies().iter());
    let mut policies: Vec<_> = policies.filter(|policy| policy.is_operator == OPERATOR).collect();
    policies.sort_by_key(|policy| (policy.priority, &policy.vhost, &policy.name));
    listing::list(&call, policies.into_iter().map(|policy| export::policy(policy)))
}

/// The policy that the path names. The caller needs permissions in the vhost; the monitoring tag is not enough.
fn find(call: &ApiCall, catalog: &Catalog, is_operator: bool) -> Result<Option<Arc<Policy>>> {
    let vhost = call.vhost(catalog)?;
    let name = call.name("name");
    if !call.caller.is(RequiredTag::Administrator) && !call.caller.may_connect_to(vhost) {
        return Err(no_access_to_vhost());
    }
    Ok(vhost.topology.policies().iter().find(|it| it.is_operator == is_operator && it.name == name).cloned())
}

pub async fn get<const OPERATOR: bool>(call: ApiCall) -> ApiReply {
    listing::one(&call, &export::policy(&*find(&call, &call.node.catalog(), OPERATOR)?.ok_or(ApiError::NotFound)?))
}

pub async fn put<const OPERATOR: bool>(call: ApiCall) -> ApiReply {
    let put = call.put(|catalog| {
        let is_new = find(&call, catalog, OPERATOR)?.is_none();
        let policy = parse::policy(call.name("vhost"), call.name("name"), OPERATOR, &call.fields()?)?;
        Ok((Definition::Policy(policy.into()), is_new))
    });
    put.await
}

pub async fn delete<const OPERATOR: bool>(call: ApiCall) -> ApiReply {
    call.remove(|catalog| Ok(find(&call, catalog, OPERATOR)?.into_iter().map(Definition::Policy).collect())).await
}
