//! The format of what proxies and the leaders of streams say to each other. All of it is new in level 4.

use bytes::Bytes;

use super::peer_messages::Subscription;
use crate::command;

format_enum!(StreamRequest for command::StreamRequest {
    Read(subscription: Subscription, options: ReadOptions),
    Query(query: StreamQuery),
});

format_enum!(StreamQuery for command::StreamQuery { Sequence(name: String), Offset(name: String), Bounds, });

format_struct!(StreamBounds for command::StreamBounds { first_offset: u64, last_chunk_offset: u64, end_offset: u64 });

format_struct!(ReadOptions for command::ReadOptions {
    from: ReadFrom,
    unit: ReadUnit,
    filter_values: Vec<Bytes>,
    match_unfiltered: bool,
    expressions: Vec<FilterExpression>,
    group: Option<GroupMembership>,
});

format_enum!(ReadFrom for command::ReadFrom { First, Last, Next, Offset(offset: u64), Time(millis: u64), });

format_enum!(ReadUnit for command::ReadUnit { Message, Chunk, });

format_enum!(FilterExpression for command::FilterExpression {
    Properties(map: Bytes),
    ApplicationProperties(map: Bytes),
    Sql(text: Box<str>),
});

format_struct!(GroupMembership for command::GroupMembership { name: String, partition: u32, is_resuming: bool });
