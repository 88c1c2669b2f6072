//! The file of `--output-file`: a row for each second, with PerfTest's columns and those of `--rpc`.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::{Error, Flag, Interval, Latencies, Workload};

const RATES: [&str; 5] = ["published", "returned", "confirmed", "nacked", "received"];
const PERCENTILES: [(&str, f64); 5] =
    [("min", 0.0), ("median", 50.0), ("75th p.", 75.0), ("95th p.", 95.0), ("99th p.", 99.0)];

pub struct CsvFile {
    path: PathBuf,
    writer: csv::Writer<File>,
    id: String,
    /// Which of the [`RATES`] the workload has. The other cells stay empty.
    has_rate: [bool; 5],
    has_round_trip: bool,
    /// The first error in writing. It does not stop the run.
    result: csv::Result<()>,
}

impl CsvFile {
    pub fn create(path: &Path, id: &str, workload: &Workload) -> Result<Self, Error> {
        let writer =
            csv::Writer::from_path(path).map_err(|error| Error::Write { path: path.into(), source: error.into() })?;
        let publishes = workload.producers > 0;
        let confirms = publishes && (workload.confirm.is_some() || workload.producer_tx_size > 0);
        let returns = publishes && workload.flags.contains(&Flag::Mandatory);
        let has_rate = [publishes, returns, confirms, confirms, workload.consumers > 0];
        let has_round_trip = workload.rpc.is_some();
        let mut file = Self { path: path.into(), writer, id: text_cell(id), has_rate, has_round_trip, result: Ok(()) };

        let mut head = vec!["id".into(), "time (s)".into()];
        head.extend(RATES.map(|rate| format!("{rate} (msg/s)")));
        for kind in ["consumer", "confirm"].into_iter().chain(has_round_trip.then_some("round trip")) {
            head.extend(PERCENTILES.map(|(name, _)| format!("{name} {kind} latency (µs)")));
        }
        file.write(&head);
        Ok(file)
    }

    pub fn add(&mut self, interval: &Interval) {
        let stats = &interval.stats;
        let mut row = vec![self.id.clone(), format!("{:.3}", interval.end.as_secs_f64())];
        let counts = [stats.sent, stats.returned, stats.confirmed, stats.nacked, stats.received];
        for (count, is_shown) in counts.into_iter().zip(self.has_rate) {
            row.push(if is_shown { format!("{:.0}", interval.rate(count)) } else { String::new() });
        }
        row.extend([&stats.latency, &stats.confirm_latency].into_iter().flat_map(percentile_cells));
        if self.has_round_trip {
            row.extend(percentile_cells(&stats.round_trip));
        }
        self.write(&row);
    }

    /// Reports an error that an earlier write has met.
    pub fn finish(self) -> Result<(), Error> {
        self.result.map_err(|error| Error::Write { path: self.path, source: error.into() })
    }

    fn write(&mut self, row: &[String]) {
        if self.result.is_ok() {
            self.result = self.writer.write_record(row).and_then(|()| Ok(self.writer.flush()?));
        }
    }
}

fn percentile_cells(times: &Latencies) -> [String; 5] {
    PERCENTILES
        .map(|(_, at)| if times.nanoseconds().is_empty() { String::new() } else { format!("{:.0}", times.at_us(at)) })
}

/// A user's text as a cell. An apostrophe keeps a spreadsheet from taking it for a formula.
pub fn text_cell(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.into() }
}
