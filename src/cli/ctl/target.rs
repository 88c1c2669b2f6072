//! Works out from `--url` and `--node` which broker to reach, and how.

use std::net::IpAddr;

use base64::prelude::*;
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

use super::failure::{CtlFailure, Exit};

const DEFAULT_URL: &str = "http://127.0.0.1:15672";
const DEFAULT_CREDENTIALS: &[u8] = b"guest:guest";

/// The addresses and credentials by which a broker may be reached.
#[derive(Debug)]
pub struct BrokerAddress {
    /// The local sockets to try, in order, before the URL.
    pub sockets: Vec<String>,
    /// The URL without its credentials, so it may be shown.
    pub base: String,
    pub host: String,
    pub authorization: String,
}

impl BrokerAddress {
    pub fn new(url: Option<&str>, node: Option<&str>) -> Result<Self, CtlFailure> {
        let bad_url = || CtlFailure::new(Exit::Usage, "The URL must look like http[s]://[USER:PASSWORD@]HOST[:PORT]");
        let uri: Uri = url.unwrap_or(DEFAULT_URL).parse().map_err(|_| bad_url())?;
        let (scheme, default_port) = match uri.scheme_str() {
            Some("http") => ("http", 80),
            Some("https") => ("https", 443),
            _ => return Err(bad_url()),
        };
        let authority = uri.authority().ok_or_else(bad_url)?;
        let (credentials, address) = match authority.as_str().rsplit_once('@') {
            Some((credentials, address)) => (percent_decode_str(credentials).collect(), address),
            None => (DEFAULT_CREDENTIALS.to_vec(), authority.as_str()),
        };
        let port = if address == authority.host() { default_port } else { uri.port_u16().ok_or_else(bad_url)? };
        let host = authority.host().trim_matches(['[', ']']).to_owned();

        let mut sockets = match (node, url) {
            (Some(node), None) => sockets_of(node)?,
            _ => Vec::new(),
        };
        if is_loopback(&host) && credentials == DEFAULT_CREDENTIALS {
            sockets.push(format!("springhare/port/{port}"));
        }
        let base = format!("{scheme}://{address}{}", uri.path().trim_end_matches('/'));
        Ok(Self { sockets, base, host, authorization: format!("Basic {}", BASE64_STANDARD.encode(credentials)) })
    }

    /// Adds the node that `rabbitmq-server` would start, so that it is found whatever its management port is. A node that
    /// the environment names comes before the default port.
    pub fn add_default_node(&mut self, named: Option<String>) {
        let name = named.as_deref().unwrap_or("rabbit");
        let sockets = if name.contains('@') { vec![format!("springhare/node/{name}")] } else { sockets_of_short(name) };
        let position = if named.is_some() { 0 } else { self.sockets.len() };
        self.sockets.splice(position..position, sockets);
    }
}

/// The local sockets of a node. A node on another host is refused, so that the local broker is not mistaken for it.
fn sockets_of(node: &str) -> Result<Vec<String>, CtlFailure> {
    let system = rustix::system::uname();
    let own_host = system.nodename().to_string_lossy();
    let short = |host: &str| host.split('.').next().unwrap_or_default().to_ascii_lowercase();
    match node.split_once('@') {
        None => Ok(sockets_of_short(node)),
        Some((_, host)) if is_loopback(host) || short(host) == short(&own_host) => {
            Ok(vec![format!("springhare/node/{node}")])
        }
        Some(_) => {
            Err(CtlFailure::new(Exit::Unavailable, format!("Node {node} is on another host: reach it with --url")))
        }
    }
}

/// The local sockets of a node whose name is given without a host. Its own name may have this host's long or short one.
fn sockets_of_short(node: &str) -> Vec<String> {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let hosts = [&*host].into_iter().chain(host.split_once('.').map(|(short, _)| short));
    let names = [node.to_owned()].into_iter().chain(hosts.map(|host| format!("{node}@{host}")));
    names.map(|name| format!("springhare/node/{name}")).collect()
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sockets(url: Option<&str>, node: Option<&str>) -> Vec<String> {
        BrokerAddress::new(url, node).unwrap().sockets
    }

    #[test]
    fn only_a_loopback_url_with_no_credentials_of_its_own_leads_to_the_local_socket() {
        assert_eq!(sockets(None, None), ["springhare/port/15672"]);
        assert_eq!(sockets(Some("http://guest:guest@[::1]:7/"), None), ["springhare/port/7"]);
        assert_eq!(sockets(Some("https://LOCALHOST"), None), ["springhare/port/443"]);
        assert!(sockets(Some("http://ann:secret@127.0.0.1:7"), None).is_empty());
        assert!(sockets(Some("http://broker.invalid:7"), None).is_empty());
    }

    #[test]
    fn a_node_comes_first_unless_there_is_a_url() {
        assert_eq!(sockets(None, Some("a@localhost")), ["springhare/node/a@localhost", "springhare/port/15672"]);
        assert_eq!(sockets(Some("http://localhost:7"), Some("a@broker.invalid")), ["springhare/port/7"]);
    }

    #[test]
    fn a_node_of_another_host_is_not_mistaken_for_the_local_one() {
        assert_eq!(BrokerAddress::new(None, Some("a@elsewhere.invalid")).unwrap_err().exit, Exit::Unavailable);
    }

    #[test]
    fn credentials_are_decoded_and_kept_out_of_the_base() {
        let target = BrokerAddress::new(Some("https://ann:p%40ss@broker.invalid:7/prefix/"), None).unwrap();
        assert_eq!(target.base, "https://broker.invalid:7/prefix");
        assert_eq!(target.authorization, format!("Basic {}", BASE64_STANDARD.encode("ann:p@ss")));
    }

    #[test]
    fn a_malformed_url_is_refused_without_being_repeated() {
        for url in ["", "localhost:7", "amqp://a:secret@h", "http://a:secret@h:99999", "http://a:secret/x@h"] {
            let failure = BrokerAddress::new(Some(url), None).unwrap_err();
            assert!(failure.exit == Exit::Usage && !failure.text.contains("secret"), "{url}");
        }
    }
}
