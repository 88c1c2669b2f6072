//! The routes for the limits of vhosts and of users.

use serde_json::json;

use super::users;
use crate::catalog::{Catalog, Definition};
use crate::management::call::{ApiCall, ApiReply};
use crate::management::error::Result;
use crate::management::fields::missing;
use crate::management::{export, listing, parse};

pub async fn of_vhosts(call: ApiCall) -> ApiReply {
    let catalog = call.node.catalog();
    let vhosts = call.vhosts(&catalog)?.into_iter().map(|vhost| &vhost.definition);
    listing::list(&call, vhosts.filter_map(|it| Some(json!({ "vhost": it.name, "value": export::vhost_limits(it)? }))))
}

pub async fn of_users(call: ApiCall) -> ApiReply {
    let catalog = call.node.catalog();
    let users = if call.path_parameter("user").is_some() {
        vec![users::find(&call, &catalog)?]
    } else {
        users::sorted(&catalog)
    };
    let limited = users.into_iter().filter(|user| user.max_connections.or(user.max_sessions).is_some());
    listing::list(&call, limited.map(|user| json!({ "user": user.name, "value": export::user_limits(user) })))
}

pub async fn put(call: ApiCall) -> ApiReply {
    let fields = call.fields()?;
    fields.get("value").ok_or_else(|| missing("value"))?;
    let limit = fields.limit("value")?;
    call.put(|catalog| Ok((owner_with(limit, &call, catalog)?, false))).await
}

pub async fn delete(call: ApiCall) -> ApiReply {
    call.put(|catalog| Ok((owner_with(None, &call, catalog)?, false))).await
}

/// The user or the vhost in the path, with the limit that the path names set to `limit`.
fn owner_with(limit: Option<u64>, call: &ApiCall, catalog: &Catalog) -> Result<Definition> {
    if call.path_parameter("user").is_some() {
        let mut user = (**users::find(call, catalog)?).clone();
        *parse::user_limit_mut(&mut user, &call.name("limit"))? = limit;
        Ok(Definition::User(user.into()))
    } else {
        let mut vhost = (*call.vhost(catalog)?.definition).clone();
        *parse::vhost_limit_mut(&mut vhost, &call.name("limit"))? = limit;
        Ok(Definition::Vhost(vhost.into()))
    }
}
