//! The keys under `stomp`.

use super::Config;
use super::client_ports::ClientPorts;
use super::setting::{Setting, settings};
use super::table::DAY_MILLIS;
use crate::frontend::stomp::StompSettings;
use crate::limits;

#[derive(Default)]
pub struct StompConfig {
    pub ports: ClientPorts,
    pub settings: StompSettings,
    is_frame_size_given: bool,
}

impl StompConfig {
    /// RabbitMQ's default for the largest frame does not hold over WebSocket, so a frame there may carry any message.
    pub fn web_socket_frame_bytes(&self, largest_body_bytes: u64) -> usize {
        if self.is_frame_size_given {
            return self.settings.max_frame_bytes;
        }
        largest_body_bytes as usize + limits::STOMP_HEAD_BYTES
    }
}

pub const SETTINGS: &[Setting<Config>] = settings! { |config, it|
    "stomp.listeners.tcp" | "stomp.listeners.tcp.*", --"stomp" "ADDR"
        "Where to listen for STOMP, by convention on port 61613; may be repeated"
        => config.stomp.ports.add_plain(it)?;
    "stomp.listeners.ssl" | "stomp.listeners.ssl.*", --"stomp-tls" "ADDR"
        "Where to listen for STOMP over TLS, by convention on port 61614; may be repeated"
        => it.add_address(&mut config.stomp.ports.secure)?;
    "stomp.proxy_protocol" => config.stomp.ports.has_proxy_header = it.switch()?;
    "stomp.tcp_listen_options" => it.choice(&[("none", ())]).map(|()| config.stomp.ports.tcp = Default::default())?;
    "stomp.default_vhost" => config.stomp.settings.default_vhost = it.name()?;
    "stomp.default_user" => config.stomp.settings.default_login.user = Some(it.name()?);
    "stomp.default_pass" => config.stomp.settings.default_login.password = it.password()?;
    "stomp.ssl_cert_login" => config.stomp.settings.logs_in_by_certificate = it.switch()?;
    "stomp.implicit_connect" => config.stomp.settings.connects_implicitly = it.switch()?;
    "stomp.login_timeout" => it.nearest(1..=DAY_MILLIS, |millis| config.stomp.settings.login_millis = millis)?;
    "stomp.hide_server_info" => config.stomp.settings.hides_server_info = it.switch()?;
    "stomp.default_topic_exchange" => config.stomp.settings.topic_exchange = it.name()?;
    "stomp.default_nack_requeue" => config.stomp.settings.nack_requeues = it.switch()?;
    "stomp.max_frame_size" => it.nearest(1..=limits::LARGEST_BODY_BYTES, |bytes| {
        config.stomp.settings.max_frame_bytes = bytes as usize;
        config.stomp.is_frame_size_given = true;
    })?;
};
