//! Where a broker is and how to log in, from an `amqp://` URI.

use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::{Error, Process};

/// The broker that a run connects to, with the credentials and the vhost.
#[derive(Clone)]
pub struct Broker {
    /// The host and the port.
    pub address: String,
    pub user: String,
    pub password: String,
    pub vhost: String,
    /// The broker's process. If it is known, a run also measures the broker's CPU time and memory.
    pub process: Option<Process>,
}

impl FromStr for Broker {
    type Err = Error;

    fn from_str(uri: &str) -> Result<Self, Error> {
        let url = Url::parse(uri)?;
        let ("amqp", Some(host), None) = (url.scheme(), url.host_str(), url.query()) else {
            return Err(Error::Usage("the URI must look like amqp://user:password@host:port/vhost"));
        };
        let decode = |part: Option<&str>, default: &str| {
            let text = percent_decode_str(part.filter(|part| !part.is_empty()).unwrap_or(default)).decode_utf8();
            text.map(String::from).map_err(|_| Error::Usage("the URI's escapes are not UTF-8"))
        };
        Ok(Self {
            address: format!("{host}:{}", url.port().unwrap_or(5672)),
            user: decode(Some(url.username()), "guest")?,
            password: decode(url.password(), "guest")?,
            vhost: decode(url.path().strip_prefix('/'), "/")?,
            process: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(uri: &str) -> [String; 4] {
        let Broker { address, user, password, vhost, .. } = uri.parse().unwrap();
        [address, user, password, vhost]
    }

    #[test]
    fn what_is_left_out_takes_the_usual_default() {
        assert_eq!(parts("amqp://localhost"), ["localhost:5672", "guest", "guest", "/"]);
    }

    #[test]
    fn credentials_and_vhost_are_percent_decoded() {
        assert_eq!(parts("amqp://a%40b:p%3A%2F@[::1]:1/%2Feu%20west"), ["[::1]:1", "a@b", "p:/", "/eu west"]);
    }

    #[test]
    fn what_would_be_ignored_is_refused() {
        for uri in ["amqps://localhost", "amqp://localhost?heartbeat=1", "localhost:5672"] {
            assert!(uri.parse::<Broker>().is_err(), "{uri}");
        }
    }
}
