//! Who is logging in, and what they may touch. Every front end and the management API use these same checks.

mod login;
mod origin;
mod permissions;
mod sasl;

pub use login::{Credentials, LoginError, LoginPolicy, Principal};
pub use origin::{Origin, TlsFacts};
pub use permissions::Permissions;
pub use sasl::{CHALLENGE, Mechanism, SaslResponse, challenged_password};
