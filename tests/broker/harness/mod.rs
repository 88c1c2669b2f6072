//! A broker process, and a blocking client that shows every frame in the order of its arrival.

mod broker;
mod client;
pub mod methods;

pub use broker::{Broker, on_each_broker, on_each_broker_with};
pub use client::Client;

/// How long anything may take before a story fails.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

/// Asserts that the next thing which a client receives is such a method.
macro_rules! receives {
    ($client:expr, $pattern:pat) => {{
        let reply = $client.receive();
        assert!(matches!(reply.method(), $pattern), "expected {}, got {:?}", stringify!($pattern), reply.method());
    }};
}
pub(crate) use receives;

/// Waits for what the broker does without telling anybody.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}
