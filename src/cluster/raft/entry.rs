//! The contents of Raft entries, and how a leader sends them without a copy.
//!
//! The `raft` crate wants an entry's data as one run of bytes. To make that of a write batch, a leader would have to
//! copy a large body, while the queue and the proxy still hold the original. So the leader's own entry has only the
//! body as its `data`, keeps the rest of the batch in its `context`, and is marked by the otherwise unused field
//! `sync_log`. That form exists only in the leader's memory. Read a queue's entries through [`EntryContents`], which
//! hides it.

use bytes::Bytes;
use protobuf::wire_format::WireType;
use protobuf::{CodedOutputStream, Message as _};
use raft::prelude::{Entry, Message};

use crate::collections::GatherBuffer;
use crate::store::{BatchSlices, EncodedBatch};

/// What an entry takes in memory beside its contents.
const ENTRY_BYTES: usize = 192;
// The numbers of `Message::entries` and `Entry::data` in the `raft` crate's protobuf schema.
const ENTRIES_FIELD: u32 = 7;
const DATA_FIELD: u32 = 4;

/// An entry's context and data, as they are stored and sent.
pub struct EntryContents<'a> {
    pub context: &'a [u8],
    pub data: BatchSlices<'a>,
}

impl<'a> EntryContents<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        if !entry.sync_log {
            return Self { context: &entry.context, data: [&entry.data, &[], &[]] };
        }
        let (context, before_body, after_body) =
            postcard::from_bytes(&entry.context).expect("only `new_entry` marks an entry");
        Self { context, data: [before_body, &entry.data, after_body] }
    }
}

/// Makes an entry for a leader to propose.
pub fn new_entry(context: Vec<u8>, EncodedBatch { mut bytes, mut body }: EncodedBatch) -> Entry {
    // Beside a shared body, the other bytes are copied for each follower. So only the larger part is worth sharing.
    if let Some((position, small)) = body.take_if(|(_, body)| body.len() < bytes.len()) {
        bytes = [&bytes[..position], &small, &bytes[position..]].concat();
    }
    let Some((position, body)) = body else {
        return Entry { context: context.into(), data: bytes.into(), ..Entry::default() };
    };
    let mut after_body = Bytes::from(bytes);
    let before_body = after_body.split_to(position);
    let rest = postcard::to_stdvec(&(Bytes::from(context), before_body, after_body));
    let rest = rest.expect("bytes can be encoded").into_boxed_slice();
    Entry { context: rest.into(), data: body, sync_log: true, ..Entry::default() }
}

/// The write batch in an entry of a queue.
pub fn batch_of(entry: &Entry) -> BatchSlices<'_> {
    EntryContents::of(entry).data
}

/// Shares a slice of an entry's contents.
pub fn share_from(entry: &Entry, slice: &[u8]) -> Bytes {
    let is_in_data = entry.data.as_ptr_range().contains(&slice.as_ptr());
    if is_in_data { entry.data.slice_ref(slice) } else { entry.context.slice_ref(slice) }
}

/// The memory that an entry takes.
pub fn entry_bytes(entry: &Entry) -> usize {
    ENTRY_BYTES + entry.context.len() + entry.data.len()
}

/// The protobuf encoding of a message with entries, which shares their data. Protobuf takes fields in any order, so the
/// entries come last in the message, and the data comes last in each entry.
pub fn encode_append(mut append: Message) -> GatherBuffer {
    let entries = append.take_entries();
    let mut encoded = GatherBuffer::default();
    append.write_to_vec(encoded.copied()).expect("it has no required fields");
    for entry in entries.iter() {
        let EntryContents { context, data: [before, shared, after] } = EntryContents::of(entry);
        let data_bytes = before.len() + shared.len() + after.len();
        let Entry { entry_type, term, index, .. } = *entry;
        let without_data = Entry { entry_type, term, index, context: entry.context.slice_ref(context), ..Entry::new() };
        let mut fields = without_data.write_to_bytes().expect("it has no required fields");
        begin_field(DATA_FIELD, data_bytes, &mut fields);
        begin_field(ENTRIES_FIELD, fields.len() + data_bytes, encoded.copied());
        encoded.copied().extend(fields);
        if entry.sync_log {
            encoded.copied().extend(before);
        }
        encoded.share(&entry.data);
        encoded.copied().extend(after);
    }
    encoded
}

fn begin_field(number: u32, length: usize, bytes: &mut Vec<u8>) {
    let mut output = CodedOutputStream::vec(bytes);
    let tagged = output.write_tag(number, WireType::WireTypeLengthDelimited);
    let written = tagged.and_then(|()| output.write_uint64_no_tag(length as u64)).and_then(|()| output.flush());
    written.expect("a vector takes any number of bytes");
}

/// Returns `None`, and logs an error, if the bytes are no Raft message. The entries share `bytes`.
pub fn parse_raft_message(bytes: &Bytes) -> Option<Message> {
    let parsed = Message::parse_from_carllerche_bytes(bytes);
    let mut message = parsed.inspect_err(|error| tracing::error!(%error, "cannot decode")).ok()?;
    for entry in message.entries.iter_mut() {
        entry.sync_log = false;
    }
    Some(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_that_is_the_smaller_part_of_its_batch_is_copied_into_place() {
        let entry = new_entry(Vec::new(), EncodedBatch { bytes: b"<<>>".into(), body: Some((2, "-".into())) });
        assert_eq!(batch_of(&entry), [&b"<<->>"[..], &[], &[]]);
    }

    #[test]
    fn a_follower_gets_whole_entries_though_the_leader_shares_their_bodies() {
        let body = Bytes::from(vec![b'-'; GatherBuffer::LEAST_SHARED_BYTES]);
        let batches = [None, Some((1, body.clone()))].map(|body| EncodedBatch { bytes: b"<>".into(), body });
        let entries = batches.map(|batch| Entry { term: 2, index: 3, ..new_entry(b"context".into(), batch) });
        let append = Message { to: 4, commit: 5, entries: Vec::from(entries).into(), ..Message::default() };
        let encoded = encode_append(append.clone());
        assert!(encoded.slices().iter().any(|slice| slice.as_ptr() == body.as_ptr()));

        let whole = [b"<>".into(), [b"<", &body[..], b">"].concat()].map(|data| Entry {
            term: 2,
            index: 3,
            context: "context".into(),
            data: data.into(),
            ..Entry::default()
        });
        let expected = Message { entries: Vec::from(whole).into(), ..append };
        assert_eq!(parse_raft_message(&encoded.slices().concat().into()), Some(expected));
    }
}
