//! Writes a percentile distribution for HdrHistogram's plotter. Values are in milliseconds, as the plotter assumes.

use crate::Latencies;

const TICKS_PER_HALF_DISTANCE: u32 = 5;
const NS_PER_MS: f64 = 1e6;
/// The number of sub-buckets in a histogram with three significant digits.
const SUB_BUCKETS: u32 = 2048;

pub fn render(latency: &Latencies) -> String {
    let histogram = latency.nanoseconds();
    let mut text = format!("{:>12} {:>14} {:>10} {:>14}\n\n", "Value", "Percentile", "TotalCount", "1/(1-Percentile)");
    let mut count = 0;
    for step in histogram.iter_quantiles(TICKS_PER_HALF_DISTANCE) {
        count += step.count_since_last_iteration();
        let value = step.value_iterated_to() as f64 / NS_PER_MS;
        let quantile = step.quantile_iterated_to();
        let inverse = if quantile < 1.0 { format!(" {:14.2}", 1.0 / (1.0 - quantile)) } else { String::new() };
        text += &format!("{value:12.6} {quantile:2.12} {count:10}{inverse}\n");
    }
    let [mean, deviation, max] = [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|ns| ns / NS_PER_MS);
    text += &format!("#[Mean    = {mean:12.6}, StdDeviation   = {deviation:12.6}]\n");
    text += &format!("#[Max     = {max:12.6}, Total count    = {:12}]\n", histogram.len());
    text + &format!("#[Buckets = {:12}, SubBuckets     = {SUB_BUCKETS:12}]\n", histogram.buckets())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_climb_to_the_last_message() {
        let mut latency = Latencies::default();
        latency.record(1000, 3);
        latency.record(2000, 1);
        let text = render(&latency);
        let rows = text.lines().skip(2).filter(|line| !line.starts_with('#'));
        let rows: Vec<Vec<_>> = rows.map(|line| line.split_whitespace().collect()).collect();
        assert_eq!(rows[5], ["0.001000", "0.500000000000", "3", "2.00"]);
        assert_eq!(rows.last().unwrap(), &["0.002000", "1.000000000000", "4"]);
    }
}
