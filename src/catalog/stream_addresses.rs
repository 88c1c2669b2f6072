//! Where clients of the stream protocol reach a node.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdvertisedAddress {
    pub host: String,
    pub port: u16,
}

/// A node has neither address if it does not listen for the stream protocol.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamAddresses {
    pub plain: Option<AdvertisedAddress>,
    pub tls: Option<AdvertisedAddress>,
}

impl StreamAddresses {
    /// The address for a client that goes on as it has connected, with TLS or without.
    pub fn for_client(&self, uses_tls: bool) -> Option<&AdvertisedAddress> {
        if uses_tls { self.tls.as_ref() } else { self.plain.as_ref() }
    }
}
