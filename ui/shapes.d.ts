// What the page reads of the API's answers. Only the type checker sees this file.

type Table = Record<string, unknown>;
type PastSample<Value> = { timestamp: number; sample: Value };
type Rate = { rate: number; samples?: PastSample<number>[] };
type Rates = Partial<Record<`${string}_details`, Rate>>;
/** An integer, which is a string of digits if JavaScript would round it. */
type Exact = number | string;
type Named = { vhost: string; name: string };
type Page<Item> = { items: Item[]; page_count: number; filtered_count: number; total_count: number };
type Quantiles = { p50: number | null; p99: number | null; samples?: PastSample<Quantiles>[] };
type Backlog = { messages?: number; messages_ready?: number; messages_unacknowledged?: number } & Rates;

interface Overview {
  cluster_name: string;
  node: string;
  springhare_version: string;
  rabbitmq_version: string;
  message_stats?: Rates;
  queue_totals: Backlog;
  object_totals: Record<"connections" | "channels" | "exchanges" | "queues" | "consumers", number>;
  exchange_types: { name: string }[];
  listeners?: { node: string; protocol: string; ip_address: string; port: number }[];
  shards?: { id: number; load: number; load_samples?: PastSample<number>[]; message_bytes: number }[];
  latency?: { queue_ms: Quantiles; sync_ms: Quantiles };
}

interface BrokerNode {
  name: string;
  running: boolean;
  being_drained: boolean;
  has_lease?: boolean;
  leads_catalog?: boolean;
  queue_leaders?: number;
  queue_replicas?: number;
  replication_lag?: number;
  uptime: number;
  mem_used: number;
  mem_limit: number;
  mem_alarm: boolean;
  disk_free: number;
  disk_free_alarm: boolean;
}

type Replica = { node: string; state: string; membership: string; lag: number };

interface Queue extends Named, Backlog {
  state: string;
  node: string;
  replicas?: Replica[];
  type: string;
  durable: boolean;
  exclusive: boolean;
  auto_delete: boolean;
  arguments: Table;
  policy?: string | null;
  operator_policy?: string | null;
  effective_policy_definition?: Table;
  consumers?: number;
  consumer_details?: Consumer[];
  message_bytes?: number;
  messages_delayed?: number;
  messages_dlx?: number;
  message_stats?: Rates;
  shard?: number;
  first_offset?: Exact;
  next_offset?: Exact;
  first_timestamp?: number | null;
  last_timestamp?: number | null;
  segments?: number;
  retention?: { max_age_ms: number | null; max_bytes: number | null; segment_bytes: number };
}

interface StreamClient {
  queue: Named;
  connection_details: { name: string; user: string };
}

interface StreamPublisher extends StreamClient {
  publisher_id: number;
  reference: string;
  published: number;
  confirmed: number;
  errored: number;
}

type ReaderPosition = { offset?: Exact | null; offset_lag?: number | null };

interface StreamSubscription extends StreamClient, ReaderPosition {
  subscription_id: number;
  credits: number;
  consumed: number;
  activity_status: string;
  properties: Table;
}

type StreamTracking = Record<"offsets" | "writers", Record<string, Exact>>;

interface Exchange extends Named {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Table;
  policy?: string | null;
  messages_delayed?: number;
  message_stats?: Rates;
}

interface Binding {
  vhost: string;
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Table;
  properties_key: string;
}

interface Connection extends Named {
  user: string;
  user_provided_name?: unknown;
  state: string;
  protocol: string;
  container_id?: string;
  client_id?: string;
  messages_dropped?: number;
  subscription_details?: MqttSubscription[];
  channels: number;
  connected_at: number;
  ssl: boolean;
  auth_mechanism: string;
  timeout: number;
  frame_max: number;
  client_properties: Table;
  recv_oct_details?: Rate;
  send_oct_details?: Rate;
}

interface Channel {
  number: number;
  confirm: boolean;
  transactional: boolean;
  consumer_count: number;
  prefetch_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
  message_stats?: Rates;
}

interface Amqp10Session {
  channel_number: number;
  incoming_window: number;
  remote_incoming_window: number;
  outgoing_unsettled_deliveries: number;
  incoming_links: IncomingLink[];
  outgoing_links: OutgoingLink[];
}

type Link = { handle: number; link_name: string; delivery_count: number; credit: number };
type IncomingLink = Link & { target_address: string | null; snd_settle_mode: string; unconfirmed_messages: number };
type OutgoingLink = Link & {
  source_address: string | null;
  queue_name: string;
  send_settled: boolean;
  unsettled_deliveries: number;
};

interface Consumer extends ReaderPosition {
  consumer_tag: string;
  queue: Named;
  channel_details: { connection_name: string; number: number; user: string };
  ack_required: boolean;
  exclusive: boolean;
  active: boolean;
  prefetch_count: number;
  arguments: Table;
}

interface MqttSubscription {
  filter: string;
  queue: string;
  qos: number;
  no_local: boolean;
  retain_as_published: boolean;
  subscription_identifier: number | null;
}

interface MqttSession {
  client_id: string;
  vhost: string;
  connected: boolean;
  node: string | null;
  disconnected_at: number | null;
  session_expiry_interval: number;
  expires_at: number | null;
  will: { topic: string; due_at: number | null } | null;
  subscriptions: MqttSubscription[];
}

interface Payload {
  payload: string;
  payload_bytes: number;
  payload_encoding: "string" | "base64";
  amqp10?: Amqp10Sections;
}

interface RetainedMessage extends Payload {
  topic: string;
  qos: number;
  expires_at: number | null;
  properties: Table;
}

interface Message extends Payload {
  id: number | string;
  offset: number;
  exchange: string;
  routing_key: string;
  properties: Table;
  delivery_count: number;
  arrived_at: number | null;
  expires_at: number | null;
  due_at: number | null;
}

interface Amqp10Sections {
  message_annotations: unknown;
  properties: Table;
  application_properties: unknown;
  footer: unknown;
  body_type: "data" | "amqp-value" | "amqp-sequence";
  body?: unknown;
  truncated: boolean;
}

interface User {
  name: string;
  tags: string[];
  password_hash: string;
  hashing_algorithm: string;
}

interface Vhost extends Backlog {
  name: string;
  description: string;
  tags: string[];
  default_queue_type: string;
  tracing: boolean;
}

type Permission = { user: string; vhost: string; configure: string; write: string; read: string };
type TopicPermission = { user: string; vhost: string; exchange: string; write: string; read: string };

interface Policy extends Named {
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Table;
}
