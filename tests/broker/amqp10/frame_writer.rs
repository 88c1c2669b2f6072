//! The frames and messages that a client sends, written to a buffer.

use wire::amqp10::*;

pub const WIDE_WINDOW: u32 = 1 << 30;

/// It writes on one channel at a time, and numbers the transfers of one session.
#[derive(Default)]
pub struct FrameWriter {
    pub bytes: Vec<u8>,
    pub channel: u16,
    next_delivery_id: u32,
    next_transfer_id: u32,
}

impl FrameWriter {
    pub fn put(&mut self, performative: &impl Encode) {
        frame::put(&mut self.bytes, self.channel, performative);
    }

    pub fn put_body(&mut self, body: &[u8]) {
        frame::put_with(&mut self.bytes, FrameKind::Amqp, self.channel, |out| out.extend(body));
    }

    pub fn sasl(&mut self, mechanism: &str, response: &[u8]) {
        self.bytes.extend(SASL_HEADER);
        let init = SaslInit { mechanism: Symbol(mechanism), initial_response: Some(response), hostname: None };
        frame::put_sasl(&mut self.bytes, &init);
    }

    pub fn open(&mut self) {
        self.bytes.extend(PROTOCOL_HEADER);
        self.put(&Open { container_id: "test", ..Open::default() });
    }

    pub fn begin(&mut self) {
        self.put(&Begin { incoming_window: WIDE_WINDOW, outgoing_window: WIDE_WINDOW, ..Begin::default() });
    }

    /// Sets the credit of a receiver that has been sent `delivery_count` messages.
    pub fn grant(&mut self, handle: u32, delivery_count: u32, credit: u32) {
        self.put(&self.flow(handle, delivery_count, credit));
    }

    pub fn flow(&self, handle: u32, delivery_count: u32, credit: u32) -> Flow<'static> {
        Flow {
            incoming_window: WIDE_WINDOW,
            next_outgoing_id: self.next_transfer_id,
            outgoing_window: WIDE_WINDOW,
            handle: Some(handle),
            delivery_count: Some(delivery_count),
            link_credit: Some(credit),
            ..Flow::default()
        }
    }

    /// The first transfer of a new, unsettled delivery.
    pub fn next_delivery(&mut self, handle: u32) -> Transfer<'static> {
        let delivery_id = Some(self.next_delivery_id);
        self.next_delivery_id += 1;
        Transfer { handle, delivery_id, delivery_tag: Some(b"tag"), message_format: Some(0), ..Transfer::default() }
    }

    pub fn transfer(&mut self, transfer: Transfer<'_>, payload: &[u8]) {
        self.next_transfer_id += 1;
        self.put_body(&[&encoded(&transfer), payload].concat());
    }

    pub fn send(&mut self, handle: u32, message: &[u8]) {
        let transfer = self.next_delivery(handle);
        self.transfer(transfer, message);
    }

    pub fn send_settled(&mut self, handle: u32, message: &[u8]) {
        let transfer = self.next_delivery(handle);
        self.transfer(Transfer { settled: true, ..transfer }, message);
    }

    pub fn settle(&mut self, delivery_id: u32, state: DeliveryState<'_>) {
        let state = Some(state);
        self.put(&Disposition { role: Role::Receiver, first: delivery_id, settled: true, state, ..Default::default() });
    }

    /// Attaches the management link pair, with the sender on handle 0 and the receiver on handle 1.
    pub fn attach_management(&mut self) {
        let properties = ValueBuf::fields([("paired", Value::Bool(true))]);
        let pair = Attach {
            name: "management",
            snd_settle_mode: SenderSettleMode::Settled,
            source: receiver(1, "/management").source,
            properties: properties.as_map(),
            ..sender(0, "/management")
        };
        self.put(&pair);
        self.put(&Attach { handle: 1, role: Role::Receiver, initial_delivery_count: None, ..pair });
        self.grant(1, 0, 100);
    }

    pub fn request(&mut self, verb: &str, path: &str, body: Value<'_>) {
        let properties = MessageProperties {
            message_id: Value::String("request"),
            to: Some(path),
            subject: Some(verb),
            reply_to: Some("$me"),
            ..MessageProperties::default()
        };
        self.send_settled(0, &[encoded(&properties), section_of(section::AMQP_VALUE, body)].concat());
    }
}

const LINK_NAMES: [&str; 4] = ["link-0", "link-1", "link-2", "link-3"];

pub fn sender(handle: u32, address: &str) -> Attach<'_> {
    Attach {
        name: LINK_NAMES[handle as usize],
        handle,
        source: Some(Source::default()),
        target: Some(TargetOrCoordinator::Target(Target { address: Some(address), ..Target::default() })),
        initial_delivery_count: Some(0),
        ..Attach::default()
    }
}

pub fn receiver(handle: u32, address: &str) -> Attach<'_> {
    Attach {
        name: LINK_NAMES[handle as usize],
        handle,
        role: Role::Receiver,
        source: Some(Source { address: Some(address), ..Source::default() }),
        target: Some(TargetOrCoordinator::Target(Target::default())),
        ..Attach::default()
    }
}

pub fn encoded(value: &impl Encode) -> Vec<u8> {
    ValueBuf::of(value).into_bytes()
}

pub fn section_of(descriptor: u8, value: Value<'_>) -> Vec<u8> {
    [&[0x00, 0x53, descriptor][..], &encoded(&value)].concat()
}

pub fn data(body: impl AsRef<[u8]>) -> Vec<u8> {
    section_of(section::DATA, Value::Binary(body.as_ref()))
}

/// These sections after a header that says `durable`.
pub fn durable(sections: &[u8]) -> Vec<u8> {
    [&encoded(&Header { durable: true, ..Header::default() }), sections].concat()
}
