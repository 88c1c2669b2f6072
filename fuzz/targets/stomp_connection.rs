//! A STOMP connection after a valid login, and all that is behind it. The input is a script for two clients. Whatever they
//! do, the broker sends valid frames, restarts, and has nothing left at the end.

#![no_main]

use springhare_fuzz::{Choices, ClientScript, InMemoryNode, run_scripts};
use wire::stomp::{Command, put_frame};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run_scripts::<Script>(bytes));

/// Headers, each with the values that it may get.
type HeaderChoices = &'static [(&'static str, &'static [&'static str])];

const DESTINATIONS: &[&str] = &[
    "/queue/a",
    "/queue/a",
    "/topic/t",
    "b",
    "/amq/queue/a",
    "/topic/#",
    "/exchange/amq.fanout",
    "/exchange/none/k",
    "/reply-queue/b",
    "/amq/queue/amq.rabbitmq.reply-to",
    "/temp-queue/r",
];
const FLAGS: &[&str] = &["true", "false"];
const IDS: &[&str] = &["s", "t@@:"];
const OF_QUEUES: HeaderChoices = &[
    ("durable", FLAGS),
    ("auto-delete", FLAGS),
    ("exclusive", FLAGS),
    ("x-queue-name", &["a", "b", ""]),
    ("x-queue-type", &["quorum", "stream"]),
    ("x-max-length", &["1", "-1"]),
    ("x-expires", &["1", "1000"]),
    ("x-dead-letter-exchange", &["amq.fanout"]),
];
const OF_MESSAGES: HeaderChoices = &[
    ("persistent", FLAGS),
    ("reply-to", &["/temp-queue/r", "/temp-queue/s", "b", "amq.rabbitmq.reply-to"]),
    ("expiration", &["0", "1000", "x"]),
    ("priority", &["3", "300"]),
    ("user-id", &["guest", "other"]),
    ("x-stream-filter-value", &["v"]),
];
const OF_CONSUMERS: HeaderChoices = &[
    ("prefetch-count", &["1", "3"]),
    ("x-priority", &["1"]),
    ("x-stream-offset", &["first", "offset=1", "timestamp=1"]),
    ("x-stream-filter", &["v,w"]),
];

struct Script {
    client: usize,
}

impl ClientScript for Script {
    fn connect(node: &mut InMemoryNode, choices: &mut Choices<'_>) -> Self {
        let client = node.connect_to_stomp_port();
        let headers: [(_, &[u8]); 2] = [
            ("accept-version", choices.pick(&[b"1.2", b"1.1", b"1.0"])),
            ("heart-beat", choices.pick(&[b"0,0", b"1,1"])),
        ];
        put_frame(&mut node.clients[client].written, Command::Connect, &headers, b"");
        Self { client }
    }

    fn client(&self) -> usize {
        self.client
    }

    fn act(&mut self, roll: usize, node: &mut InMemoryNode, choices: &mut Choices<'_>) {
        let client = &mut node.clients[self.client];
        let message_id = take_message_id(&mut client.stomp.as_mut().unwrap().message_ids, roll, choices);
        let destination = ("destination", choices.pick(DESTINATIONS).as_bytes());
        let (id, transaction) = (("id", choices.pick(IDS).as_bytes()), ("transaction", choices.pick(IDS).as_bytes()));
        let ack_mode = ("ack", choices.pick(&["client", "client-individual", "auto"]).as_bytes());
        let settling = vec![("id", &message_id[..]), ("message-id", &message_id)];
        let (command, mut headers, optional): (_, _, &[HeaderChoices]) = match roll {
            0..=8 => (Command::Send, vec![destination], &[OF_MESSAGES, OF_QUEUES]),
            9..=12 => (Command::Subscribe, vec![destination, id, ack_mode], &[OF_CONSUMERS, OF_QUEUES]),
            13 | 14 => (Command::Unsubscribe, vec![id], &[OF_QUEUES]),
            15..=17 => (Command::Ack, settling, &[]),
            18 | 19 => (Command::Nack, settling, &[&[("requeue", FLAGS)]]),
            20 | 21 => (Command::Begin, vec![transaction], &[]),
            22 | 23 => (Command::Commit, vec![transaction], &[]),
            24 => (Command::Abort, vec![transaction], &[]),
            25 => (choices.pick(Command::ALL), vec![destination], &[]),
            _ => return client.written.extend(choices.bytes(40)),
        };
        for table in optional {
            for _ in 0..choices.pick(&[0, 0, 1, 2]) {
                let (name, values) = choices.pick(table);
                headers.push((name, choices.pick(values).as_bytes()));
            }
        }
        if choices.below(4) == 3 {
            headers.push(transaction);
        }
        if choices.flag() || command == Command::Disconnect {
            headers.push(("receipt", command.name().as_bytes()));
        }
        if choices.rarely() {
            headers.insert(0, (choices.pick(&["destination", "id", "content-length", "own"]), choices.bytes(12)));
        }
        let (body_bytes, times) = if command == Command::Send {
            choices.pick(&[(5, 1), (0, 1), (5, 20), (5000, 2), (20_000, 1)])
        } else {
            (0, 1)
        };
        for _ in 0..times {
            put_frame(&mut client.written, command, &headers, &vec![b'x'; body_bytes]);
        }
    }
}

/// The id for an ACK or NACK, which now and then stays in the list to be used again.
fn take_message_id(ids: &mut Vec<Vec<u8>>, roll: usize, choices: &mut Choices<'_>) -> Vec<u8> {
    if ids.is_empty() || !(15..=19).contains(&roll) {
        return Vec::new();
    }
    let index = choices.below(ids.len());
    if choices.rarely() { ids[index].clone() } else { ids.remove(index) }
}
