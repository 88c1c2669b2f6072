//! The limits that a client can run into, apart from those of one protocol. `docs/limits.md` says what the client then
//! sees, and which of these are only defaults.

/// The heartbeat interval offered in `connection.tune`.
pub const HEARTBEAT_SECONDS: u16 = 60;
/// From the accepted socket to `connection.open`.
pub const HANDSHAKE_MILLIS: u64 = 10_000;
/// How long a closing connection waits for its peer.
pub const CLOSE_MILLIS: u64 = 10_000;
/// The body of one message, by default and at most.
pub const BODY_BYTES: u64 = 16 << 20;
pub const LARGEST_BODY_BYTES: u64 = 128 << 20;
/// The properties of a message that is published over HTTP. Any client with the default settings can receive this much.
pub const PROPERTY_BYTES: usize = (128 << 10) - 20;
/// The bodies that the sessions of one connection have begun and not finished.
pub const UNFINISHED_BODY_BYTES: usize = 256 << 20;
/// What the uncommitted transactions of one connection hold.
pub const TRANSACTION_BYTES: usize = 256 << 20;
/// What a connection may hold without counting towards the memory limit.
pub const UNCOUNTED_BYTES: usize = 16 << 10;
/// How long a connection that holds more may let go of nothing while its shard is short of memory.
pub const HOLDING_MILLIS: u64 = 3000;
/// The longest `expiration`, TTL or delay: ten years.
pub const EXPIRY_MILLIS: u64 = 315_360_000_000;
/// The deduplication keys that one queue remembers. Beyond this the oldest are forgotten early.
pub const DEDUPLICATION_KEYS: usize = 1_000_000;
/// The input that a connection defers for sessions that are busy or throttled. Beyond this it is not read.
pub const DEFERRED_INPUT_BYTES: usize = 1 << 20;
/// The unsent output at which a connection's consumers get no more credit.
pub const CONGESTED_BYTES: usize = 1 << 20;
/// The unsent replies and returns at which a connection is no longer read.
pub const UNSENT_REPLY_BYTES: usize = 16 << 20;
/// The most that a queue sends one consumer ahead of its socket.
pub const CONSUMER_CREDIT_BYTES: usize = 1 << 20;
/// The least such credit, which each further consumer gets on a connection that already has many.
pub const CONSUMER_MIN_CREDIT_BYTES: usize = 2 << 10;
/// The unacked messages of a shard beyond which it caps consumers, however small its memory budget is.
pub const UNACKED_MESSAGES: usize = 100_000;
/// The unacked messages that a consumer without a prefetch, or a session that gets, may have while the queue's shard
/// caps them.
pub const UNACKED_CAP: u32 = 1000;
/// A name or key, also where AMQP does not carry it.
pub const NAME_BYTES: usize = 255;
/// The text of a regular expression, what it may be compiled into, and how often one match may backtrack.
pub const PATTERN_BYTES: usize = 8 << 10;
pub const PATTERN_COMPILED_BYTES: usize = 2 << 20;
pub const PATTERN_BACKTRACKS: usize = 20_000;
/// The body of a request that carries a message or definitions, and that of any other.
pub const LARGE_REQUEST_BYTES: usize = 32 << 20;
pub const REQUEST_BYTES: usize = 128 << 10;
/// The bodies in one reply that shows or takes messages, beyond its last one.
pub const SHOWN_BODY_BYTES: usize = 64 << 20;
/// For the PROXY header, and again for the TLS handshake.
pub const TLS_HANDSHAKE_MILLIS: u64 = 5000;
/// The connections of one port that are in either of those. More wait to be accepted.
pub const HANDSHAKES: usize = 1024;
/// What a connection encrypts ahead of its socket.
pub const ENCRYPTED_BYTES: usize = 64 << 10;
/// The connections of one HTTP port. More wait to be accepted.
pub const HTTP_CONNECTIONS: usize = 1024;
/// The files that one log keeps open, and the descriptors that AMQP leaves to management. Less with a low `ulimit -n`.
pub const OPEN_LOG_FILES: u64 = 128;
pub const MANAGEMENT_DESCRIPTORS: u64 = 256;
/// For the head of an HTTP request.
pub const REQUEST_HEAD_MILLIS: u64 = 30_000;
/// For the body of an HTTP request, and for a client that takes nothing of its answer.
pub const TRANSFER_MILLIS: u64 = 120_000;
/// The lines that wait for one output of the log. More are dropped.
pub const LOG_LINES: usize = 4096;
/// The nodes of a cluster.
pub const NODES: usize = 64;
/// The connections to the cluster's port that have yet to prove the secret. More wait to be accepted.
pub const CLUSTER_HANDSHAKES: usize = 128;
/// The replicas of a quorum queue that does not say how many it wants, and of a delayed exchange.
pub const REPLICAS: usize = 3;
/// A node that has been silent for this long counts as down.
pub const SILENCE_MILLIS: u64 = 1200;
/// A node whose shard or disk has kept it waiting for this long leaves its work to the others.
pub const STALL_MILLIS: u64 = 1800;
/// How long a node may route without word from the catalog's leader, and how much later it closes its connections.
pub const LEASE_MILLIS: u64 = 3000;
pub const CUT_OFF_MILLIS: u64 = 4000;
/// How long publishes and requests wait for a replicated queue to have a leader.
pub const LEADERLESS_MILLIS: u64 = 10_000;
/// The unconfirmed publishes that a shard has under way to one queue, and to all, before it throttles their senders.
pub const FORWARDED_BYTES: usize = 8 << 20;
pub const ALL_FORWARDED_BYTES: usize = 32 << 20;
