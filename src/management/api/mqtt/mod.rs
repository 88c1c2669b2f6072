//! The routes for MQTT sessions and retained messages. Both are in the catalog, so every node answers from its own copy.

pub mod retained;
pub mod sessions;

use std::borrow::Cow;

use crate::frontend::mqtt::{MqttSettings, sparkplug};

/// A topic or a filter that the broker keeps, as clients know it.
fn shown_topic<'a>(topic: &'a str, settings: &MqttSettings) -> Cow<'a, str> {
    if settings.translates_sparkplug { sparkplug::for_client(topic) } else { topic.into() }
}

/// The reverse of [`shown_topic`].
fn kept_topic<'a>(topic: &'a str, settings: &MqttSettings) -> Cow<'a, str> {
    if settings.translates_sparkplug { sparkplug::from_client(topic) } else { topic.into() }
}
