//! Line and bar charts as SVG. Each carries its own style, so it shows alike in a page and as a file.

use maud::{Markup, PreEscaped, html};

use super::metric::Spread;

/// The number of colours that `chart.css` defines.
pub const COLOURS: usize = 6;
const STYLE: &str = include_str!("chart.css");

fn canvas(title: &str, subtitle: &str, (width, height): (f64, f64), content: Markup) -> Markup {
    html! {
        svg.chart xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (width) " " (height) }
            width=(width) height=(height) role="img" {
            title { (title) ": " (subtitle) }
            style { (PreEscaped(STYLE)) }
            rect.ground width="100%" height="100%" rx="8" {}
            text.title x="16" y="26" { (title) }
            text.faint x="16" y="44" { (subtitle) }
            (content)
        }
    }
}

/// A coordinate, with no more digits than a screen can show.
fn at(position: f64) -> String {
    format!("{position:.1}")
}

pub struct Axis {
    pub title: &'static str,
    pub is_logarithmic: bool,
    /// At least two values with their labels, in rising order. The first and the last are the ends of the axis.
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Spans the whole powers of ten around `values`.
    pub fn decades(title: &'static str, values: impl Iterator<Item = f64> + Clone, label: fn(f64) -> String) -> Self {
        let exponents = values.map(|value| value.max(1.0).log10());
        let low = exponents.clone().reduce(f64::min).unwrap_or(0.0).floor() as i32;
        let high = (exponents.fold(0.0, f64::max).ceil() as i32).max(low + 1);
        let ticks = (low..=high).map(|exponent| 10f64.powi(exponent)).map(|value| (value, label(value)));
        Self { title, is_logarithmic: true, ticks: ticks.collect() }
    }

    /// The position of a value on the axis, from 0 at the first tick to 1 at the last.
    fn share(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.is_logarithmic { value.log10() } else { value };
        let first = scale(self.ticks[0].0);
        let last = scale(self.ticks[self.ticks.len() - 1].0);
        ((scale(value) - first) / (last - first)).clamp(0.0, 1.0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stroke {
    Solid,
    Dashed,
    Filled,
}

pub struct Line {
    pub colour: usize,
    pub stroke: Stroke,
    pub points: Vec<(f64, f64)>,
}

pub struct Dot {
    pub colour: usize,
    pub point: (f64, f64),
    pub is_hollow: bool,
    pub tooltip: String,
}

pub struct LineChart {
    pub title: String,
    pub subtitle: String,
    pub x: Axis,
    pub y: Axis,
    pub legend: Vec<(usize, String)>,
    pub lines: Vec<Line>,
    pub dots: Vec<Dot>,
}

impl LineChart {
    pub fn render(&self) -> Markup {
        let left = 76.0;
        let right = 560.0;
        let top = 64.0 + 18.0 * self.legend.len() as f64;
        let bottom = top + 230.0;
        let x = |value| at(left + (right - left) * self.x.share(value));
        let y = |value| at(bottom - (bottom - top) * self.y.share(value));
        let points = |line: &Line| {
            line.points.iter().map(|point| format!("{},{}", x(point.0), y(point.1))).collect::<Vec<_>>().join(" ")
        };
        let content = html! {
            @for (row, (colour, name)) in self.legend.iter().enumerate() {
                rect class={ "bar c" (colour) } x="16" y=(55 + 18 * row) width="10" height="10" rx="2" {}
                text x="32" y=(64 + 18 * row) { (name) }
            }
            @for (value, label) in &self.x.ticks {
                line.grid x1=(x(*value)) x2=(x(*value)) y1=(top) y2=(bottom) {}
                text.faint x=(x(*value)) y=(bottom + 18.0) text-anchor="middle" { (label) }
            }
            @for (value, label) in &self.y.ticks {
                line.grid x1=(left) x2=(right) y1=(y(*value)) y2=(y(*value)) {}
                text.faint x=(left - 8.0) y=(y(*value)) dy="4" text-anchor="end" { (label) }
            }
            text.faint x=(left.midpoint(right)) y=(bottom + 38.0) text-anchor="middle" { (self.x.title) }
            text.faint transform="rotate(-90)" x=(-top.midpoint(bottom)) y="20" text-anchor="middle" { (self.y.title) }
            @for line in &self.lines {
                g class={ "c" (line.colour) } {
                    polyline.curve.dashed[line.stroke == Stroke::Dashed].filled[line.stroke == Stroke::Filled]
                        points=(points(line)) {}
                }
            }
            @for dot in &self.dots {
                g class={ "c" (dot.colour) } {
                    circle.dot.hollow[dot.is_hollow] cx=(x(dot.point.0)) cy=(y(dot.point.1)) r="3.5" {
                        title { (dot.tooltip) }
                    }
                }
            }
        };
        canvas(&self.title, &self.subtitle, (600.0, bottom + 52.0), content)
    }
}

pub struct Bar {
    pub colour: usize,
    pub spread: Option<Spread>,
    pub label: String,
    pub tooltip: String,
}

/// Groups of bars, each group to a scale of its own. A whisker spans the spread.
pub fn bars(title: &str, subtitle: &str, groups: &[(&str, Vec<Bar>)]) -> Markup {
    let left = 100.0;
    let length = 200.0;
    let pitch = 17.0;
    let group_height = pitch * groups.first().map_or(0, |(_, bars)| bars.len()) as f64 + 12.0;
    let content = html! {
        @for (index, (name, bars)) in groups.iter().enumerate() {
            @let longest = bars.iter().filter_map(|bar| Some(bar.spread?.most)).fold(f64::MIN_POSITIVE, f64::max);
            @let top = 62.0 + group_height * index as f64;
            text x="16" y=(top + group_height / 2.0 - 3.0) { (name) }
            @for (row, bar) in bars.iter().enumerate() {
                @let y = top + pitch * row as f64;
                @let values = bar.spread.map_or([0.0; 3], |spread| [spread.least, spread.median, spread.most]);
                @let [least, median, most] = values.map(|value| length * value / longest);
                g {
                    title { (bar.tooltip) }
                    @if bar.spread.is_some() {
                        rect class={ "bar c" (bar.colour) } x=(left) y=(y) width=(at(median.max(1.5))) height="14" {}
                    }
                    @if most - least >= 2.0 {
                        @let (from, to) = (at(left + least), at(left + most));
                        path.whisker d={ "M" (from) " " (y + 3.0) "v8m0 -4H" (to) "m0 -4v8" } {}
                    }
                    text x=(at(left + most + 7.0)) y=(y + 11.0) { (bar.label) }
                }
            }
        }
    };
    canvas(title, subtitle, (394.0, 64.0 + group_height * groups.len() as f64), content)
}
