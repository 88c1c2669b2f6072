//! What clients are told of a queue that is being deleted, and what a crash then leaves of it and its dead letters.

use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{Table, Value};

use crate::client::{Client, declare};
use crate::steps::*;
use crate::world::World;

fn exists(world: &mut World, queue: &str) -> bool {
    world.shards[0].broker.operator().catalog().topology("/").unwrap().find_queue(queue.as_bytes()).is_some()
}

/// Begins to delete a queue of the second shard, while the first, which has the catalog, stands still. Returns two
/// more clients on the second shard.
fn delete_beside_a_stalled_catalog(kind: &str) -> (World, [Client; 2]) {
    let (mut world, mut client) = begin(2, 64 << 20);
    declare_with(&mut world, &mut client, "other", &[]);
    declare_with(&mut world, &mut client, "doomed", &[("x-queue-type", Value::text(kind))]);
    let [mut deleter, first, second] = [(); 3].map(|()| Client::connect(&mut world, 1));
    deleter.send(&mut world, delete("doomed"));
    run_only(&mut world, 1, 100);
    assert_eq!(deleter.heard(&mut world), [""; 0]);
    (world, [first, second])
}

#[test]
fn what_is_confirmed_during_a_deletion_is_there_if_a_crash_undoes_the_deletion() {
    for (kind, properties) in [("classic", persistent()), ("quorum", Properties::default())] {
        let (world, [publisher, _]) = &mut delete_beside_a_stalled_catalog(kind);
        publish(world, publisher, "doomed", 3, properties);
        world.turn(1);
        assert_eq!(publisher.heard(world), [""; 0]);
        run_only(world, 1, 100);
        assert_eq!(publisher.heard(world).last(), Some(&"BasicAck"));
        crash(world);
        assert_eq!(facts(world, "doomed").ready.count, 3);
    }
}

#[test]
fn what_is_confirmed_during_a_deletion_goes_with_the_queue() {
    let (world, [publisher, _]) = &mut delete_beside_a_stalled_catalog("classic");
    publish(world, publisher, "doomed", 3, persistent());
    run_only(world, 1, 100);
    run(world, 200);
    assert!(!exists(world, "doomed") && is_empty(world, 1));
}

#[test]
fn nobody_hears_that_a_queue_is_gone_before_its_deletion_is_durable() {
    let (world, [deleter, getter]) = &mut delete_beside_a_stalled_catalog("classic");
    deleter.send(world, delete("doomed"));
    getter.send(world, BasicGet { queue: "doomed", no_ack: true });
    run_only(world, 1, 100);
    assert_eq!((deleter.heard(world), getter.heard(world)), (vec![], vec![]));
    await_reply(world, deleter, "QueueDeleteOk");
    await_reply(world, getter, "ChannelClose");
    crash(world);
    assert!(!exists(world, "doomed"));
}

/// Deletes a queue whose dead letters cannot be handed over, since the shard of their target gets no turn.
fn delete_beside_a_stalled_target() -> (World, Client) {
    let (mut world, mut client) = begin(2, 64 << 20);
    let arguments = [&dead_letters_to("dead")[..], &[("x-max-length", Value::I64(0))]].concat();
    declare_with(&mut world, &mut client, "source", &arguments);
    declare_with(&mut world, &mut client, "dead", &[]);
    publish(&mut world, &client, "source", 3000, persistent());
    run_only(&mut world, 0, 1100);
    client.send(&mut world, delete("source"));
    run_only(&mut world, 0, 5000);
    assert!(!exists(&mut world, "source"));
    (world, client)
}

#[test]
fn dead_letters_still_leave_a_queue_whose_deletion_has_stopped_waiting_for_them() {
    let (world, client) = &mut delete_beside_a_stalled_target();
    await_reply(world, client, "QueueDeleteOk");
    run(world, 1000);
    assert_eq!(facts(world, "dead").ready.count, 3000);
    assert!(is_empty(world, 0));
}

#[test]
fn the_dead_letters_of_a_deleted_queue_survive_crashes_and_stay_apart_from_its_successor() {
    let (world, _) = &mut delete_beside_a_stalled_target();
    crash(world);
    run_only(world, 0, 100);
    let client = &mut crash(world);
    let reply = client.call(world, declare("source", true, Table::EMPTY)).unwrap();
    assert!(matches!(reply.method(), QueueDeclareOk { message_count: 0, .. }));
    run(world, 1000);
    assert_eq!(facts(world, "dead").ready.count, 3000);
    assert!(is_empty(world, 0));
    crash(world);
    let definitions = Vec::from_iter(world.shards[0].broker.operator().catalog().definitions());
    assert_eq!(definitions.iter().filter(|it| matches!(it, springhare::catalog::Definition::Queue(_))).count(), 2);
}
