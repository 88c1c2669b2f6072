//! A command from the broker that owns its bytes.

use super::ClientError;
use crate::DecodeError;
use crate::codec::Reader;
use crate::stream::{Entry, Frame, Response, ServerCommand, SubBatch};

#[derive(Clone, Debug)]
pub struct Reply {
    key: u16,
    version: u16,
    content: Vec<u8>,
}

impl Reply {
    pub(super) fn new(frame: Frame<'_>) -> Result<Self, DecodeError> {
        ServerCommand::decode(frame)?;
        Ok(Self { key: frame.key, version: frame.version, content: frame.content.into() })
    }

    pub(super) fn frame(&self) -> Frame<'_> {
        Frame { key: self.key, version: self.version, content: &self.content }
    }

    pub fn command(&self) -> ServerCommand<'_> {
        ServerCommand::decode(self.frame()).expect("the frame was decoded before")
    }

    /// The fields of a response, or `None` for any other command.
    pub fn response(&self) -> Option<Response<'_>> {
        if let ServerCommand::Response { response, .. } = self.command() { Some(response) } else { None }
    }

    /// The messages of a Deliver, each with its offset. Any other command is an error, and so is a compressed sub-batch.
    pub fn messages(&self) -> Result<Vec<(u64, &[u8])>, ClientError> {
        let ServerCommand::Deliver { header, data, .. } = self.command() else {
            return Err(ClientError::unexpected(&self.command()));
        };
        let mut entries = Reader::new(data);
        let mut messages = Vec::new();
        for _ in 0..header.entries {
            match Entry::read(&mut entries)? {
                Entry::Message(message) => messages.push(message),
                Entry::SubBatch(SubBatch { compression: 0, records, data, .. }) => {
                    let mut batch = Reader::new(data);
                    for _ in 0..records {
                        messages.push(batch.long()?);
                    }
                    batch.finish()?;
                }
                Entry::SubBatch(_) => return Err(ClientError::Unexpected("compressed sub-batch")),
            }
        }
        entries.finish()?;
        if messages.len() != header.records as usize {
            return Err(DecodeError::WrongCount.into());
        }
        Ok((header.first_offset..header.end_offset()).zip(messages).collect())
    }
}
