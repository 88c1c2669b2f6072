// The arguments and policy keys that forms offer. Other keys can be typed in, and the broker validates them.

/** @import { Keys } from "./table-field.js" */

/** A queue's argument is its policy key behind `x-`. @type {Keys} */
const QUEUE_KEYS = {
  "message-ttl": ["number", "milliseconds"],
  expires: ["number", "milliseconds"],
  "max-length": ["number", "messages"],
  "max-length-bytes": ["number", "bytes"],
  overflow: ["text", ["drop-head", "reject-publish", "reject-publish-dlx"]],
  "dead-letter-exchange": ["text", "an exchange"],
  "dead-letter-routing-key": ["text", "a routing key"],
  "dead-letter-strategy": ["text", ["at-most-once", "at-least-once"]],
  "delivery-limit": ["number", "requeues"],
  "consumer-timeout": ["number", "milliseconds"],
  "delayed-retry-type": ["text", ["failed", "returned", "all"]],
  "delayed-retry-min": ["number", "milliseconds"],
  "delayed-retry-max": ["number", "milliseconds"],
  "deduplication-window": ["number", "milliseconds"],
  "exact-expiry": ["boolean", ["true", "false"]],
};

/** @type {Keys} */
const STREAM_KEYS = {
  "max-age": ["text", "such as 7D or 12h"],
  "max-length-bytes": QUEUE_KEYS["max-length-bytes"],
  "stream-max-segment-size-bytes": ["number", "bytes"],
  "stream-filter-size-bytes": ["number", "16 to 255"],
};

/** @type {(keys: Keys) => Keys} */
const asArguments = (keys) => Object.fromEntries(Object.entries(keys).map(([key, about]) => [`x-${key}`, about]));

/** @type {Keys} */
export const STREAM_ARGUMENTS = { ...asArguments(STREAM_KEYS), "x-initial-cluster-size": ["number", "replicas"] };

/** @type {Keys} */
export const QUEUE_ARGUMENTS = {
  ...asArguments(QUEUE_KEYS),
  "x-max-priority": ["number", "0 to 255"],
  "x-single-active-consumer": ["boolean", ["true", "false"]],
};

/** @type {Keys} */
export const EXCHANGE_ARGUMENTS = {
  "alternate-exchange": ["text", "an exchange"],
  "x-delayed-type": ["text", ["direct", "fanout", "topic", "headers"]],
  "hash-header": ["text", "a header"],
  "hash-property": ["text", ["message_id", "correlation_id", "timestamp"]],
};

/** @type {Keys} */
export const BINDING_ARGUMENTS = { "x-match": ["text", ["all", "any", "all-with-x", "any-with-x"]] };

/** @type {Keys} */
export const POLICY_KEYS = {
  ...QUEUE_KEYS,
  ...STREAM_KEYS,
  "alternate-exchange": EXCHANGE_ARGUMENTS["alternate-exchange"],
};

/** @type {Keys} */
export const OPERATOR_POLICY_KEYS = Object.fromEntries(
  ["message-ttl", "expires", "max-length", "max-length-bytes", "overflow", "delivery-limit"].map((key) => [
    key,
    QUEUE_KEYS[key],
  ]),
);

/** @type {Keys} */
export const HEADERS = { "x-delay": ["number", "milliseconds"] };

/** @type {Keys} */
export const PROPERTIES = {
  content_type: ["text", "application/json"],
  message_id: ["text", ""],
  correlation_id: ["text", ""],
  reply_to: ["text", "a queue"],
  priority: ["number", "0 to 255"],
  expiration: ["text", "milliseconds"],
  type: ["text", ""],
};
