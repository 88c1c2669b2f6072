//! `results.csv`: a row for each run.

use super::results::{Results, Run};
use crate::csv_file::text_cell;

/// A column's title and its value.
type Column = (&'static str, fn(&Run) -> Option<f64>);

const COLUMNS: [Column; 9] = [
    ("messages_per_s", |run| Some(run.messages_per_s)),
    ("p50_us", |run| Some(run.p50_us)),
    ("p99_us", |run| Some(run.p99_us)),
    ("confirm_p50_us", |run| run.confirm_p50_us),
    ("confirm_p99_us", |run| run.confirm_p99_us),
    ("cpu_us_per_message", |run| run.cpu_us_per_message),
    ("peak_resident_bytes", |run| run.peak_resident_bytes.map(|bytes| bytes as f64)),
    ("generator_busy", |run| run.generator_busy),
    ("send_delay_p99_us", |run| run.send_delay_p99_us),
];

pub fn render(results: &Results) -> csv::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["workload", "broker", "run", "mark"].into_iter().chain(COLUMNS.map(|(title, _)| title)))?;
    for case in &results.workloads {
        for series in &case.series {
            for (number, run) in (1u32..).zip(&series.runs) {
                let mark = run.mark.map_or("", |mark| mark.name());
                let texts = [text_cell(&case.name), text_cell(&series.broker), number.to_string(), mark.into()];
                let figures = COLUMNS.map(|(_, value)| value(run).map(|value| value.to_string()).unwrap_or_default());
                writer.write_record(texts.iter().chain(&figures))?;
            }
        }
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}
