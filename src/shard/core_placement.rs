//! Decides whether shards are pinned, and to which cores.
//!
//! A pinned shard cannot move away from another busy process. So shards are pinned only to cores that are the broker's
//! own, and are otherwise left to the scheduler. Several brokers on one host then never crowd onto its first cores.

use std::{fs, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// A core as Linux counts them, which may be one of several hardware threads of a physical core.
#[derive(Clone, Copy, Debug)]
struct LogicalCore {
    id: usize,
    /// The id of the first hardware thread of the same physical core.
    physical_core: usize,
}

/// The share of the host's processors that this process has been given.
#[derive(Debug)]
pub struct CpuAllowance {
    /// The cores in the process's affinity, which a cpuset limits too.
    cores: Vec<LogicalCore>,
    /// Whether the host has further cores, which the process may not use.
    is_part_of_host: bool,
    /// Whether a CPU quota gives the process less time than `cores` have.
    is_rationed: bool,
}

/// Where the shards and their disk work run.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct CorePlacement {
    /// The core of each shard, or none if the shards are not pinned.
    pub shard_cores: Vec<usize>,
    /// The cores for disk work: those without a shard, or all if each has one. None if the shards are not pinned.
    pub disk_cores: Vec<usize>,
}

impl CpuAllowance {
    /// Must be called on a thread that is not pinned. Without `/sys`, every core counts as a physical one, and the host
    /// is taken to have no others.
    pub fn observe() -> Self {
        let read_list = |file: &str| {
            parse_core_list(&fs::read_to_string(format!("/sys/devices/system/cpu/{file}")).unwrap_or_default())
        };
        let affinity = sched_getaffinity(None).unwrap_or_default();
        let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&id| affinity.is_set(id)).map(|id| {
            let siblings = read_list(&format!("cpu{id}/topology/thread_siblings_list"));
            LogicalCore { id, physical_core: siblings.first().copied().unwrap_or(id) }
        }));
        Self {
            is_part_of_host: read_list("online").len() > cores.len(),
            is_rationed: thread::available_parallelism().is_ok_and(|usable| usable.get() < cores.len()),
            cores,
        }
    }

    /// The cores are the broker's own if it may use all their time, and either has been confined to them or has a shard
    /// for each. Shards take one hardware thread of every physical core before they take a second.
    pub fn place(&self, shards: usize) -> CorePlacement {
        let owns_cores = !self.is_rationed && (self.is_part_of_host || shards == self.cores.len());
        if !owns_cores || shards > self.cores.len() {
            return CorePlacement::default();
        }
        let mut cores = self.cores.clone();
        cores.sort_by_cached_key(|core| {
            self.cores.iter().filter(|other| other.physical_core == core.physical_core && other.id < core.id).count()
        });
        let mut shard_cores = Vec::from_iter(cores.iter().map(|core| core.id));
        let spare_cores = shard_cores.split_off(shards);
        let disk_cores = if spare_cores.is_empty() { shard_cores.clone() } else { spare_cores };
        CorePlacement { shard_cores, disk_cores }
    }
}

/// Lets the calling thread run only on `cores`, if there are any. This is only for speed, so a failure is just logged.
pub fn confine_this_thread(cores: &[usize]) {
    let mut set = CpuSet::new();
    for &core in cores {
        set.set(core);
    }
    if !cores.is_empty()
        && let Err(error) = sched_setaffinity(None, &set)
    {
        tracing::warn!(thread = thread::current().name(), ?cores, %error, "cannot pin a thread to its cores");
    }
}

/// Parses the kernel's notation for a set of cores, such as `0-3,8`.
fn parse_core_list(text: &str) -> Vec<usize> {
    let ranges = text.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A whole host without a quota, on which the cores 0 and 1, 2 and 3, and so on share a physical core.
    fn host(ids: &[usize]) -> CpuAllowance {
        let cores = ids.iter().map(|&id| LogicalCore { id, physical_core: id / 2 * 2 }).collect();
        CpuAllowance { cores, is_part_of_host: false, is_rationed: false }
    }

    fn cpuset(ids: &[usize]) -> CpuAllowance {
        CpuAllowance { is_part_of_host: true, ..host(ids) }
    }

    fn pinned(shard_cores: &[usize], disk_cores: &[usize]) -> CorePlacement {
        CorePlacement { shard_cores: shard_cores.into(), disk_cores: disk_cores.into() }
    }

    #[test]
    fn a_shard_for_every_core_of_the_host_is_pinned() {
        assert_eq!(host(&[0, 1, 2, 3]).place(4), pinned(&[0, 2, 1, 3], &[0, 2, 1, 3]));
    }

    #[test]
    fn fewer_shards_than_the_host_has_cores_are_left_to_the_scheduler() {
        assert_eq!(host(&[0, 1, 2, 3]).place(1), CorePlacement::default());
        assert_eq!(host(&[0, 1, 2, 3]).place(3), CorePlacement::default());
    }

    #[test]
    fn in_a_cpuset_every_physical_core_gets_a_shard_before_any_gets_two() {
        assert_eq!(cpuset(&[4, 5, 6, 7]).place(2), pinned(&[4, 6], &[5, 7]));
        assert_eq!(cpuset(&[4, 5, 6, 7]).place(3), pinned(&[4, 6, 5], &[7]));
        assert_eq!(cpuset(&[2, 3, 5]).place(2), pinned(&[2, 5], &[3]));
    }

    #[test]
    fn under_a_quota_the_cores_are_shared_even_in_a_cpuset() {
        for allowance in [host(&[0, 1, 2, 3]), cpuset(&[4, 5, 6, 7])] {
            let rationed = CpuAllowance { is_rationed: true, ..allowance };
            assert_eq!([rationed.place(2), rationed.place(4)], [CorePlacement::default(), CorePlacement::default()]);
        }
    }

    #[test]
    fn shards_that_outnumber_the_cores_are_not_pinned() {
        assert_eq!(cpuset(&[0, 1]).place(3), CorePlacement::default());
        assert_eq!(host(&[]).place(1), CorePlacement::default());
    }

    #[test]
    fn the_kernels_lists_of_cores_are_read() {
        assert_eq!(parse_core_list("0-2,8,10-11\n"), [0, 1, 2, 8, 10, 11]);
        assert_eq!(parse_core_list(""), [0; 0]);
    }
}
