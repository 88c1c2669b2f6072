//! The keys under `web_mqtt` and `web_stomp`, which are about the ports for WebSockets.

use axum::http::uri::PathAndQuery;

use super::Config;
use super::model::HttpPorts;
use super::setting::{Setting, settings};
use super::value::{SettingError, SettingValue};
use crate::frontend::WebSocketPayload;
use crate::network::{Preamble, TcpOptions, TlsSettings, WebSocketSettings};
use crate::shard::WebSocketFraming;

/// The ports on which one protocol is served over WebSocket.
pub struct WebSocketConfig {
    pub plain: HttpPorts,
    pub secure: HttpPorts,
    pub tls: TlsSettings,
    pub settings: WebSocketSettings,
    backlog: Option<u32>,
    tls_backlog: Option<u32>,
    has_proxy_header: bool,
}

impl WebSocketConfig {
    pub fn for_mqtt() -> Self {
        Self::new(WebSocketSettings {
            path: "/ws".into(),
            subprotocols: &["mqtt", "mqttv3.1"],
            needs_subprotocol: true,
            uses_http_login: false,
            max_connections: None,
            framing: WebSocketFraming {
                sends: WebSocketPayload::Binary,
                accepts_text: false,
                max_message_bytes: u64::MAX,
            },
        })
    }

    pub fn for_stomp() -> Self {
        let of_mqtt = Self::for_mqtt().settings;
        Self::new(WebSocketSettings {
            subprotocols: &["v12.stomp", "v11.stomp", "v10.stomp"],
            needs_subprotocol: false,
            framing: WebSocketFraming { sends: WebSocketPayload::Text, accepts_text: true, ..of_mqtt.framing },
            ..of_mqtt
        })
    }

    fn new(settings: WebSocketSettings) -> Self {
        let (plain, secure, tls) = Default::default();
        Self { plain, secure, tls, backlog: None, tls_backlog: None, has_proxy_header: false, settings }
    }

    /// The steps before the protocol. `of_amqp` gives the time limit, the names in certificates and the port's TLS.
    pub fn preamble(&self, of_amqp: &Preamble) -> Preamble {
        let backlog = if of_amqp.tls.is_some() { self.tls_backlog } else { self.backlog };
        Preamble {
            tcp: TcpOptions { backlog, ..TcpOptions::default() },
            has_proxy_header: self.has_proxy_header,
            web_socket: Some(self.settings.clone().into()),
            ..of_amqp.clone()
        }
    }
}

/// The rows that have a flag, or that only one of the protocols has.
pub const OWN_SETTINGS: &[Setting<Config>] = settings! { |config, it|
    "web_mqtt.tcp.listener", --"web-mqtt" "ADDR"
        "Where to listen for MQTT over WebSocket, by convention on port 15675; may be repeated"
        => config.web_mqtt.plain.add(it)?;
    "web_mqtt.ssl.listener", --"web-mqtt-tls" "ADDR" "The same over TLS, by convention on port 15676"
        => config.web_mqtt.secure.add(it)?;
    "web_stomp.tcp.listener", --"web-stomp" "ADDR"
        "Where to listen for STOMP over WebSocket, by convention on port 15674; may be repeated"
        => config.web_stomp.plain.add(it)?;
    "web_stomp.ssl.listener", --"web-stomp-tls" "ADDR" "The same over TLS, by convention on port 15673"
        => config.web_stomp.secure.add(it)?;
    "web_stomp.port" => config.web_stomp.plain.port = Some(it.sourced(it.number(0..=65535)?));
    "web_stomp.use_http_auth" => config.web_stomp.settings.uses_http_login = it.switch()?;
    "web_stomp.ws_frame" => config.web_stomp.settings.framing.sends =
        it.choice(&[("text", WebSocketPayload::Text), ("binary", WebSocketPayload::Binary)])?;
};

/// The ports that a key is about, and the rest of its words.
pub fn section<'a, 'b>(config: &'a mut Config, words: &'b [String]) -> Option<(&'a mut WebSocketConfig, &'b [String])> {
    let (first, rest) = words.split_first()?;
    match first.to_ascii_lowercase().as_str() {
        "web_mqtt" => Some((&mut config.web_mqtt, rest)),
        "web_stomp" => Some((&mut config.web_stomp, rest)),
        _ => None,
    }
}

pub const SETTINGS: &[Setting<WebSocketConfig>] = settings! { |web, it|
    "tcp.ip" => web.plain.ip = Some(it.sourced(it.ip()?));
    "tcp.port" => web.plain.port = Some(it.sourced(it.number(0..=65535)?));
    "tcp.backlog" => it.nearest(super::tcp::ANY_INT, |length| web.backlog = Some(length))?;
    "ssl.ip" => web.secure.ip = Some(it.sourced(it.ip()?));
    "ssl.port" => web.secure.port = Some(it.sourced(it.number(0..=65535)?));
    "ssl.backlog" => it.nearest(super::tcp::ANY_INT, |length| web.tls_backlog = Some(length))?;
    "proxy_protocol" => web.has_proxy_header = it.switch()?;
    "ws_path" => web.settings.path = path(it)?;
    "max_connections" => match it.limit()? {
        None => web.settings.max_connections = None,
        Some(_) => it.nearest(1..=u32::MAX, |count| web.settings.max_connections = Some(count as usize))?,
    };
    "ws_opts.max_frame_size" => web.settings.framing.max_message_bytes = it.limit()?.unwrap_or(u64::MAX);
    "ws_opts.compress" => if it.switch()? { Err(SettingError::Unused("springhare does not compress messages"))? };
    "ws_opts.idle_timeout" | "cowboy_opts.idle_timeout"
        => Err(SettingError::Unused("the keep-alives and heart-beats of the protocol find a client that is gone"))?;
    "cowboy_opts.**" => Err(SettingError::Unused("the request for the upgrade has fixed limits"))?;
};

fn path(it: &SettingValue<'_>) -> Result<String, SettingError> {
    let is_path = it.text.starts_with('/') && it.text.parse::<PathAndQuery>().is_ok_and(|path| path.path() == it.text);
    if is_path { Ok(it.text.into()) } else { Err("expected a path such as /ws".into()) }
}
