//! The routes that list, create and delete users.

use std::sync::Arc;

use base64::prelude::*;
use serde_json::json;

use crate::catalog::{Catalog, Change, Definition, User};
use crate::management::call::{ApiCall, ApiReply, done, reply};
use crate::management::error::{ApiError, Result};
use crate::management::fields::missing;
use crate::management::{export, listing, parse};

pub fn find<'a>(call: &ApiCall, catalog: &'a Catalog) -> Result<&'a Arc<User>> {
    catalog.user(call.name("user").as_bytes()).ok_or(ApiError::NotFound)
}

pub fn sorted(catalog: &Catalog) -> Vec<&Arc<User>> {
    let mut users = Vec::from_iter(catalog.users());
    users.sort_by_key(|user| &user.name);
    users
}

pub async fn list(call: ApiCall) -> ApiReply {
    listing::list(&call, sorted(&call.node.catalog()).into_iter().map(|user| export::user(user)))
}

pub async fn without_permissions(call: ApiCall) -> ApiReply {
    let catalog = call.node.catalog();
    let users = sorted(&catalog).into_iter().filter(|user| !catalog.vhosts().any(|vhost| vhost.admits(&user.name)));
    listing::list(&call, users.map(|user| export::user(user)))
}

pub async fn get(call: ApiCall) -> ApiReply {
    listing::one(&call, &export::user(find(&call, &call.node.catalog())?))
}

pub async fn put(call: ApiCall) -> ApiReply {
    let fields = call.fields()?;
    let put = call.put(|catalog| {
        let user = parse::user(call.name("user"), &fields, catalog, &call.node.options)?;
        Ok((Definition::User(user.into()), find(&call, catalog).is_err()))
    });
    put.await
}

pub async fn delete(call: ApiCall) -> ApiReply {
    call.remove(|catalog| Ok(vec![Definition::User(find(&call, catalog)?.clone())])).await
}

pub async fn bulk_delete(call: ApiCall) -> ApiReply {
    let names = call.fields()?.names("users")?.ok_or_else(|| missing("users"))?;
    let edit = call.edit(|catalog| {
        let users = names.iter().filter_map(|name| catalog.user(name.as_bytes()));
        Ok(users.map(|user| Change::Remove(Definition::User(user.clone()))).collect())
    });
    edit.await?;
    done()
}

pub async fn hash_password(call: ApiCall) -> ApiReply {
    let password = parse::new_password(&call.name("password"), call.node.options.hashing)?;
    reply(json!({ "ok": BASE64_STANDARD.encode(password.hash) }))
}
