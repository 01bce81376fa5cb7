//! The table that the benchmarks print.

use std::time::Duration;

#[derive(Default)]
pub struct Samples(Vec<Duration>);

/// What the ratio of the medians should be.
pub enum Target {
    AtMost(f64),
    Faster(f64),
    None,
}

impl Samples {
    pub fn push(&mut self, sample: Duration) {
        self.0.push(sample);
        self.0.sort();
    }

    /// By nearest rank, in milliseconds. With under 100 samples p99 is the worst.
    fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
    }

    fn describe(&self) -> String {
        format!("{:.1} / {:.1} ms", self.percentile(50), self.percentile(99))
    }
}

pub fn heading(title: &str) {
    println!("\n### {title}\n\n| Measure | muster | Baseline | Ratio | Target |\n|---|---|---|---|---|");
}

pub fn compare(measure: &str, ours: &Samples, baseline: &Samples, target: Target) {
    let ratio = ours.percentile(50) / baseline.percentile(50);
    let (shown, target) = match target {
        Target::AtMost(most) => (format!("{ratio:.2}×"), judged(&format!("≤ {most}×"), ratio <= most)),
        Target::Faster(least) => {
            (format!("{:.1}× shorter", ratio.recip()), judged(&format!("≥ {least}×"), ratio.recip() >= least))
        }
        Target::None => (format!("{:.1}× shorter", ratio.recip()), String::new()),
    };
    println!("| {measure} (n={}) | {} | {} | {shown} | {target} |", ours.0.len(), ours.describe(), baseline.describe());
}

pub fn figure(measure: &str, ours: String, baseline: String, target: String) {
    println!("| {measure} | {ours} | {baseline} | | {target} |");
}

pub fn judged(target: &str, is_met: bool) -> String {
    format!("{target}: {}", if is_met { "met" } else { "MISSED" })
}

pub fn mebibytes(kibibytes: u64) -> String {
    format!("{:.1} MiB", kibibytes as f64 / 1024.0)
}
