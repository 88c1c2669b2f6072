//! The frames that one client sends. Most are valid, so that a script gets far before the broker shuts anything.

use springhare_fuzz::{Amqp10Input, Choices, InMemoryNode};
use wire::amqp10::*;

use crate::messages;

const NUMBERS: [u32; 6] = [0, 1, 2, 5, 1000, u32::MAX];
const WINDOWS: [u32; 4] = [1000, 0, 1, u32::MAX];
const LINK_NAMES: [&str; 4] = ["a", "b", "c", "d"];
/// The sender of the management link pair. Its receiver has the next handle.
const MANAGEMENT_HANDLE: u32 = 4;

#[derive(Default)]
struct Session {
    has_begun: bool,
    has_management: bool,
    roles: [Option<Role>; LINK_NAMES.len()],
    next_delivery_id: u32,
    next_transfer_id: u32,
}

pub struct Script {
    /// The client's index in the node.
    pub client: usize,
    sessions: [Session; 2],
    channel: u16,
    out: Vec<u8>,
}

impl Script {
    pub fn log_in(node: &mut InMemoryNode, choices: &mut Choices<'_>) -> Self {
        let index = node.connect();
        let client = &mut node.clients[index];
        let max_frame_size = choices.pick(&[65536, 1024]);
        client.amqp10 = Some(Amqp10Input::new(max_frame_size));
        client.written.extend(SASL_HEADER);
        let init = SaslInit { mechanism: Symbol("PLAIN"), initial_response: Some(b"\0guest\0guest"), hostname: None };
        frame::put_sasl(&mut client.written, &init);
        client.written.extend(PROTOCOL_HEADER);
        let idle_time_out = choices.pick(&[None, Some(1000)]);
        let open =
            Open { container_id: "fuzz", max_frame_size: Some(max_frame_size), idle_time_out, ..Open::default() };
        frame::put(&mut client.written, 0, &open);
        Self { client: index, sessions: Default::default(), channel: 0, out: Vec::new() }
    }

    /// One action, after the `begin` and the `attach` that it needs.
    pub fn next_frames(&mut self, choices: &mut Choices<'_>) -> Vec<u8> {
        self.channel = choices.pick(&[0, 0, 0, 1]);
        if !std::mem::replace(&mut self.session().has_begun, true) {
            self.put(&Begin { incoming_window: choices.pick(&WINDOWS), outgoing_window: 1000, ..Begin::default() });
        }
        match choices.below(32) {
            0..=10 => {
                let handle = self.link(Role::Sender, choices);
                self.send(handle, &messages::message(choices), choices);
            }
            11..=17 => {
                let handle = self.link(Role::Receiver, choices);
                self.flow(handle, choices.pick(&[5, 1, 0, 1000, u32::MAX]), choices);
            }
            18..=22 => self.settle(choices),
            23..=26 => self.manage(choices),
            27 | 28 => {
                let handle = choices.below(LINK_NAMES.len());
                self.session().roles[handle] = None;
                self.put(&Detach { handle: handle as u32, closed: choices.flag(), error: None });
            }
            29 => {
                *self.session() = Session::default();
                self.put(&End::default());
            }
            30 => self.put(&Close::default()),
            _ => frame::put_with(&mut self.out, FrameKind::Amqp, self.channel, |out| out.extend(choices.bytes(60))),
        }
        if choices.rarely() && choices.flag() {
            let place = choices.below(self.out.len());
            self.out[place] = choices.below(256) as u8;
        }
        std::mem::take(&mut self.out)
    }

    fn session(&mut self) -> &mut Session {
        &mut self.sessions[usize::from(self.channel)]
    }

    fn put(&mut self, performative: &impl Encode) {
        frame::put(&mut self.out, self.channel, performative);
    }

    /// Chooses a handle, and attaches a link to it if it has none. The link rarely has the other role.
    fn link(&mut self, role: Role, choices: &mut Choices<'_>) -> u32 {
        let handle = choices.below(2) + if (role == Role::Sender) != choices.rarely() { 0 } else { 2 };
        if self.session().roles[handle].is_none() {
            self.session().roles[handle] = Some(role);
            let dynamic = choices.rarely();
            let address = messages::address(choices).filter(|_| !dynamic);
            let durable = choices.pick(&[None, Some(1)]);
            let capabilities = Value::Symbol(choices.pick(&["temporary-queue", "rabbitmq:volatile-queue"]));
            let filters = messages::filters(choices);
            let source =
                Source { address, durable, dynamic, capabilities, filter: filters.as_map(), ..Source::default() };
            let target = Target { address, durable, dynamic, capabilities, ..Target::default() };
            self.put(&Attach {
                name: LINK_NAMES[handle],
                handle: handle as u32,
                role,
                snd_settle_mode: choices.pick(&[SenderSettleMode::Mixed, SenderSettleMode::Settled]),
                source: Some(source),
                target: Some(TargetOrCoordinator::Target(target)),
                initial_delivery_count: Some(choices.pick(&[0, u32::MAX])),
                max_message_size: choices.pick(&[None, None, Some(100)]),
                ..Attach::default()
            });
        }
        handle as u32
    }

    fn send(&mut self, handle: u32, message: &[u8], choices: &mut Choices<'_>) {
        let first = Transfer {
            handle,
            delivery_id: Some(self.session().next_delivery_id),
            delivery_tag: Some(b"tag"),
            settled: handle == MANAGEMENT_HANDLE || choices.flag(),
            ..Transfer::default()
        };
        self.session().next_delivery_id += 1;
        if choices.below(4) < 3 {
            return self.transfer(first, message);
        }
        let (start, end) = message.split_at(choices.below(message.len() + 1));
        self.transfer(Transfer { more: true, ..first }, start);
        self.transfer(
            Transfer { handle, more: choices.rarely(), aborted: choices.rarely(), ..Transfer::default() },
            end,
        );
    }

    fn transfer(&mut self, transfer: Transfer<'_>, payload: &[u8]) {
        self.session().next_transfer_id += 1;
        frame::put_with(&mut self.out, FrameKind::Amqp, self.channel, |out| {
            transfer.encode(out);
            out.extend(payload);
        });
    }

    fn flow(&mut self, handle: u32, credit: u32, choices: &mut Choices<'_>) {
        let flow = Flow {
            incoming_window: choices.pick(&WINDOWS),
            next_outgoing_id: self.session().next_transfer_id,
            outgoing_window: 1000,
            handle: Some(handle),
            delivery_count: Some(choices.pick(&NUMBERS)),
            link_credit: Some(credit),
            drain: choices.flag(),
            echo: choices.flag(),
            ..Flow::default()
        };
        self.put(&flow);
    }

    fn settle(&mut self, choices: &mut Choices<'_>) {
        let annotations = messages::annotations(choices);
        let modified = Modified {
            delivery_failed: choices.flag(),
            undeliverable_here: choices.flag(),
            message_annotations: annotations.as_map(),
        };
        let state = choices.pick(&[
            Some(DeliveryState::Accepted),
            Some(DeliveryState::Released),
            Some(DeliveryState::Rejected(Rejected::default())),
            Some(DeliveryState::Modified(modified)),
            Some(DeliveryState::Transactional(b"id")),
            None,
        ]);
        let first = choices.pick(&NUMBERS);
        let last = choices.flag().then(|| choices.pick(&NUMBERS));
        self.put(&Disposition {
            role: Role::Receiver,
            first,
            last,
            settled: !choices.rarely(),
            state,
            batchable: false,
        });
    }

    fn manage(&mut self, choices: &mut Choices<'_>) {
        if !std::mem::replace(&mut self.session().has_management, true) {
            let (address, properties) = (Some("/management"), ValueBuf::fields([("paired", Value::Bool(true))]));
            let sender = Attach {
                name: "management",
                handle: MANAGEMENT_HANDLE,
                snd_settle_mode: SenderSettleMode::Settled,
                source: Some(Source { address, ..Source::default() }),
                target: Some(TargetOrCoordinator::Target(Target { address, ..Target::default() })),
                initial_delivery_count: Some(0),
                properties: properties.as_map(),
                ..Attach::default()
            };
            self.put(&sender);
            self.put(&Attach { handle: MANAGEMENT_HANDLE + 1, role: Role::Receiver, ..sender });
            self.flow(MANAGEMENT_HANDLE + 1, 1000, choices);
        }
        self.send(MANAGEMENT_HANDLE, &messages::request(choices), choices);
    }
}
