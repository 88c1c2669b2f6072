//! Users and their limits.

use std::sync::Arc;

use base64::prelude::*;
use serde_json::json;

use crate::catalog::{Catalog, Change, Definition, User};
use crate::management::call::{Call, Reply, done, reply};
use crate::management::error::{Error, Result};
use crate::management::fields::missing;
use crate::management::{export, listing, parse};

pub fn find<'a>(call: &Call, catalog: &'a Catalog) -> Result<&'a Arc<User>> {
    catalog.user(call.name("user").as_bytes()).ok_or(Error::NotFound)
}

fn sorted(catalog: &Catalog) -> Vec<&Arc<User>> {
    let mut users = Vec::from_iter(catalog.users());
    users.sort_by_key(|user| &user.name);
    users
}

pub async fn list(call: Call) -> Reply {
    listing::list(&call, sorted(&call.node.catalog()).into_iter().map(|user| export::user(user)))
}

pub async fn without_permissions(call: Call) -> Reply {
    let catalog = call.node.catalog();
    let users = sorted(&catalog).into_iter().filter(|user| !catalog.vhosts().any(|vhost| vhost.admits(&user.name)));
    listing::list(&call, users.map(|user| export::user(user)))
}

pub async fn get(call: Call) -> Reply {
    listing::one(&call, &export::user(find(&call, &call.node.catalog())?))
}

pub async fn put(call: Call) -> Reply {
    let fields = call.fields()?;
    let put = call.put(|catalog| {
        let user = parse::user(call.name("user"), &fields, catalog, &call.node.options)?;
        Ok((Definition::User(user.into()), find(&call, catalog).is_err()))
    });
    put.await
}

pub async fn delete(call: Call) -> Reply {
    call.remove(|catalog| Ok(vec![Definition::User(find(&call, catalog)?.clone())])).await
}

pub async fn bulk_delete(call: Call) -> Reply {
    let names = call.fields()?.tags("users")?.ok_or_else(|| missing("users"))?;
    let edit = call.node.edit(|catalog| {
        let users = names.iter().filter_map(|name| catalog.user(name.as_bytes()));
        Ok(users.map(|user| Change::Remove(Definition::User(user.clone()))).collect())
    });
    edit.await.and_then(|()| done())
}

pub async fn hash_password(call: Call) -> Reply {
    let password = parse::new_password(&call.name("password"), call.node.options.hashing)?;
    reply(json!({ "ok": BASE64_STANDARD.encode(password.hash) }))
}

pub async fn limits(call: Call) -> Reply {
    let catalog = call.node.catalog();
    let users = if call.part("user").is_some() { vec![find(&call, &catalog)?] } else { sorted(&catalog) };
    let limited = users.into_iter().filter(|user| user.max_connections.or(user.max_channels).is_some());
    listing::list(&call, limited.map(|user| json!({ "user": user.name, "value": export::user_limits(user) })))
}

pub async fn put_limit(call: Call) -> Reply {
    set_limit(&call, call.fields()?.integer("value")?.ok_or_else(|| missing("value"))?).await
}

pub async fn delete_limit(call: Call) -> Reply {
    set_limit(&call, -1).await
}

async fn set_limit(call: &Call, value: i64) -> Reply {
    let edit = call.node.edit(|catalog| {
        let mut user = (**find(call, catalog)?).clone();
        parse::set_user_limit(&mut user, &call.name("limit"), value)?;
        Ok(vec![Change::Put(Definition::User(user.into()))])
    });
    edit.await.and_then(|()| done())
}
