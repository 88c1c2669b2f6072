//! The keys under `tcp_listen_options`.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Config;
use super::setting::{Setting, settings};
use super::value::SettingError;

/// The kernel takes each of these options as an `int`.
const ANY_INT: RangeInclusive<u32> = 0..=i32::MAX as u32;

pub const SETTINGS: &[Setting<Config>] = settings! { |config, it|
    "tcp_listen_options" => it.choice(&[("none", ())]).map(|()| config.preamble.tcp = Default::default())?;
    "tcp_listen_options.backlog" => it.nearest(ANY_INT, |length| config.preamble.tcp.backlog = Some(length))?;
    "tcp_listen_options.nodelay" => config.preamble.tcp.delays_small_writes = !it.switch()?;
    "tcp_listen_options.keepalive" => config.preamble.tcp.keeps_alive = it.switch()?;
    "tcp_listen_options.sndbuf" => it.nearest(ANY_INT, |bytes| config.preamble.tcp.send_buffer_bytes = Some(bytes))?;
    "tcp_listen_options.recbuf" => it.nearest(ANY_INT, |bytes| config.preamble.tcp.receive_buffer_bytes = Some(bytes))?;
    "tcp_listen_options.tos" => it.nearest(0..=255, |tos| config.preamble.tcp.type_of_service = Some(tos))?;
    // A higher priority needs a privilege that a broker should not have.
    "tcp_listen_options.priority" => it.nearest(0..=6, |priority| config.preamble.tcp.priority = Some(priority))?;
    "tcp_listen_options.send_timeout"
        => it.nearest(ANY_INT, |millis| config.preamble.tcp.send_timeout = Some(Duration::from_millis(millis.into())))?;
    "tcp_listen_options.linger.on" => config.preamble.tcp.lingers = it.switch()?;
    "tcp_listen_options.linger.timeout" => config.preamble.tcp.linger_seconds = it.number(0..=u64::MAX)?;
    "tcp_listen_options.buffer" | "tcp_listen_options.delay_send" | "tcp_listen_options.exit_on_close"
        | "tcp_listen_options.fd" | "tcp_listen_options.port" | "tcp_listen_options.send_timeout_close"
        | "tcp_listen_options.high_watermark" | "tcp_listen_options.low_watermark"
        | "tcp_listen_options.high_msgq_watermark" | "tcp_listen_options.low_msgq_watermark"
        => Err(SettingError::Unused("it is an option of Erlang's runtime, and not of the socket"))?;
};
