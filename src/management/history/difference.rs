//! The difference between two samples of one object.

use serde::{Deserialize, Serialize};

use crate::statistics::{Histogram, Traffic};

/// A set of figures that is sampled as a whole. It has at most 256 numbers.
pub trait Sampled: Copy + Default + PartialEq {
    /// How many of the first numbers are gauges, such as a queue's length. The others are counters.
    const GAUGES: usize = 0;

    fn numbers(&mut self) -> impl Iterator<Item = &mut u64>;
}

impl<const N: usize> Sampled for [u64; N]
where
    Self: Default,
{
    fn numbers(&mut self) -> impl Iterator<Item = &mut u64> {
        self.iter_mut()
    }
}

impl Sampled for Traffic {
    fn numbers(&mut self) -> impl Iterator<Item = &mut u64> {
        self.counts_mut().iter_mut()
    }
}

impl Sampled for Histogram {
    fn numbers(&mut self) -> impl Iterator<Item = &mut u64> {
        self.buckets.iter_mut()
    }
}

/// Only the first of the two may have gauges.
impl<A: Sampled, B: Sampled> Sampled for (A, B) {
    const GAUGES: usize = A::GAUGES;

    fn numbers(&mut self) -> impl Iterator<Item = &mut u64> {
        const { assert!(B::GAUGES == 0) };
        self.0.numbers().chain(self.1.numbers())
    }
}

/// The index of each number that has changed, with the amount of its change.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Difference(Vec<(u8, i64)>);

impl Difference {
    pub fn between<T: Sampled>(mut before: T, mut after: T) -> Self {
        let amounts = before.numbers().zip(after.numbers()).map(|(before, after)| after.wrapping_sub(*before) as i64);
        Self((0..=u8::MAX).zip(amounts).filter(|(_, amount)| *amount != 0).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds another difference of the same object.
    pub fn add(&mut self, other: &Self) {
        for &(index, amount) in &other.0 {
            match self.0.binary_search_by_key(&index, |(index, _)| *index) {
                Ok(place) => self.0[place].1 = self.0[place].1.wrapping_add(amount),
                Err(place) => self.0.insert(place, (index, amount)),
            }
        }
        self.0.retain(|(_, amount)| *amount != 0);
    }

    /// The figures as they were before the last `share` of the time in which this difference arose. Counters are taken
    /// to have risen evenly in that time, and gauges to have kept their earlier value until its end.
    pub fn undo<T: Sampled>(&self, mut figures: T, share: f64) -> T {
        let mut changes = self.0.iter().peekable();
        for (index, number) in figures.numbers().enumerate() {
            if let Some(&(_, amount)) = changes.next_if(|(changed, _)| usize::from(*changed) == index) {
                let undone = if index < T::GAUGES || share >= 1.0 { amount } else { (amount as f64 * share) as i64 };
                *number = number.saturating_add_signed(undone.wrapping_neg());
            }
        }
        figures
    }
}
