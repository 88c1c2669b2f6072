//! STOMP 1.0 to 1.2.

mod settings;

pub use settings::StompSettings;
