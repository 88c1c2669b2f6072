//! STOMP, as far as the conformance scenarios leave it out.

mod client;

mod acknowledgements;
mod bad_input;
mod conversions;
mod destinations;
mod flow;
mod logins;
mod receipts;
mod streams;
mod transactions;
