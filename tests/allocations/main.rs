//! A message that passes straight through allocates nothing.

mod rig;

use std::alloc::System;

use rig::{BURST, Workload};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use wire::amqp091::Properties;
use wire::value::{TableBuf, Value};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const BURSTS: usize = 100;

/// It is one test, because the count is that of the whole process.
#[test]
fn a_message_that_passes_straight_through_allocates_nothing() {
    let headers = Box::leak(TableBuf::from_iter([("trace", Value::text("abc")), ("attempt", Value::I32(1))]).into());
    let laden =
        Properties { headers: Some(TableBuf::as_table(headers)), message_id: Some(b"id"), ..Properties::default() };
    let small = Workload { body_bytes: 16, ..Workload::default() };
    let workloads = [
        small,
        Workload { body_bytes: 1024, acks: true, confirms: true, ..small },
        Workload { exchange: "amq.topic", properties: laden, ..small },
        Workload { exchange: "amq.fanout", acks: true, ..small },
    ];
    for workload in workloads {
        let mut shard = rig::start(1, workload).remove(0);
        (0..BURSTS).for_each(|_| shard.pass_burst());
        let region = Region::new(ALLOCATOR);
        (0..BURSTS).for_each(|_| shard.pass_burst());
        let count = region.change().allocations + region.change().reallocations;
        // Now and then an idle buffer is given back, and grows again. One for each burst would be too many.
        assert!(count < BURSTS / 2, "{count} allocations for {} messages of {workload:?}", BURSTS * BURST);
    }
}
