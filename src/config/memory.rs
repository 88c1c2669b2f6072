//! The thresholds of the memory alarm and the disk alarm.

/// The settings `vm_memory_high_watermark` and `disk_free_limit`. Each is an absolute size or a multiple of the total
/// memory (its `share`). An absolute size takes precedence.
#[derive(Default)]
pub struct MemorySettings {
    /// Overrides the detected total memory.
    pub(super) total_bytes: Option<u64>,
    pub(super) limit_bytes: Option<u64>,
    pub(super) limit_share: f64,
    pub(super) disk_free_bytes: Option<u64>,
    pub(super) disk_free_share: Option<f64>,
}

impl MemorySettings {
    /// As in RabbitMQ, the limit is at most the total memory.
    pub fn limit_bytes(&self) -> Result<u64, sysinfo::Error> {
        Ok(self.limit_bytes.map_or_else(|| self.share_of_total(self.limit_share), Ok)?.min(self.total_bytes()?))
    }

    pub fn disk_free_limit_bytes(&self) -> Result<u64, sysinfo::Error> {
        match (self.disk_free_bytes, self.disk_free_share) {
            (None, Some(share)) => self.share_of_total(share),
            (bytes, _) => Ok(bytes.unwrap_or(50 << 20)),
        }
    }

    pub fn total_bytes(&self) -> Result<u64, sysinfo::Error> {
        self.total_bytes.map_or_else(detect_total_memory, Ok)
    }

    fn share_of_total(&self, share: f64) -> Result<u64, sysinfo::Error> {
        Ok((self.total_bytes()? as f64 * share) as u64)
    }
}

/// The memory limit of the process's cgroup, or else the memory of the machine.
fn detect_total_memory() -> Result<u64, sysinfo::Error> {
    let mut system = sysinfo::System::new()?;
    system.refresh_memory();
    let this = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(
        sysinfo::ProcessesToUpdate::Some(&[this]),
        false,
        sysinfo::ProcessRefreshKind::nothing(),
    );
    let cgroup = system.process(this).and_then(sysinfo::Process::cgroup_limits);
    Ok(cgroup.map_or(system.total_memory(), |limits| limits.total_memory))
}
