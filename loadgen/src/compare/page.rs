//! The report as one page, with no script and nothing to fetch.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::metric::{CPU, MEMORY, RATE, number};
use super::plots;
use super::results::{Case, Results, Series};
use super::standard_workload::{Goal, SWEEP};
use super::tables::{self, Table};

const STYLE: &str = include_str!("page.css");

pub fn render(results: &Results) -> Markup {
    let title = results.brokers.iter().map(|broker| broker.name.as_str()).collect::<Vec<_>>().join(" beside ");
    let settings = &results.settings;
    let sweep = results.with_goal(Goal::Sweep);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (title) }
                p.aside {
                    (settings.started) " · " (results.machine.cpu) " · "
                    (settings.repeats) " × " (settings.time_s) " s for each workload and broker"
                }
                @for problem in results.problems() { p.problem { (problem) } }
                @for caveat in results.caveats() { p.caveat { (caveat) } }
                h2 { "Summary" }
                (table(&described(tables::summary(results), results)))
                @for footnote in tables::footnotes(results) { p.aside { (footnote) } }
                @if results.workloads.iter().flat_map(|case| &case.series).any(Series::is_persistent) {
                    @for broker in &results.brokers {
                        p.aside { "Does " (broker.name) " sync before a confirm? " (broker.syncs_before_a_confirm) }
                    }
                }
                (throughput(results))
                (latency(results))
                @if !sweep.is_empty() {
                    h2 { "Up to saturation" }
                    p { "One publisher sends 256 B at a rising rate, until less than 95 % of it comes through." }
                    div.charts { (plots::sweep(&sweep)) }
                }
                h2 { "All figures" }
                (table(&tables::details(results)))
                (method(results))
            }
        }
    }
}

/// Adds a column that describes each workload. The page has room for it, and the terminal does not.
fn described(mut table: Table, results: &Results) -> Table {
    table.head.insert(1, "what it is".into());
    for row in &mut table.rows {
        let is_named = |case: &&Case| case.name == row[0] || case.goal == Goal::Sweep && row[0] == SWEEP;
        row.insert(1, results.workloads.iter().find(is_named).map(|case| case.about.clone()).unwrap_or_default());
    }
    Table { text_columns: table.text_columns + 1, ..table }
}

fn table(table: &Table) -> Markup {
    let is_number = |column| column >= table.text_columns;
    html! {
        div.scroll { table {
            tr {
                @for (column, cell) in table.head.iter().enumerate() { th.number[is_number(column)] { (cell) } }
            }
            @for row in &table.rows {
                tr.continued[row[0].is_empty()] {
                    @for (column, cell) in row.iter().enumerate() { td.number[is_number(column)] { (cell) } }
                }
            }
        } }
    }
}

fn throughput(results: &Results) -> Markup {
    let cases: Vec<_> = results.workloads.iter().filter(|case| case.goal != Goal::Sweep).collect();
    html! {
        @if !cases.is_empty() {
            h2 { "Throughput and its cost" }
            p { "A bar is the median of the runs, and its whisker spans them all. Each workload has its own scale." }
            p {
                @for (colour, broker) in results.brokers.iter().enumerate() {
                    span.key { span class={ "c" (colour) } { "■ " } (broker.name) }
                }
            }
            div.charts {
                (plots::bars("Throughput", "messages a second; longer is better", &RATE, &cases))
                @if results.brokers.iter().any(|broker| broker.process.is_some()) {
                    (plots::bars("CPU time", "µs of the broker for each message; shorter is better", &CPU, &cases))
                    (plots::bars("Memory", "peak resident MiB, with what earlier runs left", &MEMORY, &cases))
                }
            }
        }
    }
}

fn latency(results: &Results) -> Markup {
    let charts =
        |case: &Case| html! { h3 { (case.name) } div.charts { (plots::percentiles(case)) (plots::histogram(case)) } };
    let paced = results.with_goal(Goal::Latency);
    let full_speed = results.with_goal(Goal::Throughput);
    html! {
        @if !paced.is_empty() || !full_speed.is_empty() {
            h2 { "Latency" }
            p {
                "From the time at which a message was meant to be sent, over the messages of all runs. "
                "A curve ends early if they are too few."
            }
        }
        @for case in &paced { (charts(case)) }
        @if !full_speed.is_empty() {
            details open[paced.is_empty()] {
                summary { "At full speed, where latency mostly shows how many messages are in flight" }
                @for case in &full_speed { (charts(case)) }
            }
        }
    }
}

fn method(results: &Results) -> Markup {
    let Results { machine, settings, brokers, workloads, .. } = results;
    let titles = ["name", "version", "address", "protocol", "process", "on cores", "syncs before a confirm"];
    let memory = number(machine.memory_bytes as f64 / f64::from(1 << 30)) + " GiB";
    let list = |cores: &[u32]| cores.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    html! {
        h2 { "Brokers" }
        div.scroll { table {
            tr { @for title in titles { th { (title) } } }
            @for broker in brokers {
                tr {
                    td { (broker.name) }
                    td { (broker.version) }
                    td { (broker.address) }
                    td { (broker.protocol) }
                    td { (broker.process.as_deref().unwrap_or("not found")) }
                    td { (broker.cores.as_deref().map_or("not known".into(), list)) }
                    td { (broker.syncs_before_a_confirm) }
                }
            }
        } }
        h2 { "Method" }
        ul {
            li { "The machine: " (machine.cpu) ", " (machine.cores) " cores, " (memory) ", " (machine.kernel) "." }
            li { "The generator: " (settings.generator) ", on cores " (list(&machine.generator_cores)) "." }
            li { "The brokers take turns, and each run has new queues." }
            li {
                "A run is " (settings.warm_up_s) " s of warm-up and " (settings.time_s) " s of measured load, "
                "unless its flags say otherwise."
            }
            li {
                "A ratio's interval is from Welch's t-test on the logarithms of the runs' figures. "
                "For the sweep, it is from the steps between which each broker's limit lies."
            }
            li { "Every message is checked for loss, duplication and order. A run that fails a check gives no figure." }
            li { "Figures count and time deliveries; with --rpc round trips, and without consumers confirms." }
            @for note in &settings.notes { li { (note) } }
        }
        details {
            summary { "The flags of springhare-loadgen for each run" }
            div.scroll { table {
                @for case in workloads {
                    tr { th { (case.name) } th { (case.about) } }
                    @for (_, series) in case.measured() {
                        tr.continued { td { (series.broker) } td { code { (series.flags) } } }
                    }
                }
            } }
        }
    }
}
