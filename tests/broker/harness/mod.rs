//! A broker process, and a blocking client that shows every frame in the order of its arrival.

mod api;
mod broker;
pub mod certificate_authority;
mod client;
mod configured_server;
mod data_directory;
pub mod login_back_ends;
pub mod methods;
pub mod nodes;
pub mod relay;
mod reply;
mod seccomp;
mod stopped_thread;
mod stream;
pub mod topic_client;
mod web_socket;

pub use api::Api;
pub use broker::{Broker, Stop, on_each_broker, on_each_broker_with, with_each_stop};
pub use client::Client;
pub use configured_server::ConfiguredServer;
pub use data_directory::{DataDirectory, copy_directory};
pub use seccomp::{IO_URING_CALLS, with_seccomp_filter, without_io_uring};
use wire::value::Value;

pub use stream::Stream;
pub use web_socket::WebSocketStream;

/// How long anything may take before a test fails.
pub const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

/// An hour in milliseconds, which is longer than any test.
pub const HOUR: i64 = 3_600_000;

pub fn sleep_millis(millis: u64) {
    std::thread::sleep(std::time::Duration::from_millis(millis));
}

/// Asserts that the next thing which a client receives is such a method.
macro_rules! receives {
    ($client:expr, $pattern:pat) => {{
        let reply = $client.receive();
        assert!(matches!(reply.method(), $pattern), "expected {}, got {:?}", stringify!($pattern), reply.method());
    }};
}
pub(crate) use receives;

/// A table of arguments or headers, such as `table!("x-max-length": 5, "x-overflow": "drop-head")`.
macro_rules! table {
    ($($name:literal: $value:expr),* $(,)?) => {
        wire::value::TableBuf::default()$(.with($name, $crate::harness::TableValue::value($value)))*
    };
}
pub(crate) use table;

/// A value that the `table!` macro accepts.
pub trait TableValue<'a> {
    fn value(self) -> Value<'a>;
}

impl<'a> TableValue<'a> for i64 {
    fn value(self) -> Value<'a> {
        Value::I64(self)
    }
}

impl<'a> TableValue<'a> for bool {
    fn value(self) -> Value<'a> {
        Value::Bool(self)
    }
}

impl<'a> TableValue<'a> for &'a str {
    fn value(self) -> Value<'a> {
        Value::text(self)
    }
}

/// Distinct bodies of one size: a number, and dots.
pub fn numbered(count: usize, body_bytes: usize) -> Vec<String> {
    (0..count).map(|number| format!("<{number:06}>{}", ".".repeat(body_bytes - 8))).collect()
}

/// Compares bodies, and names only the first that differs, for they may be large.
#[track_caller]
pub fn assert_same(found: &[String], expected: &[String]) {
    for (place, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(found == expected, "message {place} is {found:.20}, and should be {expected:.20}");
    }
    assert_eq!(found.len(), expected.len(), "the number of messages");
}

/// Polls until a condition holds, for changes that the broker does not announce.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "it never happened that {what}");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}
