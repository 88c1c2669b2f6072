//! The real broker without its threads, sockets and files. A seed decides the order of everything that happens.

mod amqp10;
mod between_shards;
mod client;
mod cluster;
mod crashes;
mod deletion;
mod disk;
mod features;
mod forwarding;
mod internal;
mod mqtt;
mod overload;
mod random_clients;
mod steps;
mod streams;
mod turns;
mod world;
