//! The [`Store`] itself: its operations on lanes, its non-blocking disk interface, and its blocking one.

mod blocking;
mod polling;
mod store;

pub use store::Store;
