//! Where a broker's nodes are and how to log in, from `amqp://` and `amqps://` URIs.

use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::tls::TlsClient;
use crate::workload::seconds;
use crate::{Error, Process, TlsOptions};

/// The broker that a run connects to.
#[derive(Clone)]
pub struct Broker {
    /// At least one. Clients are spread over them in turn.
    pub nodes: Vec<Node>,
    /// If this is set, a client that loses its connection makes a new one. Otherwise the run fails.
    pub recovery: Option<RecoveryInterval>,
    /// The broker's process. If it is known, a run also measures the broker's CPU time and memory.
    pub process: Option<Process>,
}

/// One address of a broker, with the credentials and the vhost.
#[derive(Clone)]
pub struct Node {
    /// The host and the port.
    pub address: String,
    pub user: String,
    pub password: String,
    pub vhost: String,
    pub(crate) tls: Option<TlsClient>,
}

impl Broker {
    /// `tls` applies to the `amqps://` URIs.
    pub fn new<'a>(uris: impl IntoIterator<Item = &'a str>, tls: &TlsOptions) -> Result<Self, Error> {
        let nodes: Vec<_> = uris.into_iter().map(|uri| Node::new(uri, tls)).collect::<Result<_, _>>()?;
        if nodes.is_empty() {
            return Err(Error::Usage("a broker needs a URI"));
        }
        if tls.sasl_external && nodes.iter().any(|node| node.tls.is_none()) {
            return Err(Error::Usage("--sasl-external needs every URI to be amqps://"));
        }
        Ok(Self { nodes, recovery: None, process: None })
    }

    pub fn uses_tls(&self) -> bool {
        self.nodes.iter().any(|node| node.tls.is_some())
    }
}

impl FromStr for Broker {
    type Err = Error;

    fn from_str(uri: &str) -> Result<Self, Error> {
        Self::new([uri], &TlsOptions::default())
    }
}

impl Node {
    fn new(uri: &str, tls: &TlsOptions) -> Result<Self, Error> {
        let url = Url::parse(uri)?;
        let (default_port, host, tls) = match (url.scheme(), url.host_str(), url.query()) {
            ("amqp", Some(host), None) => (5672, host, None),
            ("amqps", Some(host), None) => (5671, host, Some(tls.client_for(host)?)),
            _ => return Err(Error::Usage("a URI must look like amqp://user:password@host:port/vhost, or amqps://...")),
        };
        let decode = |part: Option<&str>, default: &str| {
            let text = percent_decode_str(part.filter(|part| !part.is_empty()).unwrap_or(default)).decode_utf8();
            text.map(String::from).map_err(|_| Error::Usage("the URI's escapes are not UTF-8"))
        };
        Ok(Self {
            address: format!("{host}:{}", url.port().unwrap_or(default_port)),
            user: decode(Some(url.username()), "guest")?,
            password: decode(url.password(), "guest")?,
            vhost: decode(url.path().strip_prefix('/'), "/")?,
            tls,
        })
    }
}

/// The bounds of the pause before each attempt to reconnect.
#[derive(Clone, Copy)]
pub struct RecoveryInterval {
    least: Duration,
    most: Duration,
}

impl RecoveryInterval {
    /// PerfTest's default.
    pub const DEFAULT: Self = Self { least: Duration::from_secs(5), most: Duration::from_secs(5) };

    pub(crate) fn pick_ns(self) -> u64 {
        fastrand::u64(self.least.as_nanos() as u64..=self.most.as_nanos() as u64)
    }
}

impl FromStr for RecoveryInterval {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (least, most) = text.split_once('-').unwrap_or((text, text));
        let interval = Self { least: seconds(least)?, most: seconds(most)? };
        if interval.least <= interval.most { Ok(interval) } else { Err("the range ends before it begins") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(uri: &str) -> [String; 4] {
        let Node { address, user, password, vhost, .. } = Node::new(uri, &TlsOptions::default()).unwrap();
        [address, user, password, vhost]
    }

    #[test]
    fn what_is_left_out_takes_the_usual_default() {
        assert_eq!(parts("amqp://localhost"), ["localhost:5672", "guest", "guest", "/"]);
        assert_eq!(parts("amqps://[::1]")[0], "[::1]:5671");
    }

    #[test]
    fn credentials_and_vhost_are_percent_decoded() {
        assert_eq!(parts("amqp://a%40b:p%3A%2F@[::1]:1/%2Feu%20west"), ["[::1]:1", "a@b", "p:/", "/eu west"]);
    }

    #[test]
    fn what_would_be_ignored_is_refused() {
        for uri in ["http://localhost", "amqp://localhost?heartbeat=1", "localhost:5672"] {
            assert!(uri.parse::<Broker>().is_err(), "{uri}");
        }
    }

    #[test]
    fn a_pause_is_picked_from_its_range() {
        let pause_ns = "1-2".parse::<RecoveryInterval>().unwrap().pick_ns();
        assert!((1_000_000_000..=2_000_000_000).contains(&pause_ns));
        assert!("2-1".parse::<RecoveryInterval>().is_err());
    }
}
