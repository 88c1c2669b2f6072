//! A connection of the stream protocol after a valid login, and all that is behind it. The input is a script for two
//! clients, and consumers of AMQP 0-9-1 read the records of the chunks that they publish. Whatever they do, the broker
//! sends valid frames and chunks, restarts, and has nothing left at the end.

#![no_main]

mod script;

use script::{STREAMS, Script};
use springhare_fuzz::{Choices, ClientScript, InMemoryNode, run_scripts};
use wire::value::Table;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run_scripts::<Script>(bytes));

impl ClientScript for Script {
    fn connect(node: &mut InMemoryNode, choices: &mut Choices<'_>) -> Self {
        Self::log_in(node, choices)
    }

    fn client(&self) -> usize {
        self.client
    }

    fn act(&mut self, roll: usize, node: &mut InMemoryNode, choices: &mut Choices<'_>) {
        if roll == 26 {
            let reader = node.connect();
            node.clients[reader].log_in(Table::EMPTY, 0);
            node.clients[reader].read_stream(1, STREAMS[0], choices.pick(&[0, 1, 3]));
        } else {
            let client = &mut node.clients[self.client];
            let frames = self.next_frames(&mut client.stream.as_mut().unwrap().consumer_updates, choices);
            client.written.extend(frames);
        }
    }
}
