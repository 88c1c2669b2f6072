//! Users, their passwords and their tags.

use std::io;

use base64::prelude::*;
use serde_json::{Value, json};
use ureq::http::{Method, StatusCode};

use super::listing::TableListing;
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::catalog::{Password, PasswordHashing};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

const USER: &str = "users/{user}";

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "add_user <user> [password] --pre-hashed-password",
        about: "Create a user who has no permissions",
        banner: "Adding user \"{user}\" ...",
        action: Run(add),
    },
    Verb {
        usage: "delete_user <user>",
        about: "Delete a user, if there is one",
        banner: "Deleting user \"{user}\" ...",
        action: Run(|call| if call.exists(USER)? { call.delete(USER).map(|_| Report::Done) } else { Ok(Report::Done) }),
    },
    Verb {
        usage: "change_password <user> [password]",
        about: "Change a user's password",
        banner: "Changing password for user \"{user}\" ...",
        action: Put(USER, |call| {
            let password = password(call)?;
            Ok(with_password(&password, &call.get(USER)?["tags"]))
        }),
    },
    Verb {
        usage: "clear_password <user>",
        about: "Let no password log this user in",
        banner: "Clearing password for user \"{user}\" ...",
        action: Put(USER, |call| Ok(with_password("", &call.get(USER)?["tags"]))),
    },
    Verb {
        usage: "set_user_tags <user> [tag...]",
        about: "Replace a user's tags",
        banner: "Setting tags for user \"{user}\" to [{tag}] ...",
        action: Put(USER, |call| {
            let user = call.get(USER)?;
            let hash = &user["password_hash"];
            let hashing = &user["hashing_algorithm"];
            Ok(json!({"tags": call.words("tag"), "password_hash": hash, "hashing_algorithm": hashing}))
        }),
    },
    Verb {
        usage: "authenticate_user <user> [password]",
        about: "Check a user's password",
        banner: "Authenticating user \"{user}\" ...",
        action: Run(authenticate),
    },
    Verb {
        usage: "hash_password [password]",
        about: "Print a salted hash for definitions or --pre-hashed-password",
        banner: "Will hash provided password",
        action: Run(hash),
    },
    Verb {
        usage: "list_users",
        about: "List the users",
        banner: "Listing users ...",
        action: List(TableListing::fixed("users", "user=/name tags")),
    },
];

/// The argument, or else a line of the standard input.
fn password(call: &VerbCall<'_>) -> Result<String, CtlFailure> {
    if let Some(password) = call.optional("password") {
        return Ok(password.into());
    }
    call.announce("Password: ")?;
    match io::stdin().lines().next() {
        Some(Ok(line)) => Ok(line.trim_start_matches('\u{feff}').trim().into()),
        Some(Err(error)) => Err(CtlFailure::new(Exit::BadData, format!("Could not read the password: {error}"))),
        None => Err(CtlFailure::new(Exit::BadData, "Password is not provided via argument or stdin")),
    }
}

fn with_password(password: &str, tags: &Value) -> Value {
    json!({if password.is_empty() { "password_hash" } else { "password" }: password, "tags": tags})
}

fn add(call: &VerbCall<'_>) -> VerbResult {
    let password = password(call)?;
    let user = match call.has("pre-hashed-password") {
        false => with_password(&password, &json!([])),
        true if BASE64_STANDARD.decode(&password).is_ok() => json!({"password_hash": password, "tags": []}),
        true => return Err(CtlFailure::new(Exit::BadData, "Could not Base64 decode provided password hash value")),
    };
    if call.exists(USER)? {
        return Err(CtlFailure::new(Exit::Exists, call.fill("User \"{user}\" already exists")?));
    }
    call.put(USER, &user)?;
    let advice = "Done. The user may enter no vhost until set_permissions allows it.";
    Ok(if call.is_quiet() { Report::Done } else { Report::Message(advice.into()) })
}

/// Compares with the stored hash, because a user without tags cannot log in to the API.
fn authenticate(call: &VerbCall<'_>) -> VerbResult {
    let password = password(call)?;
    let answer = call.ask(Method::GET, USER, None, &[])?;
    let user = if answer.status == StatusCode::NOT_FOUND { Value::Null } else { answer.accept()? };
    let hashing = user["hashing_algorithm"].as_str().and_then(PasswordHashing::parse);
    let hash = user["password_hash"].as_str().and_then(|hash| BASE64_STANDARD.decode(hash).ok());
    if hashing.zip(hash).is_some_and(|(hashing, hash)| Password { hashing, hash }.is(password.as_bytes())) {
        return Ok(Report::Message("Success".into()));
    }
    Err(CtlFailure::new(Exit::BadData, call.fill("failed to authenticate user \"{user}\": invalid credentials")?))
}

fn hash(call: &VerbCall<'_>) -> VerbResult {
    let password = password(call)?;
    if password.is_empty() {
        return Err(CtlFailure::new(Exit::BadData, "Bad argument: password cannot be an empty string"));
    }
    let salt = getrandom::u32().map_err(|error| CtlFailure::new(Exit::Unavailable, format!("No salt: {error}")))?;
    let Password { hash, .. } = Password::new(password.as_bytes(), salt.to_ne_bytes(), PasswordHashing::default());
    Ok(Report::Message(BASE64_STANDARD.encode(hash)))
}
