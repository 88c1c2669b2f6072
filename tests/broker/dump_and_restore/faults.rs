//! Damaged files, commands that are cut short, and refusals.

use super::*;

fn scratch_with_backup(bodies: &[String]) -> Scratch {
    let broker = Broker::start(2, &[]);
    let scratch = Scratch::new();
    broker.connect().store("q", bodies);
    scratch.back_up(&url_of(&broker)).unwrap();
    scratch
}

#[test]
fn a_corrupt_backup_is_refused_with_the_cause_and_leaves_nothing_behind() {
    let bodies = numbered(30, 100_000);
    let scratch = scratch_with_backup(&bodies);
    let whole = fs::read(scratch.path("backup")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 1000] ^= 1;
    for (file, cause) in [
        (&whole[..whole.len() - 1000], "is truncated"),
        (&flipped, "does not match its checksum"),
        (&[&whole[..], &whole[..]].concat(), "other data follows its end"),
        (br#"{"queues": []}"#, "not a springhare backup"),
        (b"springhare backup 5\n", "use a newer springhare"),
    ] {
        fs::write(scratch.path("backup"), file).unwrap();
        for error_line in [scratch.restore(), scratch.run(&["restore", "--check", "backup"])].map(Result::unwrap_err) {
            assert!(error_line.contains(cause), "{error_line}");
        }
        assert!(!scratch.path("data/format").exists() && !scratch.path("data/log-0").exists());
    }
    fs::write(scratch.path("backup"), whole).unwrap();
    assert_same(&scratch.restored_broker().connect().drain("q"), &bodies);
}

#[test]
fn a_restore_that_is_killed_can_be_repeated_and_one_that_has_finished_cannot() {
    let bodies = numbered(30, 100_000);
    let scratch = scratch_with_backup(&bodies);
    let mut restore = Command::new(BINARY);
    restore.current_dir(scratch.path("")).args(["restore", "--data-dir", "data", "--shards", "3", "-"]);
    let mut restore = restore.stdin(Stdio::piped()).spawn().unwrap();
    let mut half = fs::File::open(scratch.path("backup")).unwrap().take(2_000_000);
    std::io::copy(&mut half, restore.stdin.as_mut().unwrap()).unwrap();
    restore.kill().and_then(|()| restore.wait()).unwrap();
    let start = Broker::command("127.0.0.1:0", &scratch.path("data")).output().unwrap();
    assert!(String::from_utf8(start.stderr).unwrap().contains("a restore into it has not finished"));

    let restored = scratch.restored_broker();
    let files = DataDirectory::new(scratch.path("data")).contents();
    assert!(scratch.restore().unwrap_err().contains("holds a broker's data already"));
    assert!(DataDirectory::new(scratch.path("data")).contents() == files);
    assert_same(&restored.connect().drain("q"), &bodies);
}

#[test]
fn a_dump_of_a_damaged_directory_has_all_that_is_intact_and_fails() {
    let mut broker = Broker::start(1, &["--segment-size", "64KiB"]);
    let scratch = Scratch::new();
    let mut bodies = numbered(200, 1000);
    broker.connect().store("q", &bodies);
    broker.connect().store("filler", &["x".repeat(100_000), "y".into()]);
    broker.stop(Stop::Clean);
    broker.data().corrupt_from("<000007>", |bytes| bytes[20] ^= 1);

    let error_line = scratch.dump(broker.data().path()).unwrap_err();
    assert!(error_line.contains("missing: 1 of the records of queue 'q' in vhost '/'"), "{error_line}");
    bodies.remove(7);
    assert_same(&scratch.restored_broker().connect().drain("q"), &bodies);
}

#[test]
fn a_dump_gets_past_damage_that_stops_a_start_and_changes_nothing() {
    let mut broker = Broker::start(1, &[]);
    let scratch = Scratch::new();
    let mut bodies = numbered(20, 1000);
    broker.connect().store("q", &bodies);
    broker.stop(Stop::Clean);
    broker.data().corrupt_from("<000007>", |bytes| bytes[20] ^= 1);
    assert!(broker.refusal_to_start().contains("damaged"));

    let files = broker.data().contents();
    let error_line = scratch.dump(broker.data().path()).unwrap_err();
    assert!(
        error_line.contains("missing: what was at log-0/") && error_line.contains("can be restored"),
        "{error_line}"
    );
    assert!(broker.data().contents() == files, "the dump has changed the directory");
    bodies.remove(7);
    assert_same(&scratch.restored_broker().connect().drain("q"), &bodies);
}

#[test]
fn only_an_administrator_gets_a_backup_and_none_replaces_a_file() {
    let broker = Broker::start(1, &[]);
    let scratch = Scratch::new();
    broker.api().add_user("ann", "monitoring,policymaker");
    let error_line = scratch.back_up(&format!("http://ann:ann@{}", broker.http_address())).unwrap_err();
    assert!(error_line.contains("Not administrator user"), "{error_line}");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 0);

    fs::write(scratch.path("backup"), "older").unwrap();
    assert!(scratch.back_up(&url_of(&broker)).unwrap_err().contains("the file exists"));
    assert_eq!(fs::read_to_string(scratch.path("backup")).unwrap(), "older");
}

#[test]
fn a_backup_that_is_cut_short_frees_its_snapshot() {
    let mut broker = Broker::start(1, &[]);
    broker.connect().store("q", &numbered(40, 1_000_000));
    let data = broker.data().path().to_owned();
    let has_snapshot =
        || fs::read_dir(&data).unwrap().any(|it| it.unwrap().file_name().to_str().unwrap().starts_with("backup"));
    let begin = |broker: &Broker| {
        let mut ctl = Command::new(BINARY);
        let mut ctl =
            ctl.args(["ctl", "--url", &url_of(broker), "backup", "-"]).stdout(Stdio::piped()).spawn().unwrap();
        ctl.stdout.as_mut().unwrap().read_exact(&mut [0; 100]).unwrap();
        assert!(has_snapshot());
        ctl
    };

    let mut ctl = begin(&broker);
    assert!(Scratch::new().back_up(&url_of(&broker)).unwrap_err().contains("another backup is under way"));
    ctl.kill().and_then(|()| ctl.wait()).unwrap();
    eventually("the snapshot is gone", || !has_snapshot());

    let ctl = begin(&broker);
    broker.restart(Stop::Kill);
    assert!(!ctl.wait_with_output().unwrap().status.success());
    assert!(!has_snapshot());
}
