//! A small broker that can be told to misbehave. It has a thread per connection and no flow control, routes to every
//! queue that is bound with the key, and hands a queue's messages to its consumers in turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use wire::amqp091::method::CONNECTION_CLASS;
use wire::amqp091::{ContentHeader, Frame, FrameKind, Method, frame};
use wire::value::{TableBuf, Value};

const FRAME_MAX: u32 = 4096;
/// A fault affects the message with this number, on a channel or in the first queue.
const FAULTY_MESSAGE: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    Lose,
    Double,
    /// Like `Double`, but the second copy is flagged as redelivered.
    Redeliver,
    Reorder,
    Truncate,
    Nack,
    StopConfirming,
    Block,
    Shutdown,
}

pub struct Mock {
    pub uri: String,
    state: Arc<Mutex<MockState>>,
}

#[derive(Default)]
pub struct MockState {
    queues: BTreeMap<String, Queue>,
    /// A routing key and a queue.
    bindings: BTreeSet<(Vec<u8>, String)>,
    pub published: u64,
    /// The properties of the latest message, and the sizes of all.
    pub properties: Vec<u8>,
    pub sizes: BTreeSet<usize>,
    pub acks: u64,
    pub quorum_queues: u64,
    pub heartbeats: u64,
}

#[derive(Default)]
struct Queue {
    ready: VecDeque<Vec<u8>>,
    consumers: VecDeque<Consumer>,
    enqueued: u64,
    held_back: Option<Vec<u8>>,
    /// The number of the delivery that is flagged as redelivered.
    flagged: Option<u64>,
}

struct Consumer {
    connection: usize,
    tag: String,
    socket: Arc<TcpStream>,
    deliveries: u64,
}

impl Mock {
    pub fn start(fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { uri: format!("amqp://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = Arc::clone(&mock.state);
        thread::spawn(move || {
            for (id, socket) in listener.incoming().enumerate() {
                let socket = Arc::new(socket.unwrap());
                let state = Arc::clone(&state);
                thread::spawn(move || {
                    let mut connection = Connection { id, socket, fault, confirms: false, published: 0 };
                    // The mock ignores a client that disconnects. The test decides whether that is a failure.
                    _ = connection.serve(&state);
                    state.lock().unwrap().forget(id);
                });
            }
        });
        mock
    }

    pub fn state(&self) -> std::sync::MutexGuard<'_, MockState> {
        self.state.lock().unwrap()
    }
}

impl MockState {
    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    fn route(&mut self, exchange: &[u8], key: &[u8], body: &[u8], fault: Fault) {
        self.published += 1;
        self.sizes.insert(body.len());
        if exchange.is_empty() {
            return self.queues.get_mut(str::from_utf8(key).unwrap()).unwrap().push(body.to_vec(), fault);
        }
        for (index, (_, name)) in self.bindings.iter().filter(|(bound, _)| bound == key).enumerate() {
            self.queues.get_mut(name).unwrap().push(body.to_vec(), if index == 0 { fault } else { Fault::None });
        }
    }

    fn forget(&mut self, connection: usize) {
        for queue in self.queues.values_mut() {
            queue.consumers.retain(|consumer| consumer.connection != connection);
        }
    }
}

impl Queue {
    fn push(&mut self, body: Vec<u8>, fault: Fault) {
        self.enqueued += 1;
        match if self.enqueued == FAULTY_MESSAGE { fault } else { Fault::None } {
            Fault::Lose => {}
            Fault::Double => self.ready.extend([body.clone(), body]),
            Fault::Redeliver => {
                self.ready.extend([body.clone(), body]);
                self.flagged = Some(FAULTY_MESSAGE + 1);
            }
            Fault::Reorder => self.held_back = Some(body),
            Fault::Truncate => self.ready.push_back(body[..body.len() - 1].to_vec()),
            _ => self.ready.extend([body].into_iter().chain(self.held_back.take())),
        }
        self.deliver();
    }

    fn deliver(&mut self) {
        while let Some(consumer) = self.consumers.front_mut()
            && let Some(body) = self.ready.pop_front()
        {
            consumer.deliveries += 1;
            let mut bytes = encode(&Method::BasicDeliver {
                consumer_tag: consumer.tag.as_bytes(),
                delivery_tag: consumer.deliveries,
                redelivered: self.flagged == Some(consumer.deliveries),
                exchange: b"",
                routing_key: b"",
            });
            frame::put_header(&mut bytes, 1, body.len(), &[0, 0]);
            frame::put_body(&mut bytes, 1, &body, FRAME_MAX);
            _ = consumer.socket.as_ref().write_all(&bytes);
            self.consumers.rotate_left(1);
        }
    }
}

struct Connection {
    id: usize,
    socket: Arc<TcpStream>,
    fault: Fault,
    confirms: bool,
    published: u64,
}

impl Connection {
    fn serve(&mut self, state: &Mutex<MockState>) -> io::Result<()> {
        self.socket.set_nodelay(true)?;
        let mut input = BufReader::new(self.socket.try_clone()?);
        input.read_exact(&mut [0; 8])?;
        let properties =
            TableBuf::default().with("product", Value::text("RabbitMQ")).with("version", Value::text("<mock>"));
        self.send(&Method::ConnectionStart {
            major: 0,
            minor: 9,
            properties: properties.as_table(),
            mechanisms: b"PLAIN",
            locales: b"en_US",
        })?;
        loop {
            let (kind, payload) = read_frame(&mut input)?;
            if kind == FrameKind::Heartbeat {
                let mut state = state.lock().unwrap();
                let mut echo = Vec::new();
                state.heartbeats += 1;
                frame::put_heartbeat(&mut echo);
                self.socket.as_ref().write_all(&echo)?;
                continue;
            }
            match Method::decode(&payload).unwrap() {
                Method::BasicPublish { exchange, routing_key, .. } => {
                    let (properties, body) = read_content(&mut input)?;
                    state.lock().unwrap().route(exchange, routing_key, &body, self.fault);
                    state.lock().unwrap().properties = properties;
                    self.answer_publish()?;
                }
                method => self.answer(method, &mut state.lock().unwrap())?,
            }
        }
    }

    fn answer_publish(&mut self) -> io::Result<()> {
        self.published += 1;
        let delivery_tag = self.published;
        let reply_text = b"CONNECTION_FORCED - going down";
        match (self.fault, delivery_tag) {
            (Fault::Nack, FAULTY_MESSAGE) => {
                self.send(&Method::BasicNack { delivery_tag, multiple: false, requeue: false })
            }
            (Fault::StopConfirming, FAULTY_MESSAGE..) => Ok(()),
            (Fault::Block, FAULTY_MESSAGE) => self.send(&Method::ConnectionBlocked { reason: "low on memory" }),
            (Fault::Shutdown, FAULTY_MESSAGE) => {
                self.send(&Method::ConnectionClose { reply_code: 320, reply_text, class_id: 0, method_id: 0 })
            }
            _ if self.confirms => self.send(&Method::BasicAck { delivery_tag, multiple: false }),
            _ => Ok(()),
        }
    }

    fn answer(&mut self, method: Method<'_>, state: &mut MockState) -> io::Result<()> {
        match method {
            Method::ConnectionStartOk { response: b"\0guest\0guest", .. } => {
                self.send(&Method::ConnectionTune { channel_max: 1, frame_max: FRAME_MAX, heartbeat: 60 })
            }
            Method::ConnectionStartOk { .. } => {
                let reply_text = b"ACCESS_REFUSED";
                self.send(&Method::ConnectionClose { reply_code: 403, reply_text, class_id: 0, method_id: 0 })
            }
            Method::ConnectionTuneOk { .. } => Ok(()),
            Method::BasicQos { .. } => self.send(&Method::BasicQosOk {}),
            Method::ConnectionOpen { .. } => self.send(&Method::ConnectionOpenOk {}),
            Method::ConnectionClose { .. } => self.send(&Method::ConnectionCloseOk {}),
            Method::ChannelOpen {} => self.send(&Method::ChannelOpenOk {}),
            Method::ChannelClose { .. } => {
                state.forget(self.id);
                self.send(&Method::ChannelCloseOk {})
            }
            Method::ExchangeDeclare { .. } => self.send(&Method::ExchangeDeclareOk {}),
            Method::QueueDeclare { queue, arguments, .. } => {
                let name = if queue.is_empty() { format!("generated-{}", state.queues.len()) } else { queue.into() };
                state.queues.entry(name.clone()).or_default();
                state.quorum_queues += u64::from(arguments.get("x-queue-type") == Some(Value::text("quorum")));
                self.send(&Method::QueueDeclareOk { queue: &name, message_count: 0, consumer_count: 0 })
            }
            Method::QueueBind { queue, routing_key, .. } => {
                state.bindings.insert((routing_key.into(), queue.into()));
                self.send(&Method::QueueBindOk {})
            }
            Method::QueueDelete { queue, .. } => {
                state.queues.remove(queue);
                state.bindings.retain(|(_, bound)| bound != queue);
                self.send(&Method::QueueDeleteOk { message_count: 0 })
            }
            Method::ExchangeDelete { .. } => self.send(&Method::ExchangeDeleteOk {}),
            Method::ConfirmSelect { .. } => {
                self.confirms = true;
                self.send(&Method::ConfirmSelectOk {})
            }
            Method::BasicConsume { queue, consumer_tag, .. } => {
                self.send(&Method::BasicConsumeOk { consumer_tag })?;
                let queue = state.queues.get_mut(queue).unwrap();
                let socket = Arc::clone(&self.socket);
                queue.consumers.push_back(Consumer {
                    connection: self.id,
                    tag: consumer_tag.into(),
                    socket,
                    deliveries: 0,
                });
                queue.deliver();
                Ok(())
            }
            Method::BasicAck { .. } => {
                state.acks += 1;
                Ok(())
            }
            other => panic!("the mock does not know {other:?}"),
        }
    }

    fn send(&self, method: &Method<'_>) -> io::Result<()> {
        self.socket.as_ref().write_all(&encode(method))
    }
}

fn encode(method: &Method<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::put_method(&mut bytes, u16::from(method.id().0 != CONNECTION_CLASS), method);
    bytes
}

fn read_frame(input: &mut impl Read) -> io::Result<(FrameKind, Vec<u8>)> {
    let mut bytes = vec![0; frame::HEAD_BYTES];
    input.read_exact(&mut bytes)?;
    bytes.resize(Frame::announced_size(&bytes, FRAME_MAX).unwrap().unwrap(), 0);
    input.read_exact(&mut bytes[frame::HEAD_BYTES..])?;
    let frame = Frame::parse(&bytes, FRAME_MAX).unwrap().unwrap();
    Ok((frame.kind, frame.payload.to_vec()))
}

/// Returns the properties and the body.
fn read_content(input: &mut impl Read) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let (_, header) = read_frame(input)?;
    let ContentHeader { body_size: size, properties, .. } = ContentHeader::decode(&header).unwrap();
    let mut body = Vec::new();
    while (body.len() as u64) < size {
        body.extend(read_frame(input)?.1);
    }
    Ok((properties.to_vec(), body))
}
