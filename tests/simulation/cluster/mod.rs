//! Three or five nodes under clients, on a network that loses, delays, doubles and reorders packets and is cut in one
//! direction or both. Nodes freeze, crash with torn writes and lose their disks, and an operator moves replicas about.
//! Shards and disks stall, and links are slow.
//! Clusters grow from a used single node, have nodes of two format levels, and meet empty and outdated directories.
//! Clients speak AMQP 0-9-1, AMQP 1.0 and the stream protocol, and in runs of their own also MQTT.
//!
//! After each round of faults everything heals, and every open publish must be confirmed or nacked. In the end the
//! queues are drained, and must hold each confirmed message that was not acked: once, whole, and in its publisher's
//! order. Only a message that a consumer has annotated may have changed its place. The streams must have each confirmed
//! message once, and each message that was ever read at the same offset.
//!
//! `SPRINGHARE_CLUSTERS` sets the number of runs, and `SPRINGHARE_SEED` the first seed.

mod amqp10_user;
mod credit;
mod directories;
mod flapping;
mod levels;
mod links;
mod message_ledger;
mod mqtt;
mod network;
mod nodes;
mod run;
mod single_faults;
mod slow_links;
mod stalls;
mod streams;
mod turns;
mod user;
