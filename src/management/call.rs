//! An HTTP request as a handler sees it, and the replies that handlers share.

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
use super::fields::JsonFields;
use super::last_administrator;
use super::managed_node::ManagedNode;
use crate::auth::Permissions;
use crate::catalog::{Catalog, Change, DEFAULT_EXCHANGE, Definition, PlacedQueue, QueueKind, Vhost};
use crate::id::Name;
use crate::refusal::Refusal;

/// What every handler returns.
pub type ApiReply = Result<Response>;

/// One request to the API, after its login has been checked and its body has been read.
#[derive(Clone)]
pub struct ApiCall {
    pub node: Arc<ManagedNode>,
    pub peer: RequestPeer,
    pub caller: Caller,
    pub uri: Uri,
    /// The parameters of the path, such as `vhost`, percent-decoded.
    pub path: HashMap<String, String>,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl ApiCall {
    pub fn path_parameter(&self, name: &str) -> Option<&str> {
        self.path.get(name).map(String::as_str)
    }

    /// A parameter of the path that the route is known to have, as a name.
    pub fn name(&self, part: &str) -> Name {
        self.path_parameter(part).unwrap_or_default().into()
    }

    /// The same for an exchange. `amq.default` becomes the empty name.
    pub fn exchange_name(&self, part: &str) -> Name {
        self.path_parameter(part).filter(|name| *name != DEFAULT_EXCHANGE).unwrap_or_default().into()
    }

    /// A parameter of the query, parsed. An empty one counts as not given.
    pub fn option<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let value = self.query.get(name).filter(|value| !value.is_empty());
        value.map(|value| value.parse().map_err(|_| ApiError::bad(format!("'{value}' is no valid {name}")))).transpose()
    }

    /// Checks the caller's permissions in the vhost of the path, for a request that goes through no connection.
    pub async fn check_permission(
        &self,
        check: impl Fn(&mut Permissions) -> std::result::Result<(), Refusal>,
    ) -> Result<()> {
        let mut permissions = self.permissions()?;
        self.check_with(&mut permissions, check).await
    }

    /// The caller's permissions in the vhost of the path, for a request that makes many checks.
    pub fn permissions(&self) -> Result<Permissions> {
        let catalog = self.node.catalog();
        let vhost = self.vhost(&catalog)?;
        // A tag lets a user see every vhost, but not act in it.
        if !self.caller.may_connect_to(vhost) {
            return Err(no_access_to_vhost());
        }
        Ok(Permissions::of(self.caller.principal(), vhost, &catalog)?)
    }

    /// Makes a check, and asks a remote authorizer about whatever it leaves open.
    pub async fn check_with(
        &self,
        permissions: &mut Permissions,
        check: impl Fn(&mut Permissions) -> std::result::Result<(), Refusal>,
    ) -> Result<()> {
        while let Err(refusal) = check(permissions) {
            let open_check = permissions.take_open_check().ok_or(refusal)?;
            self.caller.principal().ask_authorizer(open_check.clone()).await?;
            permissions.allow(open_check.check);
        }
        Ok(())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn fields(&self) -> Result<JsonFields> {
        if self.body.is_empty() { Ok(JsonFields::default()) } else { JsonFields::parse(&self.body) }
    }

    /// The vhost in the path.
    pub fn vhost<'a>(&self, catalog: &'a Catalog) -> Result<&'a Vhost> {
        match catalog.vhost(&self.name("vhost")) {
            Ok(vhost) if self.caller.sees(vhost) => Ok(vhost),
            Ok(_) => Err(no_access_to_vhost()),
            Err(_) => Err(ApiError::NotFound),
        }
    }

    /// Fails if the path names a vhost that does not exist, or that the caller may not see.
    pub fn check_vhost(&self) -> Result<()> {
        if self.path_parameter("vhost").is_some() { self.vhost(&self.node.catalog()).map(drop) } else { Ok(()) }
    }

    /// The vhost in the path. If the path names none, all vhosts that the caller may see, sorted by name.
    pub fn vhosts<'a>(&self, catalog: &'a Catalog) -> Result<Vec<&'a Vhost>> {
        if self.path_parameter("vhost").is_some() {
            return Ok(vec![self.vhost(catalog)?]);
        }
        let mut vhosts: Vec<_> = catalog.vhosts().filter(|vhost| self.caller.sees(vhost)).collect();
        vhosts.sort_by_key(|vhost| &vhost.definition.name);
        Ok(vhosts)
    }

    /// The names of [`ApiCall::vhosts`].
    pub fn vhost_names(&self) -> Result<Vec<Name>> {
        Ok(self.vhosts(&self.node.catalog())?.iter().map(|vhost| vhost.definition.name.clone()).collect())
    }

    /// The queue in the path.
    pub fn queue(&self) -> Result<PlacedQueue> {
        let catalog = self.node.catalog();
        let queue = self.vhost(&catalog)?.topology.find_queue(self.name("queue").as_bytes());
        queue.filter(|queue| queue.definition.is_listed()).cloned().ok_or(ApiError::NotFound)
    }

    /// The queue in the path, which must be a stream.
    pub fn stream(&self) -> Result<PlacedQueue> {
        let queue = self.queue()?;
        match queue.definition.kind() {
            QueueKind::Stream => Ok(queue),
            _ => Err(ApiError::bad(format!("{} is not a stream", queue.definition.resource()))),
        }
    }

    /// The queue in the path, for a request that takes messages out of it.
    pub fn queue_to_take_from(&self) -> Result<PlacedQueue> {
        let queue = self.queue()?;
        if queue.definition.kind() == QueueKind::Stream {
            let stream = queue.definition.resource();
            return Err(ApiError::bad(format!("{stream} is a stream, from which only retention removes messages")));
        }
        Ok(queue)
    }

    /// Like [`ManagedNode::edit`], but refuses to remove the last administrator.
    ///
    /// The broker's system user is exempt. It needs no login, so it cannot lock itself out, and scripts for RabbitMQ
    /// often delete `guest` before they add another administrator.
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

    /// Adds or replaces the definition that `build` returns. Its second result says whether the definition is new.
    pub async fn put(&self, build: impl FnOnce(&Catalog) -> Result<(Definition, bool)>) -> ApiReply {
        let mut is_new = false;
        let plan = |catalog: &Catalog| {
            let (definition, was_missing) = build(catalog)?;
            is_new = was_missing;
            Ok(vec![Change::Put(definition)])
        };
        self.edit(plan).await?;
        created_if(is_new)
    }

    /// Removes the definitions that `find` returns, or answers 404 if there are none.
    pub async fn remove(&self, find: impl FnOnce(&Catalog) -> Result<Vec<Definition>>) -> ApiReply {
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

pub fn reply(value: impl Serialize) -> ApiReply {
    reply_of_about(128, value)
}

/// A JSON reply of about this many bytes. Reserving them makes long lists faster than axum's `Json` does.
pub fn reply_of_about(bytes: usize, value: impl Serialize) -> ApiReply {
    let mut json = Vec::with_capacity(bytes);
    serde_json::to_writer(&mut json, &value).map_err(|error| ApiError::Unavailable(error.to_string()))?;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

pub fn done() -> ApiReply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub fn created_if(is_new: bool) -> ApiReply {
    if is_new { Ok(StatusCode::CREATED.into_response()) } else { done() }
}
