//! The verbs, in one table for each subject.

mod backup;
mod cluster;
mod connections;
mod definitions;
mod limits;
mod listing;
mod permissions;
mod policies;
mod probes;
mod process;
mod queues;
mod status;
mod users;
mod verb;
mod vhosts;

pub use verb::Verb;

pub fn all() -> impl Iterator<Item = &'static Verb> {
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
        cluster::VERBS,
        process::VERBS,
        probes::VERBS,
    ];
    subjects.into_iter().flatten()
}
