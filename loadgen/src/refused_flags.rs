//! Refuses the flags that have no meaning in a protocol.

use crate::{Error, ExchangeType, Flag, Workload};

/// A flag, whether the workload has it, and the reason why it does not go with the protocol.
pub type RefusedFlag = (&'static str, bool, &'static str);

/// The flags that need an exchange or direct reply-to, for a protocol whose messages go straight to their destination.
pub fn of_routing(workload: &Workload, reason: &'static str) -> [RefusedFlag; 6] {
    let has_exchange = workload.exchange.as_deref().is_some_and(|name| !["", "amq.default"].contains(&name));
    [
        ("--exchange", has_exchange, reason),
        ("--type", workload.exchange_type != ExchangeType::Direct, reason),
        ("--routing-key", workload.routing_key.is_some(), reason),
        ("--bindings", workload.bindings.is_some(), reason),
        ("-f mandatory", workload.flags.contains(&Flag::Mandatory), reason),
        ("--rpc", workload.rpc.is_some(), "there is no direct reply-to"),
    ]
}

/// Fails for the first of `flags` that the workload has.
pub fn refuse(protocol: &str, flags: impl IntoIterator<Item = RefusedFlag>) -> Result<(), Error> {
    match flags.into_iter().find(|(_, is_given, _)| *is_given) {
        Some((flag, _, reason)) => Err(Error::Input(format!("{flag} does not go with {protocol}, where {reason}"))),
        None => Ok(()),
    }
}
