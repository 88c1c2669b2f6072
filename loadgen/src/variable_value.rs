//! A value that changes in steps, such as the size with `--variable-size`. After the last step comes the first again.

use std::time::Duration;

/// A value, and how long it holds.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub value: u32,
    pub duration: Duration,
}

#[derive(Clone)]
pub enum VariableValue {
    Constant(u64),
    Steps { steps: Vec<Step>, cycle_ns: u64 },
}

impl VariableValue {
    /// The value is `constant` if there are no steps.
    pub fn new(steps: Vec<Step>, constant: u32) -> Self {
        match steps.iter().fold(0, |sum: u64, step| sum.saturating_add(step.duration.as_nanos() as u64)) {
            0 => Self::Constant(constant.into()),
            cycle_ns => Self::Steps { steps, cycle_ns },
        }
    }

    /// The value at a time since the start of the run.
    #[inline]
    pub fn at(&self, time_ns: u64) -> u64 {
        match self {
            Self::Constant(value) => *value,
            Self::Steps { steps, cycle_ns } => value_within(steps, Duration::from_nanos(time_ns % cycle_ns)),
        }
    }

    pub fn least(&self) -> u64 {
        match self {
            Self::Constant(value) => *value,
            Self::Steps { steps, .. } => steps.iter().map(|step| step.value.into()).fold(u64::MAX, u64::min),
        }
    }

    pub fn most(&self) -> u64 {
        match self {
            Self::Constant(value) => *value,
            Self::Steps { steps, .. } => steps.iter().map(|step| step.value.into()).fold(0, u64::max),
        }
    }
}

/// `offset` is less than the steps last together.
fn value_within(steps: &[Step], mut offset: Duration) -> u64 {
    let mut index = 0;
    while offset >= steps[index].duration {
        offset -= steps[index].duration;
        index += 1;
    }
    steps[index].value.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_repeat() {
        let step = |value, seconds| Step { value, duration: Duration::from_secs(seconds) };
        let sizes = VariableValue::new(vec![step(100, 2), step(7, 1)], 0);
        assert_eq!([0, 1, 2, 3, 5].map(|second| sizes.at(second * 1_000_000_000)), [100, 100, 7, 100, 7]);
    }
}
