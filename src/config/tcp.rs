//! The keys under `tcp_listen_options`, alone or after `stream`, `mqtt` or `stomp`.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Config;
use super::setting::{Setting, settings};
use super::value::SettingError;
use crate::network::TcpOptions;

/// The kernel takes each of these options as an `int`.
pub const ANY_INT: RangeInclusive<u32> = 0..=i32::MAX as u32;

/// The socket options that a key is about, and the rest of its words.
pub fn section<'a, 'b>(config: &'a mut Config, words: &'b [String]) -> Option<(&'a mut TcpOptions, &'b [String])> {
    let (options, words) = match words {
        [first, rest @ ..] if first.eq_ignore_ascii_case("stream") => (&mut config.stream.ports.tcp, rest),
        [first, rest @ ..] if first.eq_ignore_ascii_case("mqtt") => (&mut config.mqtt.ports.tcp, rest),
        [first, rest @ ..] if first.eq_ignore_ascii_case("stomp") => (&mut config.stomp.ports.tcp, rest),
        _ => (&mut config.preamble.tcp, words),
    };
    let (first, rest) = words.split_first()?;
    first.eq_ignore_ascii_case("tcp_listen_options").then_some((options, rest))
}

pub const SETTINGS: &[Setting<TcpOptions>] = settings! { |tcp, it|
    "backlog" => it.nearest(ANY_INT, |length| tcp.backlog = Some(length))?;
    "nodelay" => tcp.delays_small_writes = !it.switch()?;
    "keepalive" => tcp.keeps_alive = it.switch()?;
    "sndbuf" => it.nearest(ANY_INT, |bytes| tcp.send_buffer_bytes = Some(bytes))?;
    "recbuf" => it.nearest(ANY_INT, |bytes| tcp.receive_buffer_bytes = Some(bytes))?;
    "tos" => it.nearest(0..=255, |tos| tcp.type_of_service = Some(tos))?;
    // A higher priority needs a privilege that a broker should not have.
    "priority" => it.nearest(0..=6, |priority| tcp.priority = Some(priority))?;
    "send_timeout"
        => it.nearest(ANY_INT, |millis| tcp.send_timeout = Some(Duration::from_millis(millis.into())))?;
    "linger.on" => tcp.lingers = it.switch()?;
    "linger.timeout" => tcp.linger_seconds = it.number(0..=u64::MAX)?;
    "buffer" | "delay_send" | "exit_on_close" | "fd" | "port" | "send_timeout_close" | "high_watermark" | "low_watermark"
        | "high_msgq_watermark" | "low_msgq_watermark"
        => Err(SettingError::Unused("it is an option of Erlang's runtime, and not of the socket"))?;
};
