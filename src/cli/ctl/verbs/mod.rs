//! The verbs, in one table for each subject.

mod backup;
mod cluster;
mod connections;
mod definitions;
mod diagnostics;
mod limits;
mod listing;
mod mqtt_and_stomp;
mod node_settings;
mod permissions;
mod plugins;
mod policies;
mod probes;
mod process;
mod queues;
mod status;
mod stream_clients;
mod streams;
mod users;
mod verb;
mod vhosts;

pub use verb::Verb;

/// The name under which the program has the verbs of `rabbitmq-plugins`, and no others.
pub const PLUGINS_PROGRAM: &str = "rabbitmq-plugins";
/// The name under which `grow` and `shrink` act on streams without being told to.
pub const STREAMS_PROGRAM: &str = "rabbitmq-streams";

pub fn of_program(name: &str) -> Vec<&'static Verb> {
    if name == PLUGINS_PROGRAM {
        return plugins::VERBS.iter().collect();
    }
    let subjects = [
        vhosts::VERBS,
        users::VERBS,
        permissions::VERBS,
        policies::VERBS,
        limits::VERBS,
        queues::VERBS,
        connections::VERBS,
        definitions::VERBS,
        backup::VERBS,
        status::VERBS,
        diagnostics::VERBS,
        node_settings::VERBS,
        cluster::VERBS,
        streams::VERBS,
        stream_clients::VERBS,
        mqtt_and_stomp::VERBS,
        process::VERBS,
        probes::VERBS,
    ];
    subjects.into_iter().flatten().collect()
}
