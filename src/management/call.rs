//! A request as a handler sees it, and the replies that handlers share.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;

use super::caller::{Caller, RequestPeer};
use super::error::{ApiError, Result};
use super::fields::Fields;
use super::last_administrator;
use super::node::ManagedNode;
use crate::auth::Permissions;
use crate::catalog::{Catalog, Change, DEFAULT_EXCHANGE, Definition, PlacedQueue, Vhost};
use crate::id::Name;

pub type Reply = Result<Response>;

#[derive(Clone)]
pub struct Call {
    pub node: Arc<ManagedNode>,
    pub peer: RequestPeer,
    pub caller: Caller,
    pub uri: Uri,
    /// The named parts of the path, decoded.
    pub path: HashMap<String, String>,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub fn part(&self, name: &str) -> Option<&str> {
        self.path.get(name).map(String::as_str)
    }

    /// A part that the route has.
    pub fn name(&self, part: &str) -> Name {
        self.part(part).unwrap_or_default().into()
    }

    pub fn exchange_name(&self, part: &str) -> Name {
        self.part(part).filter(|name| *name != DEFAULT_EXCHANGE).unwrap_or_default().into()
    }

    pub fn option<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let value = self.query.get(name).filter(|value| !value.is_empty());
        value.map(|value| value.parse().map_err(|_| ApiError::bad(format!("'{value}' is no valid {name}")))).transpose()
    }

    /// The caller's permissions in the vhost of the path, for a request that goes through no connection.
    pub fn permissions(&self) -> Result<Permissions> {
        let catalog = self.node.catalog();
        Ok(Permissions::of(&self.caller.principal(), self.vhost(&catalog)?, &catalog)?)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn fields(&self) -> Result<Fields> {
        if self.body.is_empty() { Ok(Fields::default()) } else { Fields::parse(&self.body) }
    }

    /// The vhost in the path.
    pub fn vhost<'a>(&self, catalog: &'a Catalog) -> Result<&'a Vhost> {
        match catalog.vhost(&self.name("vhost")) {
            Ok(vhost) if self.caller.sees(vhost) => Ok(vhost),
            Ok(_) => Err(no_access_to_vhost()),
            Err(_) => Err(ApiError::NotFound),
        }
    }

    /// Fails if the path names a vhost that is not there for the caller.
    pub fn check_vhost(&self) -> Result<()> {
        if self.part("vhost").is_some() { self.vhost(&self.node.catalog()).map(drop) } else { Ok(()) }
    }

    /// The vhost in the path, or with none there, all that the caller may see. They are sorted.
    pub fn vhosts<'a>(&self, catalog: &'a Catalog) -> Result<Vec<&'a Vhost>> {
        if self.part("vhost").is_some() {
            return Ok(vec![self.vhost(catalog)?]);
        }
        let mut vhosts: Vec<_> = catalog.vhosts().filter(|vhost| self.caller.sees(vhost)).collect();
        vhosts.sort_by_key(|vhost| &vhost.definition.name);
        Ok(vhosts)
    }

    /// The names of [`Call::vhosts`].
    pub fn vhost_names(&self) -> Result<Vec<Name>> {
        Ok(self.vhosts(&self.node.catalog())?.iter().map(|vhost| vhost.definition.name.clone()).collect())
    }

    /// The queue in the path.
    pub fn queue(&self) -> Result<PlacedQueue> {
        let catalog = self.node.catalog();
        let queue = self.vhost(&catalog)?.topology.find_queue(self.name("queue").as_bytes());
        queue.filter(|queue| queue.definition.is_listed()).cloned().ok_or(ApiError::NotFound)
    }

    /// [`ManagedNode::edit`] for changes that may concern users. The broker's own system user needs no login, so it cannot
    /// lock itself out, and it may delete `guest` before it adds another administrator, as scripts for RabbitMQ do.
    pub async fn edit(&self, plan: impl FnOnce(&Catalog) -> Result<Vec<Change>>) -> Result<()> {
        let checked = |catalog: &Catalog| {
            let changes = plan(catalog)?;
            if self.caller.name().is_some() {
                last_administrator::check_one_remains(catalog, &changes)?;
            }
            Ok(changes)
        };
        self.node.edit(checked).await
    }

    /// Puts what `build` makes, which also says whether that is new.
    pub async fn put(&self, build: impl FnOnce(&Catalog) -> Result<(Definition, bool)>) -> Reply {
        let mut is_new = false;
        let plan = |catalog: &Catalog| {
            let definition;
            (definition, is_new) = build(catalog)?;
            Ok(vec![Change::Put(definition)])
        };
        self.edit(plan).await?;
        created_if(is_new)
    }

    /// Removes what `find` finds, which must be something.
    pub async fn remove(&self, find: impl FnOnce(&Catalog) -> Result<Vec<Definition>>) -> Reply {
        let plan = |catalog: &Catalog| match find(catalog)? {
            found if found.is_empty() => Err(ApiError::NotFound),
            found => Ok(found.into_iter().map(Change::Remove).collect()),
        };
        self.edit(plan).await?;
        done()
    }
}

pub fn no_access_to_vhost() -> ApiError {
    ApiError::NotAuthorised("User not authorised to access virtual host".into())
}

pub fn reply(value: impl Serialize) -> Reply {
    reply_of_about(128, value)
}

/// A long list is written faster into a vector that has room than through axum's `Json`.
pub fn reply_of_about(bytes: usize, value: impl Serialize) -> Reply {
    let mut json = Vec::with_capacity(bytes);
    serde_json::to_writer(&mut json, &value).map_err(|error| ApiError::Unavailable(error.to_string()))?;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

pub fn done() -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub fn created_if(is_new: bool) -> Reply {
    if is_new { Ok(StatusCode::CREATED.into_response()) } else { done() }
}
