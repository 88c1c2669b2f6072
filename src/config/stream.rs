//! The keys under `stream`, which are about the ports of the stream protocol.

use super::Config;
use super::client_ports::ClientPorts;
use super::setting::{Setting, settings};
use super::table::set_frame_size;
use super::value::SettingError;
use crate::catalog::{AdvertisedAddress, StreamAddresses};
use crate::frontend::stream::StreamPortSettings;
use crate::network::{OpenPort, Service};

/// The parts of an advertised address that the operator has given.
#[derive(Default)]
struct GivenAddress {
    host: Option<String>,
    port: Option<u16>,
}

#[derive(Default)]
pub struct StreamConfig {
    pub(super) ports: ClientPorts,
    advertised: GivenAddress,
    advertised_for_tls: GivenAddress,
    offered: StreamPortSettings,
}

pub const SETTINGS: &[Setting<Config>] = settings! { |config, it|
    "stream.listeners.tcp" | "stream.listeners.tcp.*", --"stream" "ADDR"
        "Where to listen for the stream protocol, by convention on port 5552; may be repeated"
        => config.stream.ports.add_plain(it)?;
    "stream.listeners.ssl" | "stream.listeners.ssl.*", --"stream-tls" "ADDR"
        "Where to listen for the stream protocol over TLS, by convention on port 5551; may be repeated"
        => it.add_address(&mut config.stream.ports.secure)?;
    "stream.advertised_host" => config.stream.advertised.host = Some(it.name()?.to_string());
    "stream.advertised_port" => config.stream.advertised.port = Some(it.number(1..=65535)?);
    "stream.advertised_tls_host" => config.stream.advertised_for_tls.host = Some(it.name()?.to_string());
    "stream.advertised_tls_port" => config.stream.advertised_for_tls.port = Some(it.number(1..=65535)?);
    "stream.frame_max" => set_frame_size(it, &mut config.stream.offered.frame_max)?;
    "stream.heartbeat" => it.nearest(0..=u16::MAX, |seconds| config.stream.offered.heartbeat_seconds = seconds)?;
    "stream.proxy_protocol" => config.stream.ports.has_proxy_header = it.switch()?;
    "stream.initial_credits" | "stream.credits_required_for_unblocking"
        => Err(SettingError::Unused("publishers are held up when the log falls behind, and not after a count"))?;
    "stream.ssl_cert_login" => Err(SettingError::Unused("a client logs in by its certificate with EXTERNAL"))?;
};

impl Config {
    /// The settings for the connections of the stream protocol, once its ports are open.
    pub fn stream_settings(&self, ports: &[OpenPort]) -> StreamPortSettings {
        let StreamConfig { advertised, advertised_for_tls, offered, .. } = &self.stream;
        let address = |has_tls: bool, given: &GivenAddress| {
            let open = ports.iter().find(|port| port.service == Service::Stream && port.tls.is_some() == has_tls)?;
            let ip = Some(open.address.ip()).filter(|ip| !ip.is_unspecified());
            let host = given.host.clone().or(advertised.host.clone()).or(ip.map(|ip| ip.to_string()));
            let host = host.unwrap_or_else(|| host_of_node(&self.clients.node_name));
            Some(AdvertisedAddress { host, port: given.port.unwrap_or(open.address.port()) })
        };
        StreamPortSettings {
            advertised: StreamAddresses { plain: address(false, advertised), tls: address(true, advertised_for_tls) },
            handshake_millis: self.amqp_settings.handshake_millis,
            ..offered.clone()
        }
    }
}

/// What follows the `@` in a node's name, or else the name of this host.
fn host_of_node(node_name: &str) -> String {
    match node_name.split_once('@') {
        Some((_, host)) => host.into(),
        None => rustix::system::uname().nodename().to_string_lossy().into_owned(),
    }
}
