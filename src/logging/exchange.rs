//! Publishes the log to `amq.rabbitmq.log`, with the level as the routing key.
//!
//! Lines go to a shard in batches, one at a time and with a pause between them. That bounds what they cost it, even if
//! publishing a line should cause another.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, SystemTime};

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;
use wire::amqp091::Properties;
use wire::value::{TableBuf, Value};

use super::LogFormat;
use crate::catalog::LOG_EXCHANGE;
use crate::id::ShardId;
use crate::limits;
use crate::message::Message;
use crate::shard::ShardHandles;

const BATCH_LINES: usize = 256;
const PAUSE: Duration = Duration::from_millis(20);

/// A formatted line of the log that waits to be published.
struct LogLine {
    level: Level,
    at: SystemTime,
    text: Vec<u8>,
}

/// The writer that `tracing` writes to. It queues each line, or drops it if the queue is full.
#[derive(Clone)]
pub struct LogExchangeWriter {
    lines: SyncSender<LogLine>,
    level: Level,
}

/// Takes the queued lines on a thread of its own, and publishes them.
pub struct LogPublisher {
    lines: Receiver<LogLine>,
    format: LogFormat,
}

pub fn pipe(format: LogFormat) -> (LogExchangeWriter, LogPublisher) {
    let (sender, receiver) = mpsc::sync_channel(limits::LOG_LINES);
    (LogExchangeWriter { lines: sender, level: Level::INFO }, LogPublisher { lines: receiver, format })
}

impl MakeWriter<'_> for LogExchangeWriter {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        self.clone()
    }

    fn make_writer_for(&self, metadata: &Metadata<'_>) -> Self {
        Self { level: *metadata.level(), ..self.clone() }
    }
}

impl Write for LogExchangeWriter {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let _ = self.lines.try_send(LogLine { level: self.level, at: SystemTime::now(), text: text.into() });
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl LogPublisher {
    pub fn start(self, shards: ShardHandles, node: &str) -> io::Result<()> {
        let headers = TableBuf::default().with("node", Value::text(node));
        let publish = move || {
            for first in &self.lines {
                let lines = [first].into_iter().chain(self.lines.try_iter()).take(BATCH_LINES);
                let messages = Vec::from_iter(lines.filter_map(|line| self.message(&line, &headers)));
                let (done, is_done) = mpsc::channel::<()>();
                shards.operate(ShardId::WRITER, move |mut operator| {
                    for message in messages {
                        operator.publish_log(message);
                    }
                    drop(done);
                });
                let _ = is_done.recv();
                thread::sleep(PAUSE);
            }
        };
        thread::Builder::new().name("log-exchange".into()).spawn(publish).map(drop)
    }

    fn message(&self, line: &LogLine, headers: &TableBuf) -> Option<Message> {
        let key = match line.level {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "info",
            _ => "debug",
        };
        let properties = Properties {
            content_type: Some(if self.format == LogFormat::Json { b"application/json" } else { b"text/plain" }),
            timestamp: line.at.duration_since(SystemTime::UNIX_EPOCH).ok().map(|since| since.as_secs()),
            headers: Some(headers.as_table()),
            ..Properties::default()
        };
        Message::new(LOG_EXCHANGE.as_bytes(), key.as_bytes(), &properties.to_bytes(), &line.text).ok()
    }
}
