//! The SASL mechanisms with which a client can present its credentials.

use std::str::FromStr;

use wire::value::Table;

use super::Credentials;
use crate::id::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    AmqPlain,
    /// RabbitMQ's example of a challenge: the name comes first, and the password is asked for.
    RabbitCrDemo,
    /// The user is the one whom the client's TLS certificate names.
    External,
    /// The client gives no credentials, and logs in with those of the [`AnonymousLogin`].
    Anonymous,
}

impl Mechanism {
    const ALL: [Self; 5] = [Self::Plain, Self::AmqPlain, Self::RabbitCrDemo, Self::External, Self::Anonymous];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::RabbitCrDemo => "RABBIT-CR-DEMO",
            Self::External => "EXTERNAL",
            Self::Anonymous => "ANONYMOUS",
        }
    }

    /// Reads a client's first response. `None` if it is malformed.
    pub fn read<'a>(self, response: &'a [u8], anonymous: &'a AnonymousLogin) -> Option<SaslResponse<'a>> {
        match self {
            Self::Plain => {
                let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
                Some(SaslResponse::Credentials(Credentials::Password { user: parts.next()?, password: parts.next()? }))
            }
            Self::AmqPlain => {
                let table = Table::decode(response).ok()?;
                Some(SaslResponse::Credentials(Credentials::Password {
                    user: table.get("LOGIN")?.as_string()?,
                    password: table.get("PASSWORD")?.as_string()?,
                }))
            }
            Self::RabbitCrDemo => Some(SaslResponse::UserOnly(response)),
            Self::External => Some(SaslResponse::Credentials(Credentials::Certificate)),
            Self::Anonymous => anonymous.credentials().map(SaslResponse::Credentials),
        }
    }
}

impl FromStr for Mechanism {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// The credentials that stand in for those of a client that gives none.
#[derive(Clone)]
pub struct AnonymousLogin {
    /// Without a user, `ANONYMOUS` is not offered.
    pub user: Option<Name>,
    pub password: String,
}

impl AnonymousLogin {
    pub fn credentials(&self) -> Option<Credentials<'_>> {
        Some(Credentials::Password { user: self.user.as_ref()?.as_bytes(), password: self.password.as_bytes() })
    }
}

impl Default for AnonymousLogin {
    fn default() -> Self {
        Self { user: Some("guest".into()), password: "guest".into() }
    }
}

/// Leaves out the password.
impl std::fmt::Debug for AnonymousLogin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.user.fmt(f)
    }
}

/// What a client says in its first response.
pub enum SaslResponse<'a> {
    Credentials(Credentials<'a>),
    /// The client has named its user, and waits for [`CHALLENGE`].
    UserOnly(&'a [u8]),
}

pub const CHALLENGE: &[u8] = b"Please tell me your password";

/// The password in the answer to [`CHALLENGE`].
pub fn challenged_password(response: &[u8]) -> Option<&[u8]> {
    response.strip_prefix(b"My password is ")
}
