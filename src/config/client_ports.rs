//! The ports of one protocol that is off until it is asked for.

use super::value::{SettingError, SettingValue};
use crate::network::{ListenAddress, Preamble, Sourced, TcpOptions};

#[derive(Default)]
pub struct ClientPorts {
    /// `None` unless a setting gives addresses, or turns the port off.
    pub plain: Option<Vec<Sourced<ListenAddress>>>,
    pub secure: Vec<Sourced<ListenAddress>>,
    pub tcp: TcpOptions,
    pub has_proxy_header: bool,
}

impl ClientPorts {
    pub fn add_plain(&mut self, given: &SettingValue<'_>) -> Result<(), SettingError> {
        given.add_address(self.plain.get_or_insert_default())
    }

    /// The steps before the protocol. All but the socket's options and the PROXY header are as for AMQP.
    pub fn preamble(&self, of_amqp: &Preamble) -> Preamble {
        Preamble { tcp: self.tcp, has_proxy_header: self.has_proxy_header, ..of_amqp.clone() }
    }
}
