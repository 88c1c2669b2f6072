//! The ways in which a client can present who it is.

use std::str::FromStr;

use crate::protocol::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    AmqPlain,
    /// RabbitMQ's example of a challenge: the name comes first, and the password is asked for.
    RabbitCrDemo,
    /// The user is the one whom the client's TLS certificate names.
    External,
}

impl Mechanism {
    const ALL: [Self; 4] = [Self::Plain, Self::AmqPlain, Self::RabbitCrDemo, Self::External];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::RabbitCrDemo => "RABBIT-CR-DEMO",
            Self::External => "EXTERNAL",
        }
    }

    /// What the response in `connection.start-ok` says, or `None` if it is malformed.
    pub(super) fn read(self, response: &[u8]) -> Option<Claim<'_>> {
        match self {
            Self::Plain => {
                let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
                Some(Claim::Password { user: parts.next()?, password: parts.next()? })
            }
            Self::AmqPlain => {
                let table = Table::decode(response).ok()?;
                Some(Claim::Password {
                    user: table.get("LOGIN")?.as_string()?,
                    password: table.get("PASSWORD")?.as_string()?,
                })
            }
            Self::RabbitCrDemo => Some(Claim::Name(response)),
            Self::External => Some(Claim::Certificate),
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

pub(super) enum Claim<'a> {
    Password {
        user: &'a [u8],
        password: &'a [u8],
    },
    /// The client waits for [`CHALLENGE`].
    Name(&'a [u8]),
    Certificate,
}

pub(super) const CHALLENGE: &[u8] = b"Please tell me your password";

/// The password in the answer to [`CHALLENGE`].
pub(super) fn challenged_password(response: &[u8]) -> Option<&[u8]> {
    response.strip_prefix(b"My password is ")
}
