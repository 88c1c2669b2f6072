//! An AMQP 1.0 connection with a few sessions. It uses the queues that the AMQP 0-9-1 clients declare.

use std::collections::BTreeMap;

use fastrand::Rng;
use wire::amqp10::{Close, Performative, condition, frame};

use super::actor::{Actor, Holdings};
use super::amqp10_session::Amqp10Session;
use super::client::{Action, ActionMix};
use super::coverage::Situation;
use super::model::Model;
use super::simulated_server::Socket;
use crate::amqp10::{FrameReader, WIDE_WINDOW, log_in};
use crate::client::FRAME_MAX;
use crate::features::plan::pick;

const SESSIONS: u16 = 2;

pub struct Amqp10Client {
    socket: usize,
    frames: FrameReader,
    sessions: BTreeMap<u16, Amqp10Session>,
    read_one_in: u8,
    is_logged_in: bool,
    is_leaving: bool,
}

impl Amqp10Client {
    pub fn log_in(key: usize, socket: &mut Socket, random: &mut Rng) -> Self {
        Self {
            socket: key,
            frames: log_in(&mut socket.to_broker, pick(random, [frame::MIN_MAX_BYTES * 2, FRAME_MAX])),
            sessions: BTreeMap::new(),
            read_one_in: pick(random, [1, 1, 3, 100]),
            is_logged_in: false,
            is_leaving: false,
        }
    }

    fn flush(&mut self, socket: &mut Socket) {
        for session in self.sessions.values_mut() {
            let output = session.take_output();
            if !self.is_leaving {
                socket.to_broker.extend(output);
            }
        }
        self.sessions.retain(|_, session| !session.has_ended);
    }

    fn close(&mut self, socket: &mut Socket) {
        if !std::mem::replace(&mut self.is_leaving, true) {
            frame::put(&mut socket.to_broker, 0, &Close::default());
        }
    }

    fn on_frame(&mut self, channel: u16, body: &[u8], socket: &mut Socket, model: &mut Model) {
        match Performative::decode(body).unwrap() {
            (Performative::Open(_), _) => self.is_logged_in = true,
            (Performative::Close(Close { error }), _) => {
                match error {
                    None => assert!(self.is_leaving, "the broker closes a connection for no reason"),
                    Some(error) => assert_eq!(error.condition.0, condition::CONNECTION_FORCED, "{error:?}"),
                }
                model.coverage.note(if error.is_some() { Situation::Amqp10Eviction } else { Situation::Amqp10Close });
                self.close(socket);
                socket.client_is_gone = true;
            }
            (performative, payload) => {
                let session = self.sessions.get_mut(&channel);
                let session = session.unwrap_or_else(|| panic!("{performative:?} on channel {channel}"));
                session.receive(performative, payload, model);
                self.flush(socket);
            }
        }
    }
}

impl Actor for Amqp10Client {
    fn socket(&self) -> usize {
        self.socket
    }

    fn read_one_in(&self) -> u8 {
        self.read_one_in
    }

    fn is_logged_in(&self) -> bool {
        self.is_logged_in
    }

    fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    fn act(&mut self, mix: &ActionMix, socket: &mut Socket, random: &mut Rng, model: &mut Model) {
        if self.is_leaving {
            return;
        }
        let channel = random.u16(..SESSIONS);
        let begin = || Amqp10Session::begin(channel, pick(random, [1, 2, 10, WIDE_WINDOW, WIDE_WINDOW]));
        let session = self.sessions.entry(channel).or_insert_with(begin);
        match mix.choose(random) {
            Action::Leave => {
                self.flush(socket);
                self.leave(socket, random, model);
            }
            action => session.act(action, mix, random, model),
        }
        self.flush(socket);
    }

    fn leave(&mut self, socket: &mut Socket, random: &mut Rng, model: &mut Model) {
        if random.bool() {
            return self.close(socket);
        }
        socket.disconnect(random);
        self.is_leaving = true;
        for session in self.sessions.values() {
            session.on_client_lost(model);
        }
        model.coverage.note(Situation::Amqp10LostClient);
    }

    fn read(&mut self, most_bytes: usize, socket: &mut Socket, model: &mut Model) -> bool {
        let bytes = socket.read(most_bytes);
        self.frames.feed(&bytes);
        while let Some((channel, body)) = self.frames.next_frame() {
            self.on_frame(channel, &body, socket, model);
        }
        !bytes.is_empty()
    }

    fn end(&mut self, socket: &mut Socket, model: &mut Model) {
        self.read(usize::MAX, socket, model);
        assert!(socket.client_is_gone, "the broker has dropped a client for no reason");
        for session in self.sessions.values_mut() {
            session.end(model);
        }
    }

    fn check_idle(&mut self, holdings: &mut Holdings, model: &mut Model) {
        for session in self.sessions.values_mut() {
            session.check_idle(holdings, model);
        }
    }
}
