//! RabbitMQ's stream protocol.
//!
//! | To | Use |
//! |---|---|
//! | Split input into frames | [`Frame::parse`] |
//! | Read or write what a client sends | [`ClientCommand`], [`Request`], [`PublishWriter`] |
//! | Read or write what a server sends | [`ServerCommand`], [`Response`], [`put_deliver_head`] |
//! | Read or write a chunk | [`ChunkHeader`], [`Entry`] |

mod chunk;
mod command;
mod compression;
mod field;
mod frame;
mod request;
mod response_code;
#[cfg(test)]
mod tests;

pub use chunk::{ChunkHeader, Entry, PublishedEntries, PublishedEntry, SubBatch};
pub use command::{ClientCommand, ServerCommand};
pub use field::{
    BrokerAddress, CommandVersions, Field, List, OffsetSpecification, PublishingError, StreamMetadata, StringMap,
};
pub use frame::{Frame, PublishWriter, RESPONSE, put_deliver_head};
pub use request::{Request, RequestKind, Response};
pub use response_code::ResponseCode;
