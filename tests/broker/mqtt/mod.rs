//! MQTT, as far as the conformance scenarios leave it out.

pub mod device;

mod bad_input;
mod cluster;
mod conversions;
mod exactly_once;
mod flow;
mod library_client;
mod permissions;
mod retained;
mod sessions;
mod settings;
mod shared_subscriptions;
mod topics;
mod wills;
