//! The settings of the back ends for logging in, and of single sign-on for the web page.
//!
//! A key of these families that springhare does not know stops the start, since it may be a misspelt protection.

mod backends;
mod keys;
mod ldap;
mod oauth2;
mod sign_on;

pub use backends::{LoginBackends, LoginConfig};
#[cfg(test)]
pub(super) use keys::all_keys;
