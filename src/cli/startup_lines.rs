//! The lines with which RabbitMQ says that it has started. Testcontainers and many scripts wait for them.

use std::io::{self, Write};

use crate::config::EnabledPlugins;
use crate::network::{OpenPort, Service};

/// Prints the lines on standard output, so that they appear whatever the level of the log is.
pub fn print(ports: &[OpenPort], plugins: &EnabledPlugins) -> io::Result<()> {
    let mut output = io::stdout().lock();
    for port in ports.iter().filter(|port| port.service == Service::Amqp) {
        let kind = if port.tls.is_some() { "TLS (SSL)" } else { "TCP" };
        writeln!(output, "started {kind} listener on {}", port.address)?;
    }
    writeln!(output, "Server startup complete; {} plugins started.", plugins.running().len())
}
