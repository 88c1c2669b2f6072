//! MQTT 3.1, 3.1.1 and 5.0.

mod settings;

pub use settings::MqttSettings;
