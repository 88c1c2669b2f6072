//! What a run asks of its clients, whichever protocol they speak.

use fastrand::Rng;

use super::client::ActionMix;
use super::model::Model;
use super::simulated_server::Socket;

/// What the clients have while the broker is idle.
#[derive(Default)]
pub struct Holdings {
    /// Each consumer's queue, and whether the consumer has room.
    pub consumers: Vec<(usize, bool)>,
    /// The queue and number of each delivery that the broker must still count as unacked.
    pub deliveries: Vec<(usize, usize)>,
}

pub trait Actor {
    /// The key of the client's socket.
    fn socket(&self) -> usize;

    /// The client reads at only one in this many steps.
    fn read_one_in(&self) -> u8;

    fn is_logged_in(&self) -> bool;

    fn is_leaving(&self) -> bool;

    fn act(&mut self, mix: &ActionMix, socket: &mut Socket, random: &mut Rng, model: &mut Model);

    /// Closes the connection properly, or just disconnects.
    fn leave(&mut self, socket: &mut Socket, random: &mut Rng, model: &mut Model);

    /// Reads at most so much. Returns whether there was anything.
    fn read(&mut self, most_bytes: usize, socket: &mut Socket, model: &mut Model) -> bool;

    /// The broker has dropped the connection.
    fn end(&mut self, socket: &mut Socket, model: &mut Model);

    /// Checks that the client waits for nothing, and adds what it has to `holdings`.
    fn check_idle(&mut self, holdings: &mut Holdings, model: &mut Model);
}
