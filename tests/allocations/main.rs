//! A message that passes straight through allocates nothing.

mod in_memory_shard;

use std::alloc::System;

use in_memory_shard::{BURST, Workload};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use wire::amqp091::Properties;
use wire::value::{TableBuf, Value};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const BURSTS: usize = 100;

/// All workloads are in one test, because allocations are counted for the whole process.
#[test]
fn a_message_that_passes_straight_through_allocates_nothing() {
    let headers = Box::leak(TableBuf::from_iter([("trace", Value::text("abc")), ("attempt", Value::I32(1))]).into());
    let with_headers =
        Properties { headers: Some(TableBuf::as_table(headers)), message_id: Some(b"id"), ..Properties::default() };
    let small = Workload { body_bytes: 16, ..Workload::default() };
    let workloads = [
        small,
        Workload { body_bytes: 1024, acks: true, confirms: true, ..small },
        Workload { exchange: "amq.topic", properties: with_headers, ..small },
        Workload { exchange: "amq.fanout", acks: true, ..small },
    ];
    for workload in workloads {
        let mut shard = in_memory_shard::start(1, workload).remove(0);
        for _ in 0..BURSTS {
            shard.pass_burst();
        }
        let region = Region::new(ALLOCATOR);
        for _ in 0..BURSTS {
            shard.pass_burst();
        }
        let count = region.change().allocations + region.change().reallocations;
        // Now and then an idle buffer is given back, and grows again. One for each burst would be too many.
        assert!(count < BURSTS / 2, "{count} allocations for {} messages of {workload:?}", BURSTS * BURST);
    }
}
