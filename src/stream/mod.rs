//! A stream: a log of messages that consumers read without removing any. Start at [`Stream`].
//!
//! Each message has an offset, which counts from 0 and never changes. Messages are stored in chunks, in the form in which
//! the stream protocol delivers them. A consumer sees a chunk only once it is committed: synced, and on a majority of the
//! replicas.

mod bloom_filter;
mod chunk;
mod chunk_cache;
mod consumer_groups;
mod contents;
mod filter;
mod reader;
mod readers;
mod record_cursor;
mod restorer;
mod seek;
mod state_machine;
mod stream_log;
mod stream_write;
mod stream_writer;
mod tracking;

pub use chunk::Chunk;
pub use chunk_cache::ChunkCache;
pub use contents::{StreamContents, StreamItem};
pub use filter::MessageFilter;
pub use record_cursor::RecordCursor;
pub use restorer::StreamRestorer;
pub use state_machine::{ReaderOffset, Stream, StreamContext, StreamDetails};
pub use stream_write::StreamWrite;
