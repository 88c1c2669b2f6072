//! What a client sends, and what a server sends. The commands that are not a client's request or its response are
//! declared here, once each.

use super::frame::{DELIVER, PUBLISH, put_frame};
use super::{
    ChunkHeader, CommandVersions, Field, Frame, List, OffsetSpecification, PublishedEntries, PublishingError, RESPONSE,
    Request, RequestKind, Response, ResponseCode, put_deliver_head,
};
use crate::codec::{DecodeError, Reader};

/// Declares the commands of one direction. The variants in square brackets are read by `read_other` and written by
/// `put_other`. Each row after them has a key, any other key that is accepted, a name and fields.
macro_rules! commands {
    (
        $(#[$doc:meta])* $enum:ident
        [$($(#[$other_doc:meta])* $other:ident { $($other_field:ident: $other_type:ty),* };)*]
        $($(#[$row_doc:meta])* $key:literal $(| $alias:literal)? $name:ident { $($field:ident: $type:ty),* };)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $enum<'a> {
            $($(#[$other_doc])* $other { $($other_field: $other_type),* },)*
            $($(#[$row_doc])* $name { $($field: $type),* },)*
        }

        impl<'a> $enum<'a> {
            const KEYS: &'static [u16] = &[$($key),*];

            #[inline]
            pub fn decode(frame: Frame<'a>) -> Result<Self, DecodeError> {
                let mut reader = Reader::new(frame.content);
                let command = match (frame.key, frame.version) {
                    $(($key $(| $alias)?, 1) => Self::$name { $($field: Field::read(&mut reader)?),* },)*
                    _ => Self::read_other(frame, &mut reader)?,
                };
                if !command.may_be_padded() {
                    reader.finish()?;
                }
                Ok(command)
            }

            /// Appends a whole frame.
            pub fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name { $($field),* } => put_frame(out, $key, 1, |_out| { $($field.put(_out);)* }),)*
                    $(Self::$other { .. })|* => self.put_other(out),
                }
            }

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name { .. } => stringify!($name),)*
                    _ => self.other_name(),
                }
            }
        }
    };
}

commands! {
    /// What a client sends.
    ClientCommand [
        Request { correlation_id: u32, request: Request<'a> };
        /// After decoding, `entries` has exactly `count` items and none of them is an error.
        Publish { publisher_id: u8, count: u32, entries: PublishedEntries<'a> };
    ]
    9 Credit { subscription_id: u8, credit: u16 };
    10 StoreOffset { reference: &'a str, stream: &'a str, offset: u64 };
    /// Some clients send their answer with the key of a request, and some with that of a response.
    20 | 0x8014 Tune { frame_max: u32, heartbeat: u32 };
    23 Heartbeat {};
    0x8016 CloseResponse { correlation_id: u32, code: ResponseCode };
    0x801a ConsumerUpdateResponse { correlation_id: u32, code: ResponseCode, offset: OffsetSpecification };
}

commands! {
    /// What a server sends.
    ServerCommand [
        /// The `code` of a Metadata response is not on the wire, and is read as `Ok`.
        Response { correlation_id: u32, code: ResponseCode, response: Response<'a> };
        /// The frame has version 2 if there is a `committed_chunk_id`. Decoding checks the length of `data`, but not its
        /// checksum or its entries. [`put_deliver_head`] writes the frame without copying the chunk.
        Deliver { subscription_id: u8, committed_chunk_id: Option<u64>, header: ChunkHeader, data: &'a [u8] };
    ]
    3 PublishConfirm { publisher_id: u8, publishing_ids: List<'a, u64> };
    4 PublishError { publisher_id: u8, errors: List<'a, PublishingError> };
    /// A server answers Credit only to refuse it.
    0x8009 CreditResponse { code: ResponseCode, subscription_id: u8 };
    16 MetadataUpdate { code: ResponseCode, stream: &'a str };
    20 Tune { frame_max: u32, heartbeat: u32 };
    22 Close { correlation_id: u32, code: ResponseCode, reason: &'a str };
    23 Heartbeat {};
    26 ConsumerUpdate { correlation_id: u32, subscription_id: u8, active: bool };
}

impl<'a> ClientCommand<'a> {
    #[inline]
    fn read_other(frame: Frame<'a>, reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        if let (PUBLISH, 1 | 2) = (frame.key, frame.version) {
            let (publisher_id, count) = (reader.u8()?, reader.u32()?);
            let bytes = reader.take(reader.rest().len())?;
            let entries = PublishedEntries { has_filter_values: frame.version == 2, bytes };
            let found = entries.into_iter().try_fold(0, |found, entry| entry.map(|_| found + 1))?;
            if count != found {
                return Err(DecodeError::WrongCount);
            }
            return Ok(Self::Publish { publisher_id, count, entries });
        }
        let kind = RequestKind::from_key(frame.key).filter(|_| frame.version == 1).ok_or(frame.unknown())?;
        Ok(Self::Request { correlation_id: reader.u32()?, request: Request::read(kind, reader)? })
    }

    fn put_other(&self, out: &mut Vec<u8>) {
        if let Self::Request { correlation_id, request } = self {
            put_frame(out, request.kind() as u16, 1, |out| {
                correlation_id.put(out);
                request.put(out);
            });
        } else if let Self::Publish { publisher_id, count, entries } = *self {
            put_frame(out, PUBLISH, 1 + u16::from(entries.has_filter_values), |out| {
                (publisher_id, count).put(out);
                out.extend_from_slice(entries.bytes);
            });
        }
    }

    fn other_name(&self) -> &'static str {
        if let Self::Request { request, .. } = self { request.kind().name() } else { "Publish" }
    }

    /// RabbitMQ ignores a number after an offset type that needs none, so a client may send one.
    fn may_be_padded(&self) -> bool {
        use OffsetSpecification::{First, Last, Next, None};
        matches!(self, Self::ConsumerUpdateResponse { offset: None | First | Last | Next, .. })
    }
}

impl<'a> ServerCommand<'a> {
    #[inline]
    fn read_other(frame: Frame<'a>, reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        if let (DELIVER, 1 | 2) = (frame.key, frame.version) {
            let subscription_id = reader.u8()?;
            let committed_chunk_id = (frame.version == 2).then(|| reader.u64()).transpose()?;
            let header = ChunkHeader::read(reader)?;
            let data = reader.take(header.data_bytes as usize)?;
            return Ok(Self::Deliver { subscription_id, committed_chunk_id, header, data });
        }
        let kind = RequestKind::from_key(frame.key ^ RESPONSE).filter(|_| frame.version == 1).ok_or(frame.unknown())?;
        let correlation_id = reader.u32()?;
        let code = if kind.has_code() { ResponseCode::read(reader)? } else { ResponseCode::Ok };
        // RabbitMQ leaves out the fields of some responses that report an error.
        let is_bare = code != ResponseCode::Ok && reader.rest().is_empty();
        let response = if is_bare { kind.empty_response() } else { Response::read(kind, reader)? };
        Ok(Self::Response { correlation_id, code, response })
    }

    fn put_other(&self, out: &mut Vec<u8>) {
        if let Self::Response { correlation_id, code, response } = self {
            put_frame(out, RESPONSE | response.kind() as u16, 1, |out| {
                correlation_id.put(out);
                if response.kind().has_code() {
                    code.put(out);
                }
                response.put(out);
            });
        } else if let Self::Deliver { subscription_id, committed_chunk_id, header, data } = *self {
            put_deliver_head(out, subscription_id, committed_chunk_id, ChunkHeader::BYTES + data.len());
            header.put(out);
            out.extend_from_slice(data);
        }
    }

    fn other_name(&self) -> &'static str {
        if let Self::Response { response, .. } = self { response.kind().name() } else { "Deliver" }
    }

    fn may_be_padded(&self) -> bool {
        false
    }
}

impl CommandVersions {
    pub const PUBLISH: Self = Self { key: PUBLISH, min_version: 1, max_version: 2 };
    pub const DELIVER: Self = Self { key: DELIVER, min_version: 1, max_version: 2 };

    /// Every command that this codec knows, in the order of the keys.
    pub fn all() -> Vec<Self> {
        let requests = RequestKind::ALL.iter().map(|kind| *kind as u16);
        let others = ClientCommand::KEYS.iter().chain(ServerCommand::KEYS).map(|key| key & !RESPONSE);
        let first_versions = requests.chain(others).map(|key| Self { key, min_version: 1, max_version: 1 });
        let mut all = Vec::from_iter(first_versions.chain([Self::PUBLISH, Self::DELIVER]));
        all.sort_by_key(|command| command.key);
        all.dedup();
        all
    }
}
