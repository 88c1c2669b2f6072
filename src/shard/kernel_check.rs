//! Checks that the kernel lets shards use io_uring, and tells an operator what to do if it does not.
//!
//! The check tries the features and does not compare versions, because distributions add features to older kernels.

use std::{fs, io};

use io_uring::{IoUring, Probe};
use rustix::process::{Resource, getegid, getgroups, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// The locked memory that a shard needs. glommio refuses to start with less, and no shard locks more.
const LOCKED_KIB_PER_SHARD: u64 = 512;

const SECCOMP: &str = "a seccomp filter is in force, and the default ones of containers forbid io_uring: take \
    springhare's packaging/seccomp.json, in Docker with `--security-opt seccomp=FILE` and in Kubernetes as a \
    `Localhost` seccompProfile, or under systemd add `SystemCallFilter=@aio`";
const DISABLED: &str = "kernel.io_uring_disabled is 2: on the host, run `sysctl kernel.io_uring_disabled=0`, or set it \
    to 1 and kernel.io_uring_group to the id of a group of this user";
const ONLY_FOR_GROUP: &str = "kernel.io_uring_disabled is 1, and this user is not in kernel.io_uring_group: on the \
    host, run `sysctl kernel.io_uring_group=GID` with the id of a group of this user";
const NOT_BUILT: &str = "this kernel has no io_uring: it needs Linux 6.1 or later, built with CONFIG_IO_URING";
const SECURITY_MODULE: &str =
    "see whether the audit log has a refusal by SELinux or AppArmor, and allow io_uring there";
const DESCRIPTORS: &str = "raise `ulimit -n`, or run fewer shards with --shards";

/// Makes each of io_uring's three system calls, on a ring with the newest feature that shards use.
pub fn check() -> io::Result<()> {
    if getrlimit(Resource::Memlock).current.is_some_and(|bytes| bytes < LOCKED_KIB_PER_SHARD << 10) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    let ring: IoUring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(2)?;
    ring.submitter().register_probe(&mut Probe::new())?;
    ring.submit().map(drop)
}

/// The advice for an operator after this error in setting up an io_uring.
pub fn remedy(error: &io::Error) -> String {
    KernelRestrictions::observe().remedy(error)
}

/// The settings of the kernel and of this process that can forbid io_uring.
#[derive(Default)]
struct KernelRestrictions {
    release: String,
    has_seccomp_filter: bool,
    /// `kernel.io_uring_disabled`, which kernels before 6.6 do not have.
    disabled: Option<i64>,
    /// Whether the process is exempt from `kernel.io_uring_disabled=1`, by its group or by a capability.
    is_exempt: bool,
}

impl KernelRestrictions {
    fn observe() -> Self {
        let sysctl = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse::<i64>().ok();
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let allowed_group = sysctl("io_uring_group");
        let groups = getgroups().unwrap_or_default();
        Self {
            release: rustix::system::uname().release().to_string_lossy().into(),
            has_seccomp_filter: status.lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"])),
            disabled: sysctl("io_uring_disabled"),
            is_exempt: groups.into_iter().chain([getegid()]).any(|group| allowed_group == Some(group.as_raw().into()))
                || capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN)),
        }
    }

    fn remedy(&self, error: &io::Error) -> String {
        if error.kind() == io::ErrorKind::OutOfMemory {
            return format!(
                "allow {LOCKED_KIB_PER_SHARD} KiB of locked memory for each shard, with `ulimit -l`, systemd's \
                 `LimitMEMLOCK=` or Docker's `--ulimit memlock=`"
            );
        }
        // The sysctl is checked first because it is certain to refuse, while a seccomp filter may be one that allows
        // io_uring.
        match (error.raw_os_error().unwrap_or_default(), self.disabled) {
            (libc::EINVAL, _) => return format!("it needs Linux 6.1 or later, and this is {}", self.release),
            (libc::EMFILE | libc::ENFILE, _) => DESCRIPTORS,
            (libc::EPERM, Some(2)) => DISABLED,
            (libc::EPERM, Some(1)) if !self.is_exempt => ONLY_FOR_GROUP,
            (libc::EPERM | libc::ENOSYS, _) if self.has_seccomp_filter => SECCOMP,
            (libc::ENOSYS, _) => NOT_BUILT,
            _ => SECURITY_MODULE,
        }
        .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_put_down_to_what_is_in_force() {
        for (errno, disabled, is_exempt, has_seccomp_filter, remedy) in [
            (libc::EPERM, Some(2), true, true, DISABLED),
            (libc::EPERM, Some(1), false, true, ONLY_FOR_GROUP),
            (libc::EPERM, Some(1), true, true, SECCOMP),
            (libc::EPERM, None, false, true, SECCOMP),
            (libc::ENOSYS, Some(2), false, true, SECCOMP),
            (libc::ENOSYS, None, false, false, NOT_BUILT),
            (libc::EACCES, Some(0), false, true, SECURITY_MODULE),
            (libc::EMFILE, Some(0), false, true, DESCRIPTORS),
        ] {
            let restrictions = KernelRestrictions { disabled, is_exempt, has_seccomp_filter, ..Default::default() };
            assert_eq!(restrictions.remedy(&io::Error::from_raw_os_error(errno)), remedy);
        }
    }
}
