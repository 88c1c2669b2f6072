//! Backups that are made while clients go on working.

use super::*;

/// Messages go round between two queues as dead letters, and others flow through a third.
fn backups_are_consistent_while_clients_go_on(url: &str, connect: impl Fn(usize) -> Client, kind: &str) {
    let circling = numbered(50, 100);
    let flowing = numbered(100_000, 500);
    for (index, [queue, next]) in [["ping", "pong"], ["pong", "ping"]].into_iter().enumerate() {
        connect(index).create_with_dead_letter_queue(next, queue, table!("x-queue-type": kind));
    }
    connect(2).create("flow", table!("x-queue-type": kind));
    connect(0).put("ping", persistent(), &circling);
    let confirmed = AtomicUsize::new(0);
    let taken = AtomicUsize::new(0);
    let is_done = AtomicBool::new(false);
    let backups = thread::scope(|scope| {
        let is_done = &is_done;
        let confirmed = &confirmed;
        let taken = &taken;
        let flowing = &flowing;
        for (queue, mut client) in [("ping", connect(0)), ("pong", connect(1))] {
            scope.spawn(move || {
                while !is_done.load(SeqCst) {
                    let reply = client.call(get(queue));
                    if let Method::BasicGetOk { delivery_tag, .. } = reply.method() {
                        client.send(discard(delivery_tag));
                    }
                }
            });
        }
        let mut client = connect(2);
        scope.spawn(move || {
            for batch in flowing.chunks(40).take_while(|_| !is_done.load(SeqCst)) {
                client.put("flow", persistent(), batch);
                confirmed.fetch_add(batch.len(), SeqCst);
                for _ in 0..30 {
                    taken.fetch_add(1, SeqCst);
                    client.settle_next("flow", ack);
                }
            }
        });
        let backups = [100, 200, 300, 400].map(|count| {
            eventually("more is confirmed", || confirmed.load(SeqCst) >= count);
            let scratch = Scratch::new();
            let before = confirmed.load(SeqCst);
            (scratch.back_up(url), scratch, before, taken.load(SeqCst))
        });
        is_done.store(true, SeqCst);
        backups
    });

    for (outcome, scratch, confirmed_before, taken_after) in backups {
        outcome.unwrap();
        let restored = scratch.restored_broker();
        let mut client = restored.connect();
        let found = client.drain("flow");
        let first = flowing.iter().position(|body| *body == found[0]).unwrap();
        assert_same(&found, &flowing[first..first + found.len()]);
        assert!(first <= taken_after && first + found.len() >= confirmed_before);
        eventually("the dead letters have arrived", || client.depth("ping") + client.depth("pong") >= 50);
        let mut found = [client.drain("ping"), client.drain("pong")].concat();
        found.sort();
        assert_same(&found, &circling);
    }
}

#[test]
fn a_backup_of_a_busy_broker_has_each_queue_at_one_moment_and_each_dead_letter_once() {
    on_each_broker_with(&["--segment-size", "64KiB"], |broker| {
        backups_are_consistent_while_clients_go_on(&url_of(broker), |_| broker.connect(), "classic");
    });
}

#[test]
fn a_backup_of_a_busy_cluster_has_each_queue_at_one_moment_and_each_dead_letter_once() {
    for kind in ["classic", "quorum"] {
        let servers = nodes::running::<3>();
        backups_are_consistent_while_clients_go_on(&url_of_server(&servers[0]), |node| servers[node].connect(), kind);
    }
}
