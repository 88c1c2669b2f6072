//! The keys under `mqtt`.

use super::Config;
use super::client_ports::ClientPorts;
use super::setting::{Setting, settings};
use super::table::{ALTERNATIVE_NAMES, CERTIFICATE_NAMES, DAY_MILLIS};
use super::value::{SettingError, SettingValue};
use crate::catalog::QueueKind;
use crate::frontend::mqtt::MqttSettings;
use crate::network::{AlternativeName, CertificateLogin, LoginFrom};

/// The largest Remaining Length that the protocol can express.
const LARGEST_PACKET_BYTES: u32 = (1 << 28) - 1;

#[derive(Default)]
pub struct MqttConfig {
    pub ports: ClientPorts,
    pub settings: MqttSettings,
    client_id_from: Option<LoginFrom>,
    client_id_kind: AlternativeName,
    client_id_index: usize,
}

impl MqttConfig {
    /// Which name in a client's certificate is its client id, if any is.
    pub fn certified_client_id(&self) -> Option<CertificateLogin> {
        Some(CertificateLogin { from: self.client_id_from?, kind: self.client_id_kind, index: self.client_id_index })
    }
}

pub const SETTINGS: &[Setting<Config>] = settings! { |config, it|
    "mqtt.listeners.tcp" | "mqtt.listeners.tcp.*", --"mqtt" "ADDR"
        "Where to listen for MQTT, by convention on port 1883; may be repeated"
        => config.mqtt.ports.add_plain(it)?;
    "mqtt.listeners.ssl" | "mqtt.listeners.ssl.*", --"mqtt-tls" "ADDR"
        "Where to listen for MQTT over TLS, by convention on port 8883; may be repeated"
        => it.add_address(&mut config.mqtt.ports.secure)?;
    "mqtt.proxy_protocol" => config.mqtt.ports.has_proxy_header = it.switch()?;
    "mqtt.tcp_listen_options" => it.choice(&[("none", ())]).map(|()| config.mqtt.ports.tcp = Default::default())?;

    // Logging in
    "mqtt.vhost" => config.mqtt.settings.vhost = it.name()?;
    "mqtt.allow_anonymous" => config.mqtt.settings.allows_anonymous = it.switch()?;
    "mqtt.ignore_colons_in_username" => config.mqtt.settings.ignores_colons_in_username = it.switch()?;
    "mqtt.disconnect_on_unauthorized" => config.mqtt.settings.disconnects_on_unauthorized = it.switch()?;
    "mqtt.login_timeout" => it.nearest(1..=DAY_MILLIS, |millis| config.mqtt.settings.login_millis = millis)?;
    "mqtt.ssl_cert_login" => config.mqtt.settings.logs_in_by_certificate = it.switch()?;
    "mqtt.ssl_cert_client_id_from" => config.mqtt.client_id_from = Some(it.choice(CERTIFICATE_NAMES)?);
    "mqtt.ssl_cert_login_san_type" => config.mqtt.client_id_kind = it.choice(ALTERNATIVE_NAMES)?;
    "mqtt.ssl_cert_login_san_index" => config.mqtt.client_id_index = it.number(0..=1000)?;

    // Sessions and messages
    "mqtt.exchange" => config.mqtt.settings.exchange = it.name()?;
    "mqtt.max_session_expiry_interval_seconds" => match it.limit()? {
        None => config.mqtt.settings.max_session_expiry_seconds = u32::MAX,
        Some(_) => it.nearest(0..=u32::MAX, |seconds| config.mqtt.settings.max_session_expiry_seconds = seconds)?,
    };
    // As in AMQP, a prefetch of 0 is no limit.
    "mqtt.prefetch"
        => it.nearest(0..=u16::MAX, |count| config.mqtt.settings.prefetch = if count == 0 { u16::MAX } else { count })?;
    "mqtt.durable_queue_type" => config.mqtt.settings.durable_queue_kind =
        it.choice(&[("classic", QueueKind::Classic), ("quorum", QueueKind::Quorum)])?;
    "mqtt.mailbox_soft_limit"
        => it.nearest(0..=u32::MAX, |count| config.mqtt.settings.mailbox_soft_limit = (count > 0).then_some(count))?;
    "mqtt.max_packet_size_unauthenticated" => set_packet_size(it, &mut config.mqtt.settings.max_packet_bytes_unauthenticated)?;
    "mqtt.max_packet_size_authenticated" => set_packet_size(it, &mut config.mqtt.settings.max_packet_bytes_authenticated)?;
    "mqtt.topic_alias_maximum" => it.nearest(0..=u16::MAX, |count| config.mqtt.settings.topic_alias_maximum = count)?;
    "mqtt.sparkplug" => config.mqtt.settings.translates_sparkplug = it.switch()?;
    "mqtt.message_interceptors.incoming.set_client_id_annotation.enabled"
        => config.mqtt.settings.annotates_client_id = it.switch()?;
    "mqtt.retained_message_store" => match it.text.to_ascii_lowercase().as_str() {
        "rabbit_mqtt_retained_msg_store_dets" => {}
        "rabbit_mqtt_retained_msg_store_noop" | "undefined" => config.mqtt.settings.retains_messages = false,
        _ => Err(SettingError::Unused("retained messages are kept on disk"))?,
    };

    "mqtt.retained_message_store_dets_sync_interval" => Err(SettingError::Unused("each retained message is synced"))?;
    "mqtt.default_user" | "mqtt.default_pass"
        => Err(SettingError::Unused("give anonymous_login_user and anonymous_login_pass"))?;
    "mqtt.subscription_ttl" => it.only(&[], "give mqtt.max_session_expiry_interval_seconds, as RabbitMQ 4 needs too")?;
};

fn set_packet_size(it: &SettingValue<'_>, size: &mut usize) -> Result<(), SettingError> {
    it.nearest(1..=LARGEST_PACKET_BYTES, |bytes| *size = bytes as usize)
}
