//! Tests of the store, one scenario each: syncs, full disks, compaction and damage.

use super::harness::{AUDIT, ORDERS, SEGMENT_BYTES, TestLog, contents, small_segments};
use crate::store::FileName::Segment;
use crate::store::footer::{FooterBuilder, FooterDirectory, FooterTrailer, IndexEntry, TRAILER_BYTES, decode_page};
use crate::store::{
    Disk, DiskOperation, FileDisk, LaneEntry, LaneId, RecordNote, Store, StoreConfig, StoreEvent, salvage, verify,
};

#[test]
fn a_position_is_safe_only_after_the_sync() {
    let mut log = TestLog::new();
    log.append(ORDERS, 3);
    let position = log.store.request_sync();
    let write = log.store.poll(1).unwrap();
    log.store.complete(write.id, log.disk.perform(write.operation));
    assert!(!log.store.is_safe(position));

    log.run_for(0);
    assert_eq!(log.events, [StoreEvent::Safe(position)]);
    assert_eq!(log.store.next_deadline(), None);
}

#[test]
fn with_an_interval_a_position_is_safe_once_written_and_synced_within_that_time() {
    let mut log = TestLog::with(StoreConfig { sync_interval_millis: Some(100), ..small_segments() });
    log.append(ORDERS, 3);
    let position = log.store.request_sync();
    log.run_for(0);
    assert!(log.store.is_safe(position));
    assert_eq!(log.store.next_deadline(), Some(log.now + 100));

    log.run_for(100);
    log.restart().unwrap();
    assert_eq!(log.seqs(), [0, 1, 2]);
}

#[test]
fn a_failed_sync_confirms_nothing_until_the_data_is_written_again() {
    let mut log = TestLog::new();
    log.append(ORDERS, 3);
    let position = log.store.request_sync();
    log.disk.fail_syncs(true);
    log.run_for(0);
    assert_eq!(log.events, [StoreEvent::Failed(position)]);

    log.disk.fail_syncs(false);
    log.run_for(1000);
    assert!(log.store.is_safe(position) && !log.store.is_failing());
    log.restart().unwrap();
    assert_eq!(log.seqs(), [0, 1, 2]);
}

#[test]
fn interleaved_lanes_are_read_back_in_one_piece_each_and_survive_a_crash() {
    let mut log = TestLog::new();
    let lanes = Vec::from_iter((1..=10).map(|owner| LaneId { owner, lane: 0 }));
    for &lane_id in lanes.iter().cycle().take(50) {
        log.append(lane_id, 1);
    }
    log.run_for(100);

    log.store.fetch(lanes[3], 0..u64::MAX, 100_000);
    let read = log.store.poll(log.now).unwrap();
    assert!(matches!(read.operation, DiskOperation::Read { length: 5000..6000, .. }), "{read:?}");
    log.store.complete(read.id, log.disk.perform(read.operation));
    assert!(matches!(log.store.next_event(), Some(StoreEvent::Fetched { records, lost: 0, .. }) if records.len() == 5));

    let before = contents(&mut log.store, &mut log.disk);
    log.restart().unwrap();
    assert_eq!((before.0.0.len(), before.1), (50, 0));
    assert_eq!(contents(&mut log.store, &mut log.disk), before);
}

#[test]
fn a_full_disk_recovers_once_everything_is_settled_and_does_so_again() {
    let mut log = TestLog::new();
    log.disk.set_capacity(Some(20 * SEGMENT_BYTES));
    for _ in 0..3 {
        while !log.store.is_failing() {
            log.append(ORDERS, 30);
            log.run_for(50);
        }
        log.run_for(10_000);
        assert!(log.store.is_failing());

        log.store.drop_lane(ORDERS);
        log.run_for(10_000);
        assert!(!log.store.is_failing() && log.segment_bytes() < SEGMENT_BYTES);
    }
}

#[test]
fn a_few_old_records_do_not_pin_the_disk() {
    let mut log = TestLog::new();
    let kept = [(); 10].map(|()| {
        let seq = log.append(AUDIT, 1).start;
        log.append(ORDERS, 200);
        seq
    });
    log.run_for(100);
    log.store.drop_owner(ORDERS.owner);
    log.run_for(10_000);

    assert!(log.segment_bytes() < 2 * SEGMENT_BYTES);
    assert_eq!(log.store.next_deadline(), None);
    log.restart().unwrap();
    assert_eq!(log.seqs(), kept);
}

#[test]
fn an_idle_log_frees_the_space_of_its_open_segment() {
    let mut log = TestLog::with(StoreConfig::default());
    let seqs = log.append(ORDERS, 3000);
    log.settle(ORDERS, seqs);
    log.run_for(5000);
    assert_eq!(log.segment_bytes(), 4096);
}

#[test]
fn a_long_lane_and_a_huge_record_come_back_after_compaction() {
    let mut log = TestLog::with(StoreConfig { segment_bytes: 8 << 20, ..StoreConfig::default() });
    let lane_entry = LaneEntry { lane_id: AUDIT, seq: log.store.reserve(AUDIT), weight: 1, note: RecordNote::new() };
    log.store.append(&[lane_entry], &[&vec![7; 2 << 20]]);
    let seqs = log.append(ORDERS, 9000);
    for seq in seqs.clone().step_by(10) {
        log.settle(ORDERS, seq..seq + 9);
    }
    log.run_for(5000);
    assert!(log.segment_bytes() < 4 << 20);
    assert!(log.seqs().into_iter().eq(seqs.skip(9).step_by(10).chain([0])));
}

#[test]
fn a_payload_for_many_lanes_is_stored_once() {
    let mut log = TestLog::new();
    let lanes = (0..500).map(|owner| LaneId { owner, lane: 0 });
    let lane_entries: Vec<_> = lanes
        .map(|lane_id| LaneEntry { lane_id, seq: log.store.reserve(lane_id), weight: 1, note: RecordNote::new() })
        .collect();
    log.store.append(&lane_entries, &[&[7; 30_000]]);
    log.stop();
    assert_eq!(verify(&mut log.disk).unwrap().records, 1);
    assert_eq!(log.seqs().len(), 500);
}

#[test]
fn a_dropped_lane_that_is_used_again_never_repeats_a_seq() {
    let mut log = TestLog::new();
    let old = log.append(ORDERS, 100);
    log.store.drop_lane(ORDERS);
    log.stop();
    log.restart().unwrap();
    assert_eq!(log.store.lanes().count(), 0);
    assert!(log.store.reserve(ORDERS) >= old.end);
}

#[test]
fn damage_to_the_last_batch_after_a_clean_stop_is_not_taken_for_a_torn_write() {
    let mut log = TestLog::new();
    log.append(ORDERS, 3);
    log.stop();
    log.disk.flip_bit(Segment(1), 9600, 0).unwrap();
    assert_eq!(log.restart().unwrap_err().to_string(), "000000000001.segment, offset 9266: damaged record");

    assert_eq!(salvage(&mut log.disk).unwrap().problems.len(), 1);
    log.restart().unwrap();
    assert_eq!(log.seqs(), [0, 2]);
}

#[test]
fn a_damaged_record_in_a_sealed_segment_is_counted_and_never_delivered() {
    let mut log = TestLog::new();
    log.append(ORDERS, 100);
    log.stop();
    log.disk.flip_bit(Segment(1), 9600, 0).unwrap();
    log.restart().unwrap();
    let (found, lost) = contents(&mut log.store, &mut log.disk);
    assert_eq!((found.0.len(), lost), (99, 1));
}

#[test]
fn a_missing_segment_is_noticed_and_salvage_keeps_the_others() {
    for missing in 1..=3 {
        let mut log = TestLog::new();
        log.append(ORDERS, 150);
        log.stop();
        log.disk.perform(DiskOperation::Remove(Segment(missing))).unwrap();
        log.disk.perform(DiskOperation::SyncDirectory).unwrap();
        assert!(log.restart().unwrap_err().to_string().starts_with(&Segment(missing).to_string()));

        let intact = salvage(&mut log.disk).unwrap().records;
        log.restart().unwrap();
        assert_eq!(log.seqs().len() as u64, intact);
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut log = TestLog::new();
    let mut header = log.disk.perform(DiskOperation::read(1, 0, 28)).unwrap().to_vec();
    header[4] = 2;
    header.extend(crc32fast::hash(&header).to_le_bytes());
    log.disk.perform(DiskOperation::Write { file: Segment(1), offset: 0, bytes: header.clone().into() }).unwrap();
    log.disk.perform(DiskOperation::Sync(Segment(1))).unwrap();

    assert!(log.restart().unwrap_err().to_string().contains("format 2"));
    assert!(salvage(&mut log.disk).is_err());
    assert_eq!(log.disk.perform(DiskOperation::read(1, 0, 32)).unwrap(), header);
}

#[test]
fn a_log_in_real_files_survives_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let mut disk = FileDisk::open(&directory.path().join("logs/0")).unwrap();
    let mut log = TestLog { store: Store::open(&mut disk, small_segments()).unwrap(), ..TestLog::new() };
    log.append(ORDERS, 200);
    log.settle(ORDERS, 0..50);
    log.store.drive(&mut disk).unwrap();

    let mut store = Store::open(&mut disk, small_segments()).unwrap();
    assert!(contents(&mut store, &mut disk).0.0.into_values().map(|record| record.seq).eq(50..200));
}

#[test]
fn a_seq_near_overflow_is_damage_even_with_a_valid_checksum() {
    let mut log = TestLog::new();
    log.append(ORDERS, 2);
    log.store.reserve_at(AUDIT, u64::MAX - 1);
    log.store.append(&[LaneEntry { lane_id: AUDIT, seq: u64::MAX - 1, weight: 0, note: RecordNote::new() }], &[]);
    log.stop();
    assert!(log.restart().is_err());

    salvage(&mut log.disk).unwrap();
    log.restart().unwrap();
    assert_eq!(log.seqs(), [0, 1]);
}

#[test]
fn a_record_that_an_index_names_twice_is_fetched_once() {
    let mut log = TestLog::new();
    log.append(ORDERS, 100);
    log.stop();
    let bytes = log.disk.perform(DiskOperation::Read { file: Segment(1), offset: 0, length: 1 << 20 }).unwrap();
    let from = |offset: u32| &bytes[offset as usize..];
    let trailer_offset = bytes.len() as u32 - TRAILER_BYTES;
    let trailer = FooterTrailer::decode(1, trailer_offset, from(trailer_offset)).unwrap();
    let listing = &FooterDirectory::decode(1, trailer, from(trailer.directory_offset)).unwrap().listings[0];
    let page = decode_page(1, listing.offset, listing.first_seq, from(listing.offset)).unwrap();
    let mut entries = Vec::from_iter(page.map(|(seq, extent)| IndexEntry::new(seq, extent, 1)));
    entries[1] = entries[0];
    let mut footer = FooterBuilder::new(1, trailer.footer_offset, Default::default());
    footer.add(ORDERS, &entries);
    let file = Segment(1);
    let offset = trailer.footer_offset.into();
    let bytes = footer.finish(trailer.full_bytes, 0).0;
    log.disk.perform(DiskOperation::Write { file, offset, bytes }).unwrap();

    log.store.fetch(ORDERS, 0..3, 100_000);
    log.run_for(0);
    let Some(StoreEvent::Fetched { records, lost, .. }) = log.events.pop() else { panic!("the fetch is not answered") };
    assert_eq!((Vec::from_iter(records.iter().map(|record| record.seq)), lost), (vec![0, 2], 1));
}
