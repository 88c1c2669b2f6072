//! Where a broker's nodes are, how to log in and which protocol to speak, from URIs.

use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::amqp10::MessageHead;
use crate::stream::Stream;
use crate::tls::TlsClient;
use crate::workload::seconds;
use crate::{Error, Process, TlsOptions, Workload, mqtt, stomp, stream_protocol};

/// The broker that a run connects to.
#[derive(Clone)]
pub struct Broker {
    /// At least one. Clients are spread over them in turn.
    pub nodes: Vec<Node>,
    pub protocol: Protocol,
    /// If this is set, a client that loses its connection makes a new one. Otherwise the run fails.
    pub recovery: Option<RecoveryInterval>,
    /// The broker's process. If it is known, a run also measures the broker's CPU time and memory.
    pub process: Option<Process>,
}

/// The protocol of the producers and consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// `amqp://` or `amqps://`.
    Amqp091,
    /// `amqp10://` or `amqp10s://`.
    Amqp10,
    /// `rabbitmq-stream://` or `rabbitmq-stream+tls://`.
    Stream,
    /// `mqtt://` or `mqtts://`.
    Mqtt,
    /// `stomp://` or `stomps://`.
    Stomp,
}

/// Each scheme of a URI, with its protocol, its default port, and whether it has TLS.
const SCHEMES: [(&str, Protocol, u16, bool); 10] = [
    ("amqp", Protocol::Amqp091, 5672, false),
    ("amqps", Protocol::Amqp091, 5671, true),
    ("amqp10", Protocol::Amqp10, 5672, false),
    ("amqp10s", Protocol::Amqp10, 5671, true),
    ("rabbitmq-stream", Protocol::Stream, 5552, false),
    ("rabbitmq-stream+tls", Protocol::Stream, 5551, true),
    ("mqtt", Protocol::Mqtt, 1883, false),
    ("mqtts", Protocol::Mqtt, 8883, true),
    ("stomp", Protocol::Stomp, 61613, false),
    ("stomps", Protocol::Stomp, 61614, true),
];

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Amqp091 => "AMQP 0-9-1",
            Self::Amqp10 => "AMQP 1.0",
            Self::Stream => "RabbitMQ Stream",
            Self::Mqtt => "MQTT",
            Self::Stomp => "STOMP",
        }
    }

    /// Refuses the flags that have no meaning in this protocol.
    pub(crate) fn check(self, workload: &Workload) -> Result<(), Error> {
        match self {
            _ if self != Self::Mqtt && (workload.mqtt_version.is_some() || workload.mqtt_qos.is_some()) => {
                Err(Error::Usage("--mqtt-version and --mqtt-qos need an mqtt:// URI"))
            }
            Self::Stream => stream_protocol::check(workload),
            _ if workload.offset.is_some() => Err(Error::Usage("--offset needs a rabbitmq-stream:// URI")),
            Self::Amqp091 => Ok(()),
            Self::Amqp10 => MessageHead::new(workload).map(drop),
            Self::Mqtt => mqtt::check(workload),
            Self::Stomp => stomp::check(workload),
        }
    }
}

/// One address of a broker, with the credentials and the vhost.
#[derive(Clone)]
pub struct Node {
    /// The host and the port.
    pub address: String,
    pub user: String,
    pub password: String,
    pub vhost: String,
    protocol: Protocol,
    pub(crate) tls: Option<TlsClient>,
}

impl Broker {
    /// `tls` applies to the URIs whose scheme has TLS.
    pub fn new<'a>(uris: impl IntoIterator<Item = &'a str>, tls: &TlsOptions) -> Result<Self, Error> {
        let nodes: Vec<_> = uris.into_iter().map(|uri| Node::new(uri, tls)).collect::<Result<_, _>>()?;
        let protocol = nodes.first().ok_or(Error::Usage("a broker needs a URI"))?.protocol;
        if nodes.iter().any(|node| node.protocol != protocol) {
            return Err(Error::Usage("the URIs of one broker must have one protocol"));
        }
        if tls.sasl_external && nodes.iter().any(|node| node.tls.is_none()) {
            return Err(Error::Usage("--sasl-external needs every URI to have TLS, as amqps:// has"));
        }
        Ok(Self { nodes, protocol, recovery: None, process: None })
    }

    /// Calls `open` for each node until one is up, beginning with the index `first_node` and wrapping around. Also
    /// returns that node's index.
    pub(crate) fn try_nodes<T>(
        &self,
        first_node: usize,
        open: impl Fn(&Node) -> Result<T, Error>,
    ) -> Result<(usize, T), Error> {
        let open = |step| {
            let index = (first_node + step) % self.nodes.len();
            open(&self.nodes[index]).map(|opened| (index, opened))
        };
        let mut result = open(0);
        for step in 1..self.nodes.len() {
            if result.as_ref().is_err_and(Error::is_outage) {
                result = open(step);
            }
        }
        result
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
        let scheme = SCHEMES.into_iter().find(|(name, ..)| *name == url.scheme());
        let (Some((_, protocol, default_port, has_tls)), Some(host), None) = (scheme, url.host_str(), url.query())
        else {
            return Err(Error::Usage(
                "a URI must look like amqp://user:password@host:port/vhost, or have the scheme amqps, amqp10, amqp10s, \
                 mqtt, mqtts, stomp, stomps, rabbitmq-stream or rabbitmq-stream+tls",
            ));
        };
        let tls = has_tls.then(|| tls.client_for(host)).transpose()?;
        let decode = |part: Option<&str>, default: &str| {
            let text = percent_decode_str(part.filter(|part| !part.is_empty()).unwrap_or(default)).decode_utf8();
            text.map(String::from).map_err(|_| Error::Usage("the URI's escapes are not UTF-8"))
        };
        Ok(Self {
            address: format!("{host}:{}", url.port().unwrap_or(default_port)),
            user: decode(Some(url.username()), "guest")?,
            password: decode(url.password(), "guest")?,
            vhost: decode(url.path().strip_prefix('/'), "/")?,
            protocol,
            tls,
        })
    }

    pub(crate) fn connect(&self, timeout: Duration) -> Result<Stream, Error> {
        Stream::connect(self, timeout).map_err(|source| Error::Connect { address: self.address.clone(), source })
    }

    /// The SASL mechanism, and the client's response.
    pub(crate) fn sasl_response(&self) -> (&'static str, String) {
        if self.logs_in_by_certificate() {
            return ("EXTERNAL", String::new());
        }
        ("PLAIN", format!("\0{}\0{}", self.user, self.password))
    }

    pub(crate) fn logs_in_by_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.logs_in_by_certificate)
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
        assert_eq!(parts("rabbitmq-stream://localhost")[0], "localhost:5552");
        assert_eq!(parts("rabbitmq-stream+tls://localhost")[0], "localhost:5551");
        assert_eq!(parts("mqtt://localhost")[0], "localhost:1883");
        assert_eq!(parts("stomps://localhost")[0], "localhost:61614");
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
