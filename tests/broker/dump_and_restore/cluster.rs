//! Backups of a cluster, and dumps of its members.

use super::*;

#[test]
fn a_backup_of_a_cluster_is_restored_to_a_new_cluster() {
    let old = nodes::running::<3>();
    let scratch = Scratch::new();
    let mut client = old[1].connect();
    populate(&api_of(&old[1]), &mut client);
    let expected = api_snapshot(&api_of(&old[1]));
    assert!(scratch.back_up(&url_of_server(&old[0])).unwrap().ends_with("messages: 19\n"));
    drop(old);

    let mut new = nodes::planned::<3>();
    scratch.restore().unwrap();
    fs::rename(scratch.path("data"), new[2].path("springhare-data")).unwrap();
    nodes::start_all(&mut new);
    new[0].await_replicas("quorum", "abc");
    assert_populated(&api_of(&new[0]), &mut new[0].connect(), &expected);
    new[2].kill();
    assert_eq!(new[0].connect().drain("quorum"), ["counted", "second"]);
}

#[test]
fn a_dump_of_a_member_has_what_is_only_in_its_raft_log_and_says_what_other_nodes_have() {
    let [mut a, mut b, mut c] = nodes::running();
    let bodies = numbered(100, 100);
    a.lead("replicated");
    let alone =
        table!("x-queue-type": "quorum", "x-quorum-initial-group-size": 1, "x-queue-leader-locator": "client-local");
    a.connect().create("alone", alone);
    a.connect().store("of-a", &["theirs"]);
    b.connect().store("of-b", &["ours"]);
    a.await_replicas("replicated", "abc");
    c.kill();
    // Without c, each confirm needs b, which has had no time to replay the entries when it is killed.
    a.connect().put("replicated", persistent(), &bodies);
    b.kill();
    a.kill();

    let scratch = Scratch::new();
    let report = scratch.dump(&b.path("springhare-data")).unwrap();
    for line in [
        "messages: 101\n",
        "missing: the messages of queue 'of-a' in vhost '/', a classic queue on node a\n",
        "missing: the messages of queue 'alone' in vhost '/', whose replicas are on a\n",
        "missing: perhaps the latest messages of queue 'replicated' in vhost '/'",
    ] {
        assert!(report.contains(line), "{report}");
    }
    assert_eq!(scratch.run(&["restore", "--check", "backup"]).unwrap(), report);
    let restored = scratch.restored_broker();
    assert_same(&restored.connect().drain("replicated"), &bodies);
    assert_eq!([restored.connect().drain("of-b"), restored.connect().drain("of-a")].concat(), ["ours"]);
}

#[test]
fn a_backup_of_a_cluster_with_a_node_down_is_written_and_fails_for_what_it_lacks() {
    let [a, _b, mut c] = nodes::running();
    c.lead("replicated");
    c.connect().put("replicated", persistent(), &["safe"]);
    c.connect().store("of-c", &["away"]);
    c.kill();
    a.await_running(2);

    let scratch = Scratch::new();
    let error_line = scratch.back_up(&url_of_server(&a)).unwrap_err();
    let end = "messages: 1\nmissing: the messages of queue 'of-c' in vhost '/', a classic queue on node c\n";
    assert!(error_line.ends_with(end), "{error_line}");
    assert_eq!(scratch.restored_broker().connect().drain("replicated"), ["safe"]);
}

#[test]
fn a_node_that_has_lost_its_majority_backs_up_what_it_has() {
    let [a, mut b, mut c] = nodes::running();
    let scratch = Scratch::new();
    a.lead("replicated");
    a.connect().put("replicated", persistent(), &["safe"]);
    b.kill();
    c.kill();
    a.await_running(1);

    let error_line = scratch.back_up(&url_of_server(&a)).unwrap_err();
    assert!(error_line.contains("missing: perhaps the latest messages of queue 'replicated'"), "{error_line}");
    assert_eq!(scratch.restored_broker().connect().drain("replicated"), ["safe"]);
}

#[test]
fn a_backup_has_a_dead_letter_whose_target_is_down() {
    let [a, _b, mut c] = nodes::running();
    let scratch = Scratch::new();
    c.connect().create("dead", table!());
    let mut client = a.connect();
    client.create_with_dead_letter_queue("dead", "q", table!());
    client.put("q", persistent(), &["persistent"]);
    client.put("q", Properties::default(), &["transient"]);
    c.kill();
    a.await_running(2);
    for _ in 0..2 {
        _ = client.settle_next("q", discard);
    }
    assert_eq!(client.depth("q"), 0);

    assert!(scratch.back_up(&url_of_server(&a)).unwrap_err().contains("messages: 2\n"));
    let restored = scratch.restored_broker();
    let mut client = restored.connect();
    let letters = [(); 2].map(|()| client.await_message("dead"));
    for letter in letters.iter() {
        assert_eq!(letter.deaths(), ["q rejected 1"]);
    }
    let mut bodies = letters.each_ref().map(|letter| letter.text());
    bodies.sort();
    assert_eq!(bodies, ["persistent", "transient"]);
}

#[test]
fn a_dump_of_a_salvaged_member_has_what_follows_the_gap_in_its_raft_log() {
    let [mut a] = nodes::running();
    let scratch = Scratch::new();
    let mut client = a.connect();
    a.lead("q");
    // Entries are replayed after a second at the earliest, so a message is then in the log only once, as an entry.
    let data = DataDirectory::new(a.path("springhare-data"));
    for attempt in 0.. {
        let bodies = ["before", "damaged", "after"].map(|name| format!("<{name} {attempt}>"));
        for body in bodies.iter() {
            client.put("q", persistent(), &[body]);
        }
        client.store("later", &["x"; 2]);
        a.kill();
        if data.find_text(&bodies[1]).len() == 1 {
            data.corrupt_from(&bodies[1], |bytes| bytes[1] ^= 1);
            assert_eq!(data.verify(&["--salvage"]).0, 0);
            let report = scratch.dump(data.path()).unwrap();
            assert!(report.contains("missing: what was damaged when the directory was salvaged"), "{report}");
            assert!(report.contains("missing: perhaps any message of queue 'q' in vhost '/'"), "{report}");
            let found = scratch.restored_broker().connect().drain("q");
            return assert_eq!(found[3 * attempt..], [&*bodies[0], &*bodies[2]]);
        }
        a.start();
        client = a.connect();
    }
}

#[test]
fn a_dump_of_a_member_has_the_queue_that_it_declared_last() {
    let [_a, mut b, _c] = nodes::running();
    let scratch = Scratch::new();
    b.connect().store("latest", &["confirmed"]);
    b.kill();
    scratch.dump(&b.path("springhare-data")).unwrap();
    assert_eq!(scratch.restored_broker().connect().drain("latest"), ["confirmed"]);
}

#[test]
fn the_dead_letters_of_a_deleted_queue_are_in_a_dump_until_they_have_left() {
    let [mut a, _b, mut c] = nodes::running();
    let scratch = Scratch::new();
    c.connect().create("dead", table!());
    let mut client = a.connect();
    client.create_with_dead_letter_queue("dead", "deleted", table!());
    client.put("deleted", persistent(), &["rejected", "ready"]);
    c.kill();
    a.await_running(2);
    client.settle_next("deleted", discard);
    // The deletion comes by another connection, and must not overtake the reject.
    assert_eq!(client.depth("deleted"), 1);
    api_of(&a).delete("queues/%2F/deleted");
    a.kill();

    assert!(scratch.dump(&a.path("springhare-data")).unwrap().contains("messages: 1\n"));
    let restored = scratch.restored_broker();
    assert_eq!(restored.connect().await_message("dead").deaths(), ["deleted rejected 1"]);
    assert_eq!(restored.api().get("queues?columns=name"), json!([{ "name": "dead" }]));
}
