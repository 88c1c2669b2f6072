//! The ways in which a client can present a user name and a password.

use std::str::FromStr;

use crate::protocol::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    AmqPlain,
    /// RabbitMQ's example of a challenge: the name comes first, and the password is asked for.
    RabbitCrDemo,
}

impl Mechanism {
    const ALL: [Self; 3] = [Self::Plain, Self::AmqPlain, Self::RabbitCrDemo];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::RabbitCrDemo => "RABBIT-CR-DEMO",
        }
    }

    /// What the response in `connection.start-ok` says, or `None` if it is malformed.
    pub(super) fn read(self, response: &[u8]) -> Option<Claim<'_>> {
        match self {
            Self::Plain => {
                let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
                Some(Claim { user: parts.next()?, password: Some(parts.next()?) })
            }
            Self::AmqPlain => {
                let table = Table::decode(response).ok()?;
                Some(Claim {
                    user: table.get("LOGIN")?.as_string()?,
                    password: Some(table.get("PASSWORD")?.as_string()?),
                })
            }
            Self::RabbitCrDemo => Some(Claim { user: response, password: None }),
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

pub(super) struct Claim<'a> {
    pub user: &'a [u8],
    /// `None` if the client waits for [`CHALLENGE`].
    pub password: Option<&'a [u8]>,
}

pub(super) const CHALLENGE: &[u8] = b"Please tell me your password";

/// The password in the answer to [`CHALLENGE`].
pub(super) fn challenged_password(response: &[u8]) -> Option<&[u8]> {
    response.strip_prefix(b"My password is ")
}
