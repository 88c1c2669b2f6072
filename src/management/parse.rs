//! Parses each kind of definition from JSON, as it appears in requests and in definitions files.

use std::sync::Arc;

use base64::prelude::*;

use super::error::{ApiError, Result};
use super::fields::{JsonFields, missing};
use super::managed_node::ManagementOptions;
use crate::catalog::{
    ApplyTo, Catalog, Definition, Password, PasswordHashing, Pattern, Permission, Policy, PolicyRules, QueueKind,
    TopicPermission, User, VhostDefinition,
};
use crate::id::Name;

/// A new or changed vhost. A field that is not given keeps its current value.
pub fn vhost(
    name: Name,
    fields: &JsonFields,
    catalog: &Catalog,
    options: &ManagementOptions,
) -> Result<VhostDefinition> {
    let current = catalog.vhost(&name).map(|vhost| (*vhost.definition).clone());
    if current.is_err() {
        options.restrictions.check_new_vhost(&name, catalog)?;
    }
    let mut vhost = current.unwrap_or(VhostDefinition {
        name,
        default_queue_type: options.default_queue_type,
        ..Default::default()
    });
    // Each field may be given under `metadata` or at the top level. The top level takes precedence.
    for fields in [&fields.object("metadata")?, fields] {
        vhost.description = fields.text("description")?.map_or(vhost.description, String::from);
        vhost.tags = fields.tags("tags")?.unwrap_or(vhost.tags);
        vhost.tracing = fields.flag("tracing")?.unwrap_or(vhost.tracing);
        vhost.is_protected = fields.flag("protected_from_deletion")?.unwrap_or(vhost.is_protected);
        if let Some(kind) = fields.text("default_queue_type")?.filter(|kind| !matches!(*kind, "" | "undefined")) {
            let unknown = || ApiError::bad("'default_queue_type' must be classic, quorum or stream");
            vhost.default_queue_type = QueueKind::parse(kind).ok_or_else(unknown)?;
        }
    }
    Ok(vhost)
}

/// The field of `vhost` that holds the limit called `name`.
pub fn vhost_limit_mut<'a>(vhost: &'a mut VhostDefinition, name: &str) -> Result<&'a mut Option<u64>> {
    match name {
        "max-connections" => Ok(&mut vhost.max_connections),
        "max-queues" => Ok(&mut vhost.max_queues),
        _ => Err(ApiError::bad(format!("'{name}' is no limit of a vhost; there are max-connections and max-queues"))),
    }
}

/// The field of `user` that holds the limit called `name`.
pub fn user_limit_mut<'a>(user: &'a mut User, name: &str) -> Result<&'a mut Option<u64>> {
    match name {
        "max-connections" => Ok(&mut user.max_connections),
        "max-channels" => Ok(&mut user.max_sessions),
        _ => Err(ApiError::bad(format!("'{name}' is no limit of a user; there are max-connections and max-channels"))),
    }
}

/// Hashes `password` with a random salt.
pub fn new_password(password: &str, hashing: PasswordHashing) -> Result<Password> {
    let mut salt = [0; _];
    getrandom::fill(&mut salt).map_err(|error| ApiError::Unavailable(error.to_string()))?;
    Ok(Password::new(password.as_bytes(), salt, hashing))
}

/// A new or changed user. As in RabbitMQ, giving neither a password nor a hash clears the user's password.
pub fn user(name: Name, fields: &JsonFields, catalog: &Catalog, options: &ManagementOptions) -> Result<User> {
    let unknown = || ApiError::bad("'hashing_algorithm' must be rabbit_password_hashing_sha256, _sha512 or _md5");
    let hashing =
        fields.text("hashing_algorithm")?.map_or(Some(options.hashing), PasswordHashing::parse).ok_or_else(unknown)?;
    let given = |key| fields.text(key).map(|text| text.filter(|text| !text.is_empty()));
    let password = match (given("password")?, given("password_hash")?) {
        (Some(_), Some(_)) => return Err(ApiError::bad("both_password_and_password_hash_are_provided")),
        (Some(password), None) => match options.restrictions.passwords.broken_by(password) {
            Some(rule) => return Err(ApiError::bad(format!("credential_validation_failed: {rule}"))),
            None => new_password(password, hashing)?,
        },
        (None, hash) => {
            let hash = BASE64_STANDARD.decode(hash.unwrap_or_default());
            Password { hashing, hash: hash.map_err(|_| ApiError::bad("'password_hash' is not base64"))? }
        }
    };
    let tags = fields.tags("tags")?.ok_or_else(|| ApiError::bad("tags_not_present"))?;
    let current = catalog.user(name.as_bytes()).map(|user| (**user).clone()).unwrap_or_default();
    let mut user = User { name, password, tags, ..current };
    let limits = fields.object("limits")?;
    for limit in limits.keys() {
        *user_limit_mut(&mut user, limit)? = limits.limit(limit)?;
    }
    Ok(user)
}

pub fn permission(vhost: Name, user: Name, fields: &JsonFields) -> Result<Definition> {
    let pattern = |key| Result::Ok(Pattern::new(fields.required(key)?)?);
    let configure = pattern("configure")?;
    let write = pattern("write")?;
    let read = pattern("read")?;
    Ok(Definition::Permission(Arc::new(Permission { vhost, user, configure, write, read })))
}

pub fn topic_permission(vhost: Name, user: Name, fields: &JsonFields) -> Result<TopicPermission> {
    let pattern = |key| Result::Ok(Pattern::with_variables(fields.required(key)?, &user, &vhost)?);
    let exchange = fields.name("exchange")?;
    let write = pattern("write")?;
    let read = pattern("read")?;
    Ok(TopicPermission { vhost, user, exchange, write, read })
}

/// A policy. The keys of its definition are checked later, by the catalog.
pub fn policy(vhost: Name, name: Name, is_operator: bool, fields: &JsonFields) -> Result<Policy> {
    fields.get("definition").ok_or_else(|| missing("definition"))?;
    Ok(Policy {
        vhost,
        name,
        is_operator,
        pattern: Pattern::new(fields.required("pattern")?)?,
        apply_to: ApplyTo::parse(fields.text("apply-to")?.unwrap_or("all"))?,
        priority: fields.integer("priority")?.unwrap_or(0),
        definition: fields.table("definition")?,
        rules: PolicyRules::Current,
    })
}
