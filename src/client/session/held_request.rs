//! A request that waits while a remote authorizer, such as LDAP, decides a permission that the request needs.

use super::{IfUnroutable, Operation};
use crate::auth::AccessCheck;
use crate::id::Name;
use crate::message::Message;

/// The request is tried again from its start once the check is allowed. It may then wait for another.
#[derive(Debug)]
pub struct PermissionWait {
    pub check: AccessCheck,
    pub request: HeldRequest,
}

#[derive(Debug)]
pub enum HeldRequest {
    /// `generated_name` is the name that the broker has chosen for a new queue, and that the check may be about.
    Operation {
        operation: Operation,
        generated_name: Option<Name>,
    },
    Publish {
        message: Message,
        if_unroutable: IfUnroutable,
    },
}
