//! Measures how long a leader takes to commit an entry.

use crate::id::Millis;

/// Times one entry after another. Entries that are appended while one is being timed are not measured.
#[derive(Default)]
pub struct CommitTimer {
    /// The index of the entry that is being timed, and when it was appended.
    timed: Option<(u64, Millis)>,
    latency: Millis,
}

impl CommitTimer {
    /// Takes the leader's last index and commit index, each time that its group has run.
    pub fn follow(&mut self, last_index: u64, commit_index: u64, now: Millis) {
        if let Some((_, appended_at)) = self.timed.take_if(|(index, _)| *index <= commit_index) {
            self.latency = now.saturating_sub(appended_at);
        } else if self.timed.is_none() && last_index > commit_index {
            self.timed = Some((last_index, now));
        }
    }

    /// The latest measurement.
    pub fn latency(&self) -> Millis {
        self.latency
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latency_is_the_time_from_an_append_to_its_commit() {
        let mut timer = CommitTimer::default();
        timer.follow(5, 4, 100);
        timer.follow(6, 4, 103);
        assert_eq!(timer.latency(), 0);
        timer.follow(6, 6, 107);
        timer.follow(6, 6, 900);
        assert_eq!(timer.latency(), 7);
    }
}
