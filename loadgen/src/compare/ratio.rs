//! How many times better one broker did than another, how sure that is, and whether it decides anything.

use std::fmt;

use distrs::StudentsT;
use serde::Serialize;

use super::metric::number;

/// With fewer runs, next to nothing is known about their spread.
pub const MIN_RUNS: usize = 3;
/// A few runs can agree by chance, so their standard deviation is taken to be at least 1 %.
const MIN_DEVIATION: f64 = 0.01;

/// The first broker against another. Above 1, the first did better, whether more or less of the figure is better.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ratio {
    pub ratio: Option<f64>,
    pub interval: Option<RatioInterval>,
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// `high` may be infinite, which is `null` in JSON.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct RatioInterval {
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "verdict", content = "reason", rename_all = "kebab-case")]
pub enum Verdict {
    Better,
    Worse,
    Inconclusive(Doubt),
}

/// Why a ratio is inconclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Doubt {
    FailedRun,
    NotMeasured,
    /// A run with a message count ended too soon to be timed well.
    RunTooShort,
    MissedSchedule,
    /// The side that seems to be behind may have been held back by the generator.
    GeneratorBound,
    TooFewRepeats,
    IntervalIncludesOne,
}

impl Ratio {
    /// `doubt` is what speaks against a verdict, whatever the interval is. The interval is widened to hold `ratio`.
    pub fn new(ratio: Option<f64>, interval: Option<RatioInterval>, doubt: Option<Doubt>) -> Self {
        let ratio = ratio.filter(|ratio| ratio.is_normal());
        let interval = interval
            .zip(ratio)
            .map(|(RatioInterval { low, high }, ratio)| RatioInterval { low: low.min(ratio), high: high.max(ratio) });
        let verdict = match (doubt, ratio, interval) {
            (Some(doubt), ..) => Verdict::Inconclusive(doubt),
            (_, None, _) => Verdict::Inconclusive(Doubt::NotMeasured),
            (.., None) => Verdict::Inconclusive(Doubt::TooFewRepeats),
            (.., Some(interval)) if interval.low > 1.0 => Verdict::Better,
            (.., Some(interval)) if interval.high < 1.0 => Verdict::Worse,
            _ => Verdict::Inconclusive(Doubt::IntervalIncludesOne),
        };
        Self { ratio, interval, verdict }
    }
}

impl RatioInterval {
    /// The confidence interval for the ratio of the geometric means, by Welch's t-test on the logarithms. It is `None`
    /// if a side has too few values.
    pub fn of(numerators: &[f64], denominators: &[f64], confidence_percent: f64) -> Option<Self> {
        let (above, below) = (LogMean::of(numerators)?, LogMean::of(denominators)?);
        let variance = above.variance + below.variance;
        let degrees_of_freedom = variance.powi(2)
            / (above.variance.powi(2) / above.degrees_of_freedom + below.variance.powi(2) / below.degrees_of_freedom);
        let margin = StudentsT::ppf(0.5 + confidence_percent / 200.0, degrees_of_freedom) * variance.sqrt();
        let difference = above.mean - below.mean;
        Some(Self { low: (difference - margin).exp(), high: (difference + margin).exp() })
    }
}

/// The mean of some values' logarithms, and the variance of that mean.
struct LogMean {
    mean: f64,
    variance: f64,
    degrees_of_freedom: f64,
}

impl LogMean {
    fn of(values: &[f64]) -> Option<Self> {
        if values.len() < MIN_RUNS || values.iter().any(|value| *value <= 0.0) {
            return None;
        }
        let count = values.len() as f64;
        let degrees_of_freedom = count - 1.0;
        let mean = values.iter().map(|value| value.ln()).sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value.ln() - mean).powi(2)).sum();
        let variance = (squares / degrees_of_freedom).max(MIN_DEVIATION.powi(2)) / count;
        Some(Self { mean, variance, degrees_of_freedom })
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = |low: f64, high: f64| {
            if high.is_finite() {
                format!("{} to {}", number(low), number(high))
            } else {
                format!("{} or more", number(low))
            }
        };
        match (self.verdict, self.ratio.zip(self.interval)) {
            (Verdict::Better, Some((ratio, RatioInterval { low, high }))) => {
                write!(f, "{}× better ({})", number(ratio), span(low, high))
            }
            (Verdict::Worse, Some((ratio, RatioInterval { low, high }))) => {
                write!(f, "{}× worse ({})", number(1.0 / ratio), span(1.0 / high, 1.0 / low))
            }
            (Verdict::Inconclusive(Doubt::IntervalIncludesOne), Some((_, RatioInterval { low, high }))) => {
                write!(f, "inconclusive ({})", span(low, high))
            }
            (Verdict::Inconclusive(Doubt::FailedRun), _) => write!(f, "inconclusive: a run failed"),
            (Verdict::Inconclusive(Doubt::RunTooShort), _) => write!(f, "inconclusive: run too short"),
            (Verdict::Inconclusive(Doubt::MissedSchedule), _) => write!(f, "inconclusive: missed schedule"),
            (Verdict::Inconclusive(Doubt::GeneratorBound), _) => write!(f, "inconclusive: generator-bound"),
            (Verdict::Inconclusive(Doubt::TooFewRepeats), _) => write!(f, "inconclusive: too few repeats"),
            _ => write!(f, "inconclusive: not measured"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ratio(ours: &[f64], theirs: &[f64]) -> Ratio {
        Ratio::new(Some(ours[0] / theirs[0]), RatioInterval::of(ours, theirs, 99.0), None)
    }

    /// In how many of 2,000 comparisons a broker is found better or worse, if its runs vary by up to 15 %.
    fn verdicts(true_ratio: f64, repeats: usize) -> usize {
        let mut random = fastrand::Rng::with_seed(1);
        let mut runs = |level: f64| {
            let mut noise = || (0..3).map(|_| 0.1 * random.f64() - 0.05).sum::<f64>();
            (0..repeats).map(|_| level * (1.0 + noise())).collect::<Vec<_>>()
        };
        (0..2000).filter(|_| !matches!(ratio(&runs(true_ratio), &runs(1.0)).verdict, Verdict::Inconclusive(_))).count()
    }

    #[test]
    fn a_broker_beside_itself_gets_a_verdict_in_at_most_one_comparison_of_a_hundred() {
        for repeats in [3, 5, 10] {
            assert!(verdicts(1.0, repeats) <= 20, "{repeats} repeats: {}", verdicts(1.0, repeats));
        }
    }

    #[test]
    fn a_real_difference_is_found_and_more_repeats_find_a_smaller_one() {
        assert!(verdicts(2.0, 3) > 1950);
        assert!(verdicts(1.2, 3) < 1500);
        assert!(verdicts(1.2, 10) > 1950);
    }

    #[test]
    fn the_interval_is_that_of_the_t_table() {
        // The logarithms have a deviation of 0.1 on both sides. For 99 % and 4 degrees of freedom, t is 4.604.
        let runs = [0.0, -0.1, 0.1].map(f64::exp);
        let high = RatioInterval::of(&runs, &runs, 99.0).unwrap().high;
        assert!((high.ln() - 4.604 * 0.1 * (2.0f64 / 3.0).sqrt()).abs() < 1e-4, "{high}");
    }

    #[test]
    fn a_ratio_reads_with_its_interval_or_with_the_reason_for_doubt() {
        let text = |ours: &[f64], theirs: &[f64]| ratio(ours, theirs).to_string();
        assert_eq!(text(&[30.0; 3], &[10.0; 3]), "3.00× better (2.89 to 3.11)");
        assert_eq!(text(&[10.0; 3], &[30.0; 3]), "3.00× worse (2.89 to 3.11)");
        assert_eq!(text(&[101.0; 3], &[100.0; 3]), "inconclusive (0.973 to 1.05)");
        assert_eq!(text(&[30.0; 2], &[10.0; 3]), "inconclusive: too few repeats");
    }
}
