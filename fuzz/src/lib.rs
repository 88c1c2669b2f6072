//! What the targets that need a whole broker share.

mod client;
mod dice;
mod rig;

pub use client::Client;
pub use dice::Dice;
pub use rig::Rig;
