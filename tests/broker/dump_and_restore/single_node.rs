//! What a backup of a single node keeps, and what a restore makes of it.

use super::*;

#[test]
fn a_dump_keeps_every_message_as_it_was_and_changes_nothing() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        let scratch = Scratch::new();
        populate(&broker.api(), &mut client);
        let expected = api_snapshot(&broker.api());
        assert!(scratch.dump(broker.data().path()).unwrap_err().contains("use `springhare ctl backup`"));
        broker.stop(stop);

        fs::remove_file(broker.data().path().join("lock")).unwrap();
        let files = broker.data().contents();
        assert!(scratch.dump(broker.data().path()).unwrap().ends_with("messages: 19\n"));
        assert!(broker.data().contents() == files, "the dump has changed the directory");
        assert_eq!(scratch.path("backup").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let restored = scratch.restored_broker();
        assert_populated(&restored.api(), &mut restored.connect(), &expected);
    });
}

#[test]
fn a_backup_of_a_running_broker_keeps_every_message_and_takes_none() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let scratch = Scratch::new();
        populate(&broker.api(), &mut client);
        let expected = api_snapshot(&broker.api());
        assert!(scratch.back_up(&url_of(broker)).unwrap().ends_with("messages: 19\n"));
        assert_eq!(scratch.path("backup").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(broker.data().contents().keys().all(|file| !file.to_str().unwrap().contains("backup")));
        client.close();
        for broker in [&scratch.restored_broker(), broker] {
            assert_populated(&broker.api(), &mut broker.connect(), &expected);
        }
    });
}

#[test]
fn a_backup_has_the_transient_messages_of_durable_queues_and_names_the_queues_that_are_not() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let scratch = Scratch::new();
        let bodies = numbered(3000, 1000);
        client.create("q", table!());
        client.confirmed(bodies.len(), |client, number| {
            let properties = if number % 3 == 0 { persistent() } else { Properties::default() };
            client.publish_with("", "q", properties, &bodies[number]);
        });
        let tags = [(); 10].map(|()| client.await_message("q").delivery().0);
        for tag in [tags[7], tags[2]] {
            client.send(nack(tag));
        }
        client.call(declare("fleeting"));
        client.call(bind("fleeting", "amq.direct", "key"));

        let report = scratch.back_up(&url_of(broker)).unwrap();
        assert!(report.ends_with("3000\nleft out: queue 'fleeting' in vhost '/', which is not durable\n"), "{report}");
        assert_same(&scratch.restored_broker().connect().drain("q"), &bodies);
        client.close();
        assert_same(&broker.connect().drain("q"), &bodies);
    });
}

#[test]
fn a_restore_turns_no_message_away_and_says_what_the_queues_will_drop() {
    let mut broker = Broker::start(2, &[]);
    let scratch = Scratch::new();
    let mut client = broker.connect();
    for (queue, overflow) in [("rejecting", "reject-publish"), ("dropping", "drop-head")] {
        client.create(queue, table!("x-max-length": 1, "x-overflow": overflow));
        client.put(queue, persistent(), &["unacked"]);
        client.await_message(queue);
        client.put(queue, persistent(), &["ready"]);
    }
    client.create("dead", table!());
    client.create_with_dead_letter_queue("dead", "expiring", table!());
    client.call(consume("expiring"));
    broker.connect().put("expiring", expiring("1"), &["late"]);
    client.receive();
    broker.stop(Stop::Kill);

    scratch.dump(broker.data().path()).unwrap();
    let report = scratch.restore().unwrap();
    let warnings = Vec::from_iter(report.lines().filter_map(|line| line.strip_prefix("at the start: ")));
    let expected = [
        "queue 'dropping' in vhost '/' will drop its oldest messages, because with those that were unacked it has 2 \
         (12 bytes), which is over its length limit",
        "queue 'expiring' in vhost '/' will dead-letter messages whose TTL has ended: 1",
    ];
    assert_eq!(warnings, expected);
    let restored = Broker::restore(&scratch.path("data"), 2, &[]);
    assert_eq!(restored.connect().drain("rejecting"), ["unacked", "ready"]);
    assert_eq!(restored.connect().await_message("dead").text(), "late");
}

#[test]
fn delayed_messages_that_have_become_due_since_the_backup_arrive_in_order_of_their_times() {
    let broker = Broker::start(2, &[]);
    let scratch = Scratch::new();
    let mut client = broker.connect();
    let delayed = json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "fanout" } });
    broker.api().put("exchanges/%2F/later", delayed);
    client.create("q", table!());
    client.call(bind("q", "later", ""));
    client.confirmed(200, |client, number| {
        let headers = table!("x-delay": 2000 + number as i64 * 79 % 200 * 3);
        client.publish_with("later", "", with_headers(&headers), number.to_string());
    });
    scratch.back_up(&url_of(&broker)).unwrap();
    client.await_depth("q", 200);

    let restored = scratch.restored_broker();
    restored.connect().await_depth("q", 200);
    assert_eq!(restored.connect().drain("q"), client.drain("q"));
}

#[test]
fn a_due_message_that_is_held_for_a_full_target_reaches_only_that_one_after_a_restore() {
    let broker = Broker::start(2, &[]);
    let scratch = Scratch::new();
    let mut client = broker.connect();
    let bodies = numbered(5, 10);
    let delayed = json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "fanout" } });
    broker.api().put("exchanges/%2F/later", delayed);
    client.create("roomy", table!());
    client.create("gone", table!("x-max-length": 0, "x-overflow": "reject-publish"));
    client.create("full", table!("x-max-length": 1, "x-overflow": "reject-publish"));
    for queue in ["roomy", "gone", "full"] {
        _ = client.call(bind(queue, "later", ""));
    }
    let headers = table!("x-delay": 1);
    client.confirmed(5, |client, number| client.publish_with("later", "", with_headers(&headers), &bodies[number]));
    client.await_depth("roomy", 5);
    scratch.back_up(&url_of(&broker)).unwrap();

    let restored = scratch.restored_broker();
    let mut client = restored.connect();
    restored.api().delete("queues/%2F/gone");
    assert_eq!(Vec::from_iter(bodies.iter().map(|_| client.settle_next("full", ack).text())), bodies);
    eventually("nothing is held", || restored.api().get("exchanges/%2F/later")["messages_delayed"] == 0);
    assert_eq!(client.drain("roomy"), bodies);
}

#[test]
fn transient_dead_letters_that_a_target_keeps_refusing_are_still_held_after_a_restore() {
    let broker = Broker::start(2, &[]);
    let scratch = Scratch::new();
    let bodies = numbered(40, 10);
    let mut client = broker.connect();
    client.create("full", table!("x-max-length": 1, "x-overflow": "reject-publish"));
    client.create_with_dead_letter_queue("full", "q", table!("x-dead-letter-strategy": "at-least-once"));
    client.put("q", Properties::default(), &bodies);
    for _ in bodies.iter() {
        _ = client.settle_next("q", discard);
    }
    // The second has been held, and was taken from a batch of which the target refused the rest.
    client.await_depth("full", 1);
    assert_eq!(client.settle_next("full", ack).text(), bodies[0]);
    client.await_depth("full", 1);
    let report = scratch.back_up(&url_of(&broker)).unwrap();
    assert!(report.contains("messages: 39\n"), "{report}");

    let restored = scratch.restored_broker();
    for mut client in [restored.connect(), client] {
        assert_eq!(client.depth("q"), 0);
        assert_eq!(Vec::from_iter(bodies[1..].iter().map(|_| client.settle_next("full", ack).text())), bodies[1..]);
    }
}
