//! Sets up a connection over a blocking stream, such as a TCP socket or a TLS session.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use super::session::{WINDOW, unexpected};
use super::{CHANNEL, ClientError, Decoder, Session};
use crate::amqp10::frame::{self, MIN_MAX_BYTES};
use crate::amqp10::{
    Attach, Begin, Open, PROTOCOL_HEADER, Performative, Role, SASL_HEADER, SaslFrame, SaslInit, SaslOutcome, Symbol,
};

/// What a client says to open a connection.
#[derive(Clone, Copy)]
pub struct Login<'a> {
    pub mechanism: &'a str,
    /// The SASL response. For `PLAIN`, the user and the password each follow a zero byte.
    pub response: &'a [u8],
    pub open: Open<'a>,
    /// How long to wait for each answer while heartbeats come. A silent broker needs a timeout on the stream.
    pub reply_timeout: Duration,
}

/// A connection with one session, which waits for each answer. It grants no credit, so no message arrives.
pub struct BlockingClient<S> {
    stream: S,
    output: Vec<u8>,
    decoder: Decoder,
    session: Session,
    reply_timeout: Duration,
    idle_time_out_ms: u32,
}

impl<S: Read + Write> BlockingClient<S> {
    /// Logs in, opens the connection and begins the session.
    pub fn open(stream: S, login: &Login<'_>) -> Result<Self, ClientError> {
        let max_frame_size = login.open.max_frame_size.unwrap_or(u32::MAX);
        let mut client = Self {
            stream,
            output: Vec::new(),
            decoder: Decoder::new(max_frame_size),
            session: Session::default(),
            reply_timeout: login.reply_timeout,
            idle_time_out_ms: 0,
        };
        client.log_in(login)?;
        client.exchange_header(PROTOCOL_HEADER)?;

        frame::put(&mut client.output, 0, &login.open);
        let body = client.await_frame("open")?;
        let open = match Performative::decode(&body)?.0 {
            Performative::Open(open) => open,
            other => return Err(unexpected(&other)),
        };
        client.idle_time_out_ms = open.idle_time_out.unwrap_or(0);
        let max_frame_size = open.max_frame_size.unwrap_or(u32::MAX).min(max_frame_size).max(MIN_MAX_BYTES);

        let begin = Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Begin::default() };
        frame::put(&mut client.output, CHANNEL, &begin);
        match Performative::decode(&client.await_frame("begin")?)?.0 {
            Performative::Begin(begin) => client.session = Session::new(&begin, max_frame_size),
            other => return Err(unexpected(&other)),
        }
        Ok(client)
    }

    fn log_in(&mut self, login: &Login<'_>) -> Result<(), ClientError> {
        self.exchange_header(SASL_HEADER)?;
        let SaslFrame::Mechanisms(_) = SaslFrame::decode(&self.await_frame("the protocol header")?)?.0 else {
            return Err(ClientError::Unexpected("SASL frame"));
        };
        let init =
            SaslInit { mechanism: Symbol(login.mechanism), initial_response: Some(login.response), hostname: None };
        frame::put_sasl(&mut self.output, &init);
        match SaslFrame::decode(&self.await_frame("sasl-init")?)?.0 {
            SaslFrame::Outcome(outcome) if outcome.code == SaslOutcome::OK.code => Ok(()),
            SaslFrame::Outcome(outcome) => Err(ClientError::LoginRefused(outcome.code)),
            _ => Err(ClientError::Unexpected("SASL frame")),
        }
    }

    /// Attaches a link with the next handle. Returns the address of the source, which the broker chooses for a dynamic
    /// one. A session has one sending link at most.
    pub fn attach(&mut self, attach: Attach<'_>) -> Result<Option<String>, ClientError> {
        let initial_delivery_count = (attach.role == Role::Sender).then_some(0);
        let attach = Attach { handle: self.session.next_handle(), initial_delivery_count, ..attach };
        frame::put(&mut self.output, CHANNEL, &attach);
        loop {
            match Performative::decode(&self.await_frame("attach")?)?.0 {
                Performative::Flow(flow) => self.session.on_flow(&flow),
                Performative::Attach(answer) if answer.name == attach.name && answer.role != attach.role => {
                    // Without its terminus the link is refused, and a detach with the reason follows.
                    let has_terminus =
                        if answer.role == Role::Sender { answer.source.is_some() } else { answer.target.is_some() };
                    if has_terminus {
                        self.session.add_link(&answer);
                        return Ok(answer.source.and_then(|source| source.address).map(String::from));
                    }
                }
                other => return Err(unexpected(&other)),
            }
        }
    }

    /// The broker's idle time-out, or 0 if it has none.
    pub fn idle_time_out_ms(&self) -> u32 {
        self.idle_time_out_ms
    }

    /// The stream, the input that has been read from it after the last answer, and the session.
    pub fn into_parts(self) -> (S, Decoder, Session) {
        (self.stream, self.decoder, self.session)
    }

    fn exchange_header(&mut self, header: &[u8; 8]) -> Result<(), ClientError> {
        self.output.extend_from_slice(header);
        loop {
            match self.decoder.next_header() {
                Some(answer) if answer == *header => return Ok(()),
                Some(_) => return Err(ClientError::ProtocolHeader),
                None => self.write_and_read("the protocol header")?,
            }
        }
    }

    /// Returns the body of the next frame that is no heartbeat.
    fn await_frame(&mut self, request: &'static str) -> Result<Vec<u8>, ClientError> {
        let began = Instant::now();
        loop {
            match self.decoder.next_body()? {
                Some([]) if began.elapsed() > self.reply_timeout => return Err(ClientError::NoReply(request)),
                Some([]) => {}
                Some(body) => {
                    let body = body.to_vec();
                    return self.flush().map(|()| body);
                }
                None => self.write_and_read(request)?,
            }
        }
    }

    fn flush(&mut self) -> Result<(), ClientError> {
        self.stream.write_all(&std::mem::take(&mut self.output))?;
        Ok(self.stream.flush()?)
    }

    fn write_and_read(&mut self, request: &'static str) -> Result<(), ClientError> {
        self.flush()?;
        match self.decoder.input.read_from(&mut self.stream) {
            Ok(0) => Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            Ok(_) => Ok(()),
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => Ok(()),
                ErrorKind::WouldBlock | ErrorKind::TimedOut => Err(ClientError::NoReply(request)),
                _ => Err(error.into()),
            },
        }
    }
}
