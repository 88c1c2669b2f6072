//! The limits of memory and of free disk space, which may depend on how much memory there is.

/// The limits on memory and free disk space. Each is a size or a share of the memory, and a size takes precedence.
#[derive(Default)]
pub struct MemorySettings {
    pub(super) total_bytes: Option<u64>,
    pub(super) limit_bytes: Option<u64>,
    pub(super) limit_share: f64,
    pub(super) disk_free_bytes: Option<u64>,
    pub(super) disk_free_share: Option<f64>,
}

impl MemorySettings {
    pub fn limit_bytes(&self) -> Result<u64, sysinfo::Error> {
        self.limit_bytes.map_or_else(|| self.share(self.limit_share), Ok)
    }

    pub fn disk_free_limit_bytes(&self) -> Result<u64, sysinfo::Error> {
        match (self.disk_free_bytes, self.disk_free_share) {
            (None, Some(share)) => self.share(share),
            (bytes, _) => Ok(bytes.unwrap_or(50 << 20)),
        }
    }

    fn share(&self, share: f64) -> Result<u64, sysinfo::Error> {
        Ok((self.total_bytes.map_or_else(available_memory, Ok)? as f64 * share) as u64)
    }
}

/// The memory limit of the process's cgroup, or else the memory of the machine.
fn available_memory() -> Result<u64, sysinfo::Error> {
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
