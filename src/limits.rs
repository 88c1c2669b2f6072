//! The limits that a client can run into, apart from those of a single protocol. `docs/limits.md` says what the client
//! sees at each limit, and which of these values are only defaults.

/// The heartbeat interval offered in `connection.tune`.
pub const HEARTBEAT_SECONDS: u16 = 60;
/// The time allowed from accepting a socket to `connection.open`.
pub const HANDSHAKE_MILLIS: u64 = 10_000;
/// How long a closing connection waits for its peer.
pub const CLOSE_MILLIS: u64 = 10_000;
/// The default limit on the body of one message.
pub const BODY_BYTES: u64 = 16 << 20;
/// The highest value to which that limit can be set.
pub const LARGEST_BODY_BYTES: u64 = 512 << 20;
/// The limit on the properties of a message that is published over HTTP. Any client with the default settings can
/// receive this much.
pub const PROPERTY_BYTES: usize = (128 << 10) - 20;
/// The name or the address of an AMQP 1.0 link. It has room for an exchange and a key that are all percent-encoded.
pub const LINK_NAME_BYTES: usize = 2 << 10;
/// The limit on the bodies that the sessions of one connection have begun and not finished. This limit and the
/// next are raised to two of the largest bodies, if that is more.
pub const UNFINISHED_BODY_BYTES: usize = 256 << 20;
/// The limit on what the uncommitted transactions of one connection hold.
pub const TRANSACTION_BYTES: usize = 256 << 20;
/// A memory limit below this cannot be kept by paging, and raises the memory alarm for every publisher.
pub const LEAST_MEMORY_BYTES: u64 = 1 << 20;
/// What a connection may hold without counting towards the memory limit.
pub const UNCOUNTED_BYTES: usize = 16 << 10;
/// How long a connection that holds more than [`UNCOUNTED_BYTES`] may release nothing while its shard is short of
/// memory.
pub const HOLDING_MILLIS: u64 = 3000;
/// The longest `expiration`, TTL or delay: ten years.
pub const EXPIRY_MILLIS: u64 = 315_360_000_000;
/// The deduplication keys that one queue remembers. Beyond this the oldest are forgotten early.
pub const DEDUPLICATION_KEYS: usize = 1_000_000;
/// The MQTT sessions whose last QoS 2 message one queue remembers, and for how long. The oldest are forgotten first.
pub const EXACTLY_ONCE_PUBLISHERS: usize = 1_000_000;
pub const EXACTLY_ONCE_MILLIS: u64 = 30 * 86_400_000;
/// The MQTT sessions of one vhost.
pub const MQTT_SESSIONS: usize = 4_000_000;
/// The retained messages of one vhost, and their size with their topics and properties.
pub const RETAINED_MESSAGES: usize = 1_000_000;
pub const RETAINED_BYTES: usize = 256 << 20;
/// The payload of one retained message.
pub const RETAINED_PAYLOAD_BYTES: usize = 16 << 20;
/// The subscriptions of one MQTT session, the size of all their filters, and how many of them may be shared.
pub const MQTT_SUBSCRIPTIONS: usize = 10_000;
pub const MQTT_FILTER_BYTES: usize = 1 << 20;
pub const SHARED_SUBSCRIPTIONS: usize = 100;
/// The levels of an MQTT topic or filter. A dot counts like a slash.
pub const TOPIC_LEVELS: usize = 256;
/// The largest packet of MQTT, other than PUBLISH.
pub const MQTT_REQUEST_BYTES: usize = 1 << 20;
/// The QoS 2 messages of a lasting session that may wait for their PUBREL. Consecutive packet identifiers count once.
pub const UNRELEASED_RUNS: usize = 1024;
/// The QoS 2 messages that may be on their way to one client.
pub const EXACTLY_ONCE_DELIVERIES: usize = 256;
/// The publishers' sequences that one stream remembers, and the same for its stored offsets. Beyond this, the one that was
/// written longest ago is forgotten.
pub const TRACKED_NAMES: usize = 65_536;
/// The filter values of one consumer of a stream.
pub const FILTER_VALUES: usize = 1024;
/// The entries of one filter on properties or on application properties.
pub const FILTER_FIELDS: usize = 16;
/// The length of an SQL filter.
pub const SQL_CHARACTERS: usize = 4096;
/// The names, literals, operators and keywords of an SQL filter.
pub const SQL_TOKENS: usize = 200;
/// How many parentheses and `NOT`s of an SQL filter may lie inside one another.
pub const SQL_NESTING: usize = 64;
/// The comparisons of one byte that the `LIKE`s of an SQL filter may make for one message. Beyond this they are unknown.
pub const SQL_LIKE_STEPS: usize = 1 << 20;
/// The largest compressed batch, by its plain size, that a stream unpacks for a consumer of AMQP.
pub const UNPACKED_BATCH_BYTES: usize = 16 << 20;
/// The partitions of a super stream.
pub const PARTITIONS: usize = 1024;
/// The largest Publish of the stream protocol, and how many messages or sub-batches it may have.
pub const STREAM_PUBLISH_BYTES: u32 = 16 << 20;
pub const STREAM_PUBLISH_ENTRIES: u32 = 100_000;
/// The largest command of the stream protocol, other than Publish.
pub const STREAM_REQUEST_BYTES: u32 = 256 << 10;
/// The properties of one subscription of the stream protocol.
pub const SUBSCRIPTION_PROPERTY_BYTES: usize = 32 << 10;
/// The publishers and subscriptions of one connection, with those that are still closing. The protocol has 256 ids for each.
pub const STREAM_SESSIONS: usize = 1024;
/// The offsets that a throttled connection keeps until it may write them. Beyond this it is not read.
pub const DEFERRED_OFFSETS: usize = 1024;
/// The time that a client has to answer when it becomes the single active consumer of a stream, or ceases to be.
pub const CONSUMER_UPDATE_MILLIS: u64 = 60_000;
/// The time between the answer to a client's subscription to a stream and its first chunk. Programs that use RabbitMQ's
/// JavaScript client fail if one read brings both, because their handler then runs before they have their consumer.
pub const FIRST_CHUNK_MILLIS: u64 = 10;
/// How long a subscription that its stream has cancelled waits for the catalog to lose the stream, before the client is told.
pub const CANCELLED_SUBSCRIPTION_MILLIS: u64 = 2000;
/// The command and the headers of one STOMP frame, and how many headers it may have. As the properties of a message, they
/// stay within [`PROPERTY_BYTES`].
pub const STOMP_HEAD_BYTES: usize = 120 << 10;
pub const STOMP_HEADERS: usize = 1024;
/// The subscriptions of one STOMP connection, with its temporary queues.
pub const STOMP_SUBSCRIPTIONS: usize = 16_384;
/// The open transactions of one STOMP connection.
pub const STOMP_TRANSACTIONS: usize = 1024;
/// How many queues a STOMP connection remembers to have declared. At this many, it forgets them all.
pub const STOMP_DECLARED_QUEUES: usize = 4096;
/// At this many errors, a STOMP connection that has not logged in is closed.
pub const STOMP_LOGIN_ERRORS: u8 = 8;
/// The input that a connection defers for sessions that are busy or throttled. Beyond this it is not read.
pub const DEFERRED_INPUT_BYTES: usize = 1 << 20;
/// The unsent output at which a connection's consumers get no more credit.
pub const CONGESTED_BYTES: usize = 1 << 20;
/// The unsent replies and returns at which a connection is no longer read.
pub const UNSENT_REPLY_BYTES: usize = 16 << 20;
/// The most that a queue sends one consumer ahead of its socket.
pub const CONSUMER_CREDIT_BYTES: usize = 1 << 20;
/// The same in a cluster, where deliveries also wait for a commit or a link. With less, a consumer could not keep up
/// with one publisher.
pub const CLUSTER_CONSUMER_CREDIT_BYTES: usize = 4 << 20;
/// The smallest byte credit of a consumer, which is what it gets on a connection that already has many consumers.
pub const CONSUMER_MIN_CREDIT_BYTES: usize = 2 << 10;
/// A shard does not cap consumers before it has this many unacked messages, however small its memory budget is.
pub const UNACKED_MESSAGES: usize = 100_000;
/// While a shard caps consumers, the most unacked messages for a consumer without a prefetch or a session that uses
/// `basic.get`.
pub const UNACKED_CAP: u32 = 1000;
/// The longest name or key, also where it does not travel as an AMQP short string.
pub const NAME_BYTES: usize = 255;
/// The limits on a regular expression: its text, its compiled size, and how often one match may backtrack.
pub const PATTERN_BYTES: usize = 8 << 10;
pub const PATTERN_COMPILED_BYTES: usize = 2 << 20;
pub const PATTERN_BACKTRACKS: usize = 20_000;
/// How many outcomes of permission checks a connection remembers in one cache. At this many, the cache is emptied.
pub const CACHED_PERMISSIONS: usize = 16_384;
/// How long a connection relies on what an LDAP or HTTP back end has allowed, before it asks again.
pub const REMOTE_PERMISSION_MILLIS: u64 = 60_000;
/// The routing keys of one message, with those in `CC` and `BCC`, that a back end checks for a topic exchange.
pub const CHECKED_ROUTING_KEYS: usize = 256;
/// The longest time that a back end for logging in may be given to answer.
pub const BACKEND_MILLIS: u64 = 60_000;
/// The longest time that a connection's handshake waits for a whole chain of back ends.
pub const BACKEND_CHAIN_MILLIS: u64 = 5 * BACKEND_MILLIS;
/// The longest password that is passed on to an LDAP server or an HTTP service.
pub const REMOTE_PASSWORD_BYTES: usize = 16 << 10;
/// How many requests may be under way to one back end, or wait for their turn. More are refused at once.
pub const BACKEND_REQUESTS: usize = 8192;
/// The limit on the body of a back end's response.
pub const BACKEND_RESPONSE_BYTES: usize = 1 << 20;
/// The limit on the scopes of one token.
pub const TOKEN_SCOPES: usize = 2048;
/// How many logins, and how many checks, the caching back end remembers.
pub const CACHED_BACKEND_ANSWERS: usize = 100_000;
/// The limit on the body of an HTTP request that carries a message or definitions.
pub const LARGE_REQUEST_BYTES: usize = 32 << 20;
/// The limit on the body of any other HTTP request.
pub const REQUEST_BYTES: usize = 128 << 10;
/// An HTTP reply that shows or takes messages adds no further message once their bodies exceed this.
pub const SHOWN_BODY_BYTES: usize = 64 << 20;
/// The most steps in one range of samples, such as `lengths_age` divided by `lengths_incr`.
pub const SAMPLE_STEPS: u32 = 500;
/// The most steps that one node computes for all objects of a list together. Beyond this the steps become longer.
pub const SAMPLES_PER_LIST: usize = 100_000;
/// The memory for the past samples of one kind of object, such as all queues. Beyond this they become coarser.
pub const HISTORY_BYTES: usize = 16 << 20;
/// The time allowed for the PROXY header, again for the TLS handshake, and again for the upgrade to a WebSocket.
pub const TLS_HANDSHAKE_MILLIS: u64 = 5000;
/// How many connections of one port may be in one of those steps. More wait to be accepted.
pub const HANDSHAKES: usize = 1024;
/// The HTTP request that opens a WebSocket.
pub const UPGRADE_REQUEST_BYTES: usize = 32 << 10;
/// How many pings of a WebSocket wait for their pongs. Beyond this the oldest get none.
pub const WAITING_PINGS: usize = 32;
/// What a connection encrypts ahead of its socket.
pub const ENCRYPTED_BYTES: usize = 64 << 10;
/// The connections of one HTTP port. More wait to be accepted.
pub const HTTP_CONNECTIONS: usize = 1024;
/// How many files one log keeps open. A low `ulimit -n` reduces this.
pub const OPEN_LOG_FILES: u64 = 128;
/// How many descriptors AMQP clients must leave to management. A low `ulimit -n` reduces this.
pub const MANAGEMENT_DESCRIPTORS: u64 = 256;
/// The time allowed for the head of an HTTP request.
pub const REQUEST_HEAD_MILLIS: u64 = 30_000;
/// The time allowed for the body of an HTTP request, and for a client that reads nothing of its response.
pub const TRANSFER_MILLIS: u64 = 120_000;
/// How many log lines may wait for one output. More are dropped.
pub const LOG_LINES: usize = 4096;
/// The most nodes in a cluster.
pub const NODES: usize = 64;
/// The connections to the cluster's port that have yet to prove the secret. More wait to be accepted.
pub const CLUSTER_HANDSHAKES: usize = 128;
/// The replicas of a quorum queue that does not say how many it wants, and of a delayed exchange.
pub const REPLICAS: usize = 3;
/// A node that has been silent for this long counts as down.
pub const SILENCE_MILLIS: u64 = 1200;
/// A node whose shard or disk has made no progress for this long takes its links down, so that the others take over.
pub const STALL_MILLIS: u64 = 1800;
/// How long a node may route after it last heard from the catalog's leader.
pub const LEASE_MILLIS: u64 = 3000;
/// How long after the end of its lease a node closes its connections.
pub const CUT_OFF_MILLIS: u64 = 4000;
/// How long publishes and requests wait for a replicated queue to have a leader.
pub const LEADERLESS_MILLIS: u64 = 10_000;
/// The unconfirmed publishes that a shard may have under way to one queue through a proxy, before it throttles their
/// senders.
pub const FORWARDED_BYTES: usize = 8 << 20;
/// The same limit for all of a shard's proxies together.
pub const ALL_FORWARDED_BYTES: usize = 32 << 20;
