//! Connections, sessions, links and messages of AMQP 1.0 in the HTTP API, the metrics and `ctl`.

use std::io::{Read, Write};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};
use wire::amqp10::{
    Attach, Begin, DeliveryState, Encode, Flow, FrameKind, MessageProperties, Open, PROTOCOL_HEADER, Performative,
    Role, SASL_HEADER, SaslInit, SenderSettleMode, Source, Symbol, Target, TargetOrCoordinator, Transfer, Value,
    ValueBuf, frame, put_descriptor, put_list, section,
};
use wire::value::TableBuf;

use crate::harness::methods::consume;
use crate::harness::{Api, Broker, ConfiguredServer, Stream, eventually, nodes, on_each_broker};

/// The channel of each client's one session.
const CHANNEL: u16 = 7;
const PUBLISHING: u32 = 0;
const CONSUMING: u32 = 1;
const WINDOW: u32 = 1000;

/// A client with one session, and a link that publishes to the queue `q`.
struct Shop {
    stream: Stream,
    frames_sent: u32,
    deliveries_sent: u32,
}

impl Shop {
    fn open(mut stream: Stream) -> Self {
        let mut login = SASL_HEADER.to_vec();
        let response = Some(&b"\0guest\0guest"[..]);
        frame::put_sasl(
            &mut login,
            &SaslInit { mechanism: Symbol("PLAIN"), initial_response: response, hostname: None },
        );
        stream.write_all(&login).unwrap();
        stream.read_exact(&mut [0; 8]).unwrap();
        let mut shop = Self { stream, frames_sent: 0, deliveries_sent: 0 };
        let [_mechanisms, _outcome] = [(); 2].map(|()| shop.frame_body());
        shop.stream.write_all(PROTOCOL_HEADER).unwrap();
        let properties = ValueBuf::fields([("product", Value::String("till"))]);
        shop.send(0, &Open { container_id: "shop-1", properties: properties.as_map(), ..Open::default() });
        shop.stream.read_exact(&mut [0; 8]).unwrap();
        shop.send(CHANNEL, &Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Begin::default() });
        let target = Target { address: Some("/queues/q"), ..Target::default() };
        let attach = Attach {
            name: "orders out",
            handle: PUBLISHING,
            source: Some(Source::default()),
            target: Some(TargetOrCoordinator::Target(target)),
            initial_delivery_count: Some(0),
            ..Attach::default()
        };
        shop.send(CHANNEL, &attach);
        shop.wait_for(|it| matches!(it, Performative::Flow(flow) if flow.handle.is_some()));
        shop
    }

    fn send(&mut self, channel: u16, performative: &impl Encode) {
        let mut bytes = Vec::new();
        frame::put(&mut bytes, channel, performative);
        self.stream.write_all(&bytes).unwrap();
    }

    fn frame_body(&mut self) -> Vec<u8> {
        let mut head = [0; frame::HEAD_BYTES];
        self.stream.read_exact(&mut head).unwrap();
        let mut body = vec![0; u32::from_be_bytes(*head.first_chunk().unwrap()) as usize - head.len()];
        self.stream.read_exact(&mut body).unwrap();
        body
    }

    #[track_caller]
    fn wait_for(&mut self, is_awaited: impl Fn(&Performative<'_>) -> bool) {
        loop {
            let body = self.frame_body();
            match Performative::decode(&body).unwrap().0 {
                found if is_awaited(&found) => return,
                Performative::Open(_) | Performative::Begin(_) | Performative::Attach(_) | Performative::Flow(_) => {}
                other => panic!("the broker has sent {other:?}"),
            }
        }
    }

    /// Returns once the broker has accepted the message.
    #[track_caller]
    fn publish(&mut self, sections: &[u8]) {
        let mut bytes = Vec::new();
        let mut pieces = sections.chunks(100_000).peekable();
        while let Some(piece) = pieces.next() {
            let transfer = Transfer {
                handle: PUBLISHING,
                delivery_id: Some(self.deliveries_sent),
                delivery_tag: Some(b"tag"),
                message_format: Some(0),
                more: pieces.peek().is_some(),
                ..Transfer::default()
            };
            frame::put_with(&mut bytes, FrameKind::Amqp, CHANNEL, |out| {
                transfer.encode(out);
                out.extend_from_slice(piece);
            });
            self.frames_sent += 1;
        }
        self.deliveries_sent += 1;
        self.stream.write_all(&bytes).unwrap();
        self.wait_for(|it| matches!(it, Performative::Disposition(it) if it.state == Some(DeliveryState::Accepted)));
    }

    /// Publishes a message, and takes it from `q` with a credit of five. It stays unsettled.
    fn publish_and_consume(&mut self) {
        self.publish(&encoded(section::DATA, Value::Binary(b"order")));
        let attach = Attach {
            name: "orders in",
            handle: CONSUMING,
            role: Role::Receiver,
            snd_settle_mode: SenderSettleMode::Unsettled,
            source: Some(Source { address: Some("/queues/q"), ..Source::default() }),
            ..Attach::default()
        };
        self.send(CHANNEL, &attach);
        self.wait_for(|it| matches!(it, Performative::Attach(_)));
        let flow = Flow {
            incoming_window: WINDOW,
            next_outgoing_id: self.frames_sent,
            outgoing_window: WINDOW,
            handle: Some(CONSUMING),
            link_credit: Some(5),
            ..Flow::default()
        };
        self.send(CHANNEL, &flow);
        self.wait_for(|it| matches!(it, Performative::Transfer(_)));
    }

    /// The path of this connection below `/api/`.
    fn path(&self) -> String {
        let name = format!("{} -> {}", self.stream.tcp.local_addr().unwrap(), self.stream.tcp.peer_addr().unwrap());
        format!("connections/{}", utf8_percent_encode(&name, NON_ALPHANUMERIC))
    }
}

fn shop_at(broker: &Broker) -> Shop {
    broker.api().put("queues/%2F/q", json!({ "durable": true }));
    Shop::open(Stream::to(broker.address()))
}

fn encoded(descriptor: u8, value: Value<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    put_descriptor(&mut out, descriptor);
    value.encode(&mut out);
    out
}

fn list(items: &[Value<'_>]) -> ValueBuf {
    ValueBuf::with(|out| put_list(out, |list| items.iter().for_each(|item| list.push(item))))
}

fn browse(api: &Api, query: &str) -> Json {
    api.get(&format!("queues/%2F/q/messages?{query}"))["messages"].take()
}

#[track_caller]
fn assert_has(found: &Json, expected: Json) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(found.get(name), Some(value), "{name} in {found}");
    }
}

#[test]
fn a_connection_is_listed_with_its_sessions_and_links() {
    on_each_broker(|broker| {
        let api = broker.api();
        let mut shop = shop_at(broker);
        shop.publish_and_consume();
        let connection = json!({
            "protocol": "AMQP 1-0", "container_id": "shop-1", "channels": 1, "user": "guest", "vhost": "/",
            "auth_mechanism": "PLAIN", "client_properties": { "product": "till" },
        });
        assert_has(&api.get(&shop.path()), connection);

        let sessions = api.get(&format!("{}/sessions", shop.path()));
        let [session] = &sessions.as_array().unwrap()[..] else { panic!("{sessions}") };
        let figures = json!({
            "channel_number": CHANNEL, "next_incoming_id": 1, "remote_incoming_window": WINDOW - 1,
            "outgoing_unsettled_deliveries": 1,
        });
        assert_has(session, figures);
        let incoming = json!({
            "handle": PUBLISHING, "link_name": "orders out", "target_address": "/queues/q", "snd_settle_mode": "mixed",
            "delivery_count": 1, "unconfirmed_messages": 0, "max_message_size": 16 << 20,
        });
        assert_has(&session["incoming_links"][0], incoming);
        let outgoing = json!({
            "handle": CONSUMING, "link_name": "orders in", "source_address": "/queues/q", "queue_name": "q",
            "send_settled": false, "credit": 4, "max_message_size": "unlimited", "filter": [],
            "unsettled_deliveries": 1,
        });
        assert_has(&session["outgoing_links"][0], outgoing);
    });
}

#[test]
fn sessions_are_no_channels_but_their_consumers_are_listed() {
    on_each_broker(|broker| {
        let api = broker.api();
        let mut shop = shop_at(broker);
        shop.publish_and_consume();
        assert_eq!(api.get("channels"), json!([]));
        assert_eq!(api.get(&format!("{}/channels", shop.path())), json!([]));
        assert_has(&api.get("overview")["object_totals"], json!({ "connections": 1, "channels": 0, "consumers": 1 }));
        for consumers in [api.get("consumers"), api.get("queues/%2F/q")["consumer_details"].take()] {
            assert_has(&consumers[0], json!({ "queue": { "name": "q", "vhost": "/" }, "ack_required": true }));
            assert_has(&consumers[0]["channel_details"], json!({ "number": CHANNEL, "user": "guest" }));
        }
    });
}

#[test]
fn only_its_owner_and_monitoring_users_see_the_sessions_of_a_connection() {
    let broker = Broker::start(1, &[]);
    let shop = shop_at(&broker);
    let path = format!("/api/{}/sessions", shop.path());
    assert_eq!(broker.api().add_user("ann", "management").send("GET", &path, "").status, 401);
    assert_eq!(broker.api().add_user("bob", "monitoring").send("GET", &path, "").status, 200);
}

#[test]
fn an_operator_closes_a_connection_with_a_reason() {
    let broker = Broker::start(2, &[]);
    let mut shop = shop_at(&broker);
    broker.api().with_header("X-Reason", "stocktaking").delete(&shop.path());
    shop.wait_for(|it| {
        let Performative::Close(close) = it else { return false };
        close.error.and_then(|error| error.description).is_some_and(|text| text.contains("stocktaking"))
    });
    drop(shop);
    eventually("the connection is gone", || broker.api().get("connections") == json!([]));
}

#[test]
fn any_node_of_a_cluster_lists_the_sessions() {
    let [first, second, _third] = &nodes::running::<3>();
    first.connect().create("q", TableBuf::default());
    let mut shop = Shop::open(first.dial("amqp"));
    shop.publish_and_consume();
    let elsewhere = Api::new(second.addresses("http")[0]).logged_in("guest", "guest");
    let sessions = elsewhere.get(&format!("{}/sessions", shop.path()));
    assert_has(&sessions[0], json!({ "channel_number": CHANNEL, "outgoing_unsettled_deliveries": 1 }));
    assert_eq!(elsewhere.get("consumers")[0]["channel_details"]["number"], CHANNEL);
}

#[test]
fn the_metrics_count_each_protocol_apart() {
    on_each_broker(|broker| {
        let mut shop = shop_at(broker);
        shop.publish_and_consume();
        let mut client = broker.connect();
        client.store("other", &["a", "b"]);
        client.create("empty", TableBuf::default());
        client.call(consume("empty"));
        let scrape = broker.api().send("GET", "/metrics", "").text;
        let expected = [
            r#"global_messages_received_total{protocol="amqp10"} 1"#,
            r#"global_messages_received_total{protocol="amqp091"} 2"#,
            r#"global_messages_confirmed_total{protocol="amqp10"} 1"#,
            r#"global_messages_delivered_total{protocol="amqp10",queue_type="rabbit_classic_queue"} 1"#,
            r#"global_messages_delivered_total{protocol="amqp091",queue_type="rabbit_classic_queue"} 0"#,
            r#"message_size_bytes_count{protocol="amqp10"} 1"#,
            r#"global_publishers{protocol="amqp10"} 1"#,
            r#"global_consumers{protocol="amqp10"} 1"#,
            r#"global_consumers{protocol="amqp091"} 1"#,
            "consumers 2",
            "connections 2",
            "channels 1",
            "channel_messages_published_total 2",
        ];
        for series in expected {
            assert!(scrape.contains(&format!("\nrabbitmq_{series}\n")), "no {series} in:\n{scrape}");
        }
    });
}

#[test]
fn ctl_names_the_protocol_and_the_container() {
    let server = ConfiguredServer::running("");
    let mut client = server.connect();
    client.create("q", TableBuf::default());
    let mut shop = Shop::open(server.dial("amqp"));
    shop.publish_and_consume();
    let listed = server.ctl("list_connections -s protocol container_id channels").unwrap();
    let mut rows = Vec::from_iter(listed.lines());
    rows.sort_unstable();
    assert_eq!(rows, ["{0,9,1}\t\t1", "{1,0}\tshop-1\t1"]);
    assert_eq!(server.ctl("list_channels -s number").unwrap().lines().count(), 1);
    assert_eq!(server.ctl("list_consumers -s queue_name").unwrap(), "q\n");
    assert!(server.ctl("listeners").unwrap().contains("AMQP 0-9-1 and AMQP 1.0"));
    for name in ["amqp10", "amqp1.0", "amqp1-0"] {
        assert_eq!(server.ctl(&format!("check_protocol_listener {name}")).err(), None);
    }
}

#[test]
fn a_message_is_shown_with_all_its_sections() {
    let broker = Broker::start(1, &[]);
    let mut shop = shop_at(&broker);
    let map = |descriptor, name, value| encoded(descriptor, ValueBuf::fields([(name, value)]).as_value());
    let properties = MessageProperties {
        message_id: Value::Ulong(u64::MAX),
        correlation_id: Value::Uuid([0xab; 16]),
        subject: Some("order"),
        ..MessageProperties::default()
    };
    let numbered = ValueBuf::map([(Value::Int(1), Value::Symbol("one"))]);
    let described = ValueBuf::with(|out| out.extend(encoded(9, Value::Bool(true))));
    let numbers = [Value::Long((1 << 53) - 1), Value::Long(-(1 << 53) - 1), Value::Float(0.1), Value::Double(f64::NAN)];
    let others = [Value::Null, Value::Char('é'.into()), Value::Binary(&[0xff]), Value::Decimal32([0x22, 0x50, 0, 1])];
    let body = list(&[list(&numbers).as_value(), list(&others).as_value(), numbered.as_value(), described.as_value()]);
    let sections = [
        map(section::MESSAGE_ANNOTATIONS, "x-opt-origin", Value::String("shop")),
        ValueBuf::of(&properties).into_bytes(),
        map(section::APPLICATION_PROPERTIES, "attempt", Value::Ubyte(2)),
        encoded(section::AMQP_VALUE, body.as_value()),
        map(section::FOOTER, "x-sum", Value::Uint(7)),
    ];
    shop.publish(&sections.concat());

    let expected = json!({
        "message_annotations": { "x-opt-origin": "shop" },
        "properties": {
            "message_id": "18446744073709551615",
            "correlation_id": "abababab-abab-abab-abab-abababababab",
            "subject": "order",
        },
        "application_properties": { "attempt": 2 },
        "footer": { "x-sum": 7 },
        "body_type": "amqp-value",
        "body": [
            [9_007_199_254_740_991_u64, "-9007199254740993", 0.1, "NaN"],
            [null, "é", "Not UTF-8, base64 is: /w==", "decimal32 0x22500001"],
            [{ "key": 1, "value": "one" }],
            { "descriptor": 9, "value": true },
        ],
        "truncated": false,
    });
    let browsed = browse(&broker.api(), "");
    let request = json!({ "count": 1, "ackmode": "ack_requeue_false", "encoding": "auto" });
    for messages in [browsed, broker.api().call("POST", "queues/%2F/q/get", request)] {
        assert_eq!(messages[0]["amqp10"], expected);
        assert_has(&messages[0], json!({ "payload_encoding": "base64", "payload_bytes": sections[3].len() }));
        assert_has(&messages[0]["properties"], json!({ "type": "amqp-1.0", "message_id": "18446744073709551615" }));
    }
}

#[test]
fn data_is_shown_as_the_payload_and_a_sequence_as_its_lists() {
    let broker = Broker::start(1, &[]);
    let mut shop = shop_at(&broker);
    shop.publish(&[b"one ", b"body"].map(|part| encoded(section::DATA, Value::Binary(part))).concat());
    shop.publish(&[1, 2].map(|item| encoded(section::AMQP_SEQUENCE, list(&[Value::Int(item)]).as_value())).concat());
    broker.connect().put("q", Default::default(), &["from 0-9-1"]);
    let messages = browse(&broker.api(), "");
    assert_has(&messages[0], json!({ "payload": "one body", "payload_bytes": 8 }));
    assert_has(&messages[0]["amqp10"], json!({ "body_type": "data", "footer": {}, "truncated": false }));
    assert_eq!(messages[0]["amqp10"].get("body"), None);
    assert_has(&messages[1]["amqp10"], json!({ "body_type": "amqp-sequence", "body": [[1], [2]] }));
    assert_eq!((&messages[2]["payload"], messages[2].get("amqp10")), (&json!("from 0-9-1"), None));
}

#[test]
fn a_decoded_body_is_truncated_and_bounded() {
    let broker = Broker::start(1, &[]);
    let mut shop = shop_at(&broker);
    let many = list(&vec![Value::Ubyte(1); 20_000]);
    let fields = ValueBuf::fields([("a", Value::Int(1)), ("long name", Value::Int(2))]);
    let huge = "x".repeat(2 << 20);
    for body in [Value::String("Grüße"), many.as_value(), fields.as_value(), Value::String(&huge)] {
        shop.publish(&encoded(section::AMQP_VALUE, body));
    }
    // This list announces two elements, and has one.
    shop.publish(&[0x00, 0x53, section::AMQP_VALUE, 0xc0, 2, 2, 0x41]);

    let cut = browse(&broker.api(), "truncate=5");
    for (index, body) in [json!("Grü"), json!([1, 1, 1, 1]), json!({ "a": 1 })].into_iter().enumerate() {
        assert_has(&cut[index]["amqp10"], json!({ "body": body, "truncated": true }));
    }
    let whole = browse(&broker.api(), "");
    assert_has(&whole[0]["amqp10"], json!({ "body": "Grüße", "truncated": false }));
    assert_has(&whole[1]["amqp10"], json!({ "body": vec![1; 9_999], "truncated": true }));
    for undecoded in [&whole[3]["amqp10"], &whole[4]["amqp10"]] {
        assert_eq!((undecoded.get("body"), &undecoded["truncated"]), (None, &json!(true)));
    }
}
