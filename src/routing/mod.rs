//! Which destinations a message reaches through the bindings of one exchange.
//!
//! A [`Router`] changes in place, and a bind or unbind takes the same time however many bindings it has. The caller
//! decides what a destination is, and whether two bindings are the same one.

mod consistent_hash;
mod destinations;
mod direct;
mod exchange_kind;
mod headers;
mod headers_index;
mod literal_edges;
mod router;
#[cfg(test)]
mod tests;
mod topic;
pub mod topic_filters;

pub use consistent_hash::HashInput;
pub use exchange_kind::ExchangeKind;
pub use router::Router;
