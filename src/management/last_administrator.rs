//! Refuses the changes after which no administrator could log in to the API.

use foldhash::HashSet;

use super::error::{ApiError, Result};
use crate::catalog::{Catalog, Change, Definition, User};

/// Only the outcome of all `changes` counts, so one import may replace an administrator with another.
pub fn check_one_remains(catalog: &Catalog, changes: &[Change]) -> Result<()> {
    let mut administrators = HashSet::from_iter(catalog.users().filter(|it| can_administer(it)).map(|it| &it.name));
    let mut last_removed = None;
    for change in changes {
        match change {
            Change::Put(Definition::User(user)) if can_administer(user) => _ = administrators.insert(&user.name),
            Change::Put(Definition::User(user)) | Change::Remove(Definition::User(user)) => {
                last_removed = administrators.take(&user.name).or(last_removed);
            }
            _ => {}
        }
    }
    match last_removed {
        Some(name) if administrators.is_empty() => Err(ApiError::bad(format!(
            "'{name}' is the last administrator who can log in; first give another user that tag and a password"
        ))),
        _ => Ok(()),
    }
}

fn can_administer(user: &User) -> bool {
    user.has_tag("administrator") && !user.password.hash.is_empty()
}
