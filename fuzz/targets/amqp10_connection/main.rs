//! An AMQP 1.0 connection after a valid login, and all that is behind it. The input is a script for two clients.
//! Whatever they do, the broker sends valid frames, restarts, and has nothing left at the end.

#![no_main]

mod messages;
mod script;

use script::Script;
use springhare_fuzz::{Choices, ClientScript, InMemoryNode, run_scripts};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run_scripts::<Script>(bytes));

impl ClientScript for Script {
    fn connect(node: &mut InMemoryNode, choices: &mut Choices<'_>) -> Self {
        Self::log_in(node, choices)
    }

    fn client(&self) -> usize {
        self.client
    }

    fn act(&mut self, _: usize, node: &mut InMemoryNode, choices: &mut Choices<'_>) {
        node.clients[self.client].written.extend(self.next_frames(choices));
    }
}
