//! Where the log goes, from which level on, and in which format.

use std::io::{self, Write};
use std::path::PathBuf;

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, reload};

use super::exchange::{self, LogPublisher};
use super::file::LogFile;
use super::line::OneLine;
use crate::limits;
use crate::network::Sourced;
use crate::shard::ShardHandles;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// The settings of one destination of the log: the console, the file or the exchange.
#[derive(Clone, Copy, Debug)]
pub struct LogOutput {
    pub is_on: bool,
    pub level: LevelFilter,
    pub format: LogFormat,
}

/// Libraries log only from warnings up, because their detailed messages may include what clients send.
fn filter(level: LevelFilter) -> Targets {
    Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("springhare", level)
}

#[derive(Debug)]
pub struct LogSettings {
    pub console: LogOutput,
    pub file: LogOutput,
    pub exchange: LogOutput,
    pub directory: PathBuf,
    pub file_name: Sourced<PathBuf>,
}

impl Default for LogSettings {
    fn default() -> Self {
        let on = LogOutput { is_on: true, level: LevelFilter::INFO, format: LogFormat::Text };
        Self {
            console: on,
            file: LogOutput { is_on: false, ..on },
            // Any user of the vhost `/` could read it, and the log names the users and queues of every vhost.
            exchange: LogOutput { is_on: false, ..on },
            directory: PathBuf::new(),
            file_name: Sourced::default(),
        }
    }
}

impl LogSettings {
    pub fn set_level(&mut self, level: LevelFilter) {
        [self.console.level, self.file.level, self.exchange.level] = [level; 3];
    }

    /// Where the log is written, in the words of RabbitMQ's API.
    pub fn locations(&self) -> Vec<String> {
        let file = self.file.is_on.then(|| self.file_path().display().to_string());
        file.into_iter().chain(self.console.is_on.then(|| "<stderr>".into())).collect()
    }

    fn file_path(&self) -> PathBuf {
        self.directory.join(&self.file_name.value)
    }
}

/// The log of the process. Lines that are still queued are written when it is dropped.
#[derive(Default)]
pub struct Logger {
    file: Option<LogFile>,
    publisher: Option<LogPublisher>,
    writers: Vec<WorkerGuard>,
    filters: Vec<reload::Handle<Targets, Registry>>,
}

impl Logger {
    /// Installs the log for the whole process.
    pub fn start(settings: &LogSettings) -> Result<Self, String> {
        let mut log = Self::default();
        let mut layers = Vec::new();
        if settings.console.is_on {
            let writer = log.behind_queue(io::stderr());
            layers.push(log.layer(settings.console, writer));
        }
        if settings.file.is_on {
            let source = &settings.file_name.source;
            let file = LogFile::open(settings.file_path()).map_err(|error| format!("{source}: {error}"))?;
            let writer = log.behind_queue(file.clone());
            layers.push(log.layer(settings.file, writer));
            log.file = Some(file);
        }
        if settings.exchange.is_on {
            let (writer, publisher) = exchange::pipe(settings.exchange.format);
            layers.push(log.layer(settings.exchange, writer));
            log.publisher = Some(publisher);
        }
        tracing_subscriber::registry().with(layers).init();
        Ok(log)
    }

    fn layer(
        &mut self,
        output: LogOutput,
        writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
    ) -> Box<dyn Layer<Registry> + Send + Sync> {
        let layer = tracing_subscriber::fmt::layer().with_writer(OneLine(writer)).with_ansi(false).with_target(false);
        let (filter, handle) = reload::Layer::new(filter(output.level));
        self.filters.push(handle);
        match output.format {
            LogFormat::Text => layer.with_filter(filter).boxed(),
            LogFormat::Json => layer.json().flatten_event(true).with_filter(filter).boxed(),
        }
    }

    /// A function that changes the level of every output.
    pub fn level_setter(&self) -> impl Fn(LevelFilter) + Send + Sync + use<> {
        let handles = self.filters.clone();
        move |level| {
            for handle in &handles {
                handle.reload(filter(level)).expect("the log is installed for the life of the process");
            }
        }
    }

    fn behind_queue(&mut self, writer: impl Write + Send + 'static) -> NonBlocking {
        let (queue, guard) = NonBlockingBuilder::default().buffered_lines_limit(limits::LOG_LINES).finish(writer);
        self.writers.push(guard);
        queue
    }

    /// Starts publishing to `amq.rabbitmq.log`. Lines are queued until this is called.
    pub fn publish_through(&mut self, shards: ShardHandles, node: &str) -> io::Result<()> {
        self.publisher.take().map_or(Ok(()), |publisher| publisher.start(shards, node))
    }

    pub fn reopen_file(&self) {
        if let Some(Err(error)) = self.file.as_ref().map(LogFile::reopen) {
            tracing::error!("keeping the old log file: {error}");
        }
    }
}
