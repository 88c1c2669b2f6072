//! The routes for permissions and topic permissions.

use std::sync::Arc;

use super::users;
use crate::catalog::{Catalog, Definition, Grant, Permission, TopicPermission};
use crate::management::call::{ApiCall, ApiReply};
use crate::management::error::{ApiError, Result};
use crate::management::{export, listing, parse};

/// The grants in the vhost of the path, for the user of the path. A path that lacks either covers all of them.
fn grants<'a>(call: &ApiCall, catalog: &'a Catalog) -> Result<Vec<&'a Grant>> {
    let vhosts = call.vhosts(catalog)?.into_iter();
    Ok(match call.path_parameter("user").map(|_| users::find(call, catalog)).transpose()? {
        Some(user) => vhosts.filter_map(|vhost| vhost.grant(&user.name)).collect(),
        None => vhosts.flat_map(|vhost| vhost.grants()).collect(),
    })
}

fn permissions(call: &ApiCall, catalog: &Catalog) -> Result<Vec<Arc<Permission>>> {
    let mut found: Vec<_> = grants(call, catalog)?.into_iter().filter_map(|grant| grant.permission.clone()).collect();
    found.sort_by(|one, other| (&one.vhost, &one.user).cmp(&(&other.vhost, &other.user)));
    Ok(found)
}

fn topics(call: &ApiCall, catalog: &Catalog) -> Result<Vec<Arc<TopicPermission>>> {
    let mut found: Vec<_> = grants(call, catalog)?.into_iter().flat_map(|grant| grant.topics.clone()).collect();
    if call.path_parameter("exchange").is_some() {
        found.retain(|topic| {
            topic.exchange == call.name("exchange") || topic.exchange == call.exchange_name("exchange")
        });
    }
    found.sort_by_key(|topic| [&topic.vhost, &topic.user, &topic.exchange].map(Clone::clone));
    Ok(found)
}

fn no_such_pair(_: ApiError) -> ApiError {
    ApiError::bad("vhost_or_user_not_found")
}

pub async fn list(call: ApiCall) -> ApiReply {
    listing::list(&call, permissions(&call, &call.node.catalog())?.iter().map(|it| export::permission(it)))
}

pub async fn get(call: ApiCall) -> ApiReply {
    listing::one(
        &call,
        &export::permission(permissions(&call, &call.node.catalog())?.first().ok_or(ApiError::NotFound)?),
    )
}

pub async fn put(call: ApiCall) -> ApiReply {
    let put = call.put(|catalog| {
        let is_new = permissions(&call, catalog).map_err(no_such_pair)?.is_empty();
        Ok((parse::permission(call.name("vhost"), call.name("user"), &call.fields()?)?, is_new))
    });
    put.await
}

pub async fn delete(call: ApiCall) -> ApiReply {
    call.remove(|catalog| Ok(permissions(&call, catalog)?.into_iter().map(Definition::Permission).collect())).await
}

pub async fn list_topics(call: ApiCall) -> ApiReply {
    let found = topics(&call, &call.node.catalog())?;
    if found.is_empty() && call.path_parameter("vhost").and(call.path_parameter("user")).is_some() {
        return Err(ApiError::NotFound);
    }
    listing::list(&call, found.iter().map(|it| export::topic_permission(it)))
}

pub async fn put_topic(call: ApiCall) -> ApiReply {
    let put = call.put(|catalog| {
        let current = topics(&call, catalog).map_err(no_such_pair)?;
        let topic = parse::topic_permission(call.name("vhost"), call.name("user"), &call.fields()?)?;
        let is_new = current.iter().all(|it| it.exchange != topic.exchange);
        Ok((Definition::TopicPermission(topic.into()), is_new))
    });
    put.await
}

pub async fn delete_topics(call: ApiCall) -> ApiReply {
    call.remove(|catalog| Ok(topics(&call, catalog)?.into_iter().map(Definition::TopicPermission).collect())).await
}
