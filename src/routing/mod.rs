//! Which destinations a message reaches through the bindings of one exchange.
//!
//! A [`Router`] changes in place, and a bind or unbind takes the same time however many bindings it has. What a
//! destination is, and whether two bindings are the same one, is the caller's business.

mod consistent_hash;
mod destinations;
mod direct;
mod headers;
mod kind;
mod router;
#[cfg(test)]
mod tests;
mod topic;

pub use consistent_hash::Hashed;
pub use kind::ExchangeKind;
pub use router::Router;
