//! The report as Markdown.

use super::{Measurement, Report, Sample, Speed, Start};
use crate::subject::Kind;

const SPEED_COLUMNS: &str =
    "Row | Subject | CPU µs/call | Calls/s | Core busy | p50 µs | p99 µs | Ready MB | Peak MB";

impl Report {
    pub fn markdown(&self) -> String {
        let (library, hub): (Vec<_>, Vec<_>) =
            self.calls.iter().partition(|one| matches!(one.subject, Kind::KanmonMcp | Kind::Rmcp));
        let hub_line = |one: &Measurement| format!("{} | {}", speed_line(one), ratio(one.cpu_vs_nginx));
        [
            table(&format!("{SPEED_COLUMNS} | CPU ÷ mcp-proxy | CPU ÷ nginx"), hub.into_iter().map(hub_line)),
            table(&format!("{SPEED_COLUMNS} | CPU ÷ rmcp"), library.into_iter().map(speed_line)),
            table("Subject | Figure | Value", self.start.iter().flat_map(start_lines)),
            table(
                "Subject | Seconds | Open streams | Answers | Memory MB",
                self.soak.iter().map(Sample::line),
            ),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("\n")
    }
}

/// `None` without lines.
fn table(columns: &str, lines: impl Iterator<Item = String>) -> Option<String> {
    let body: String = lines.map(|line| format!("| {line} |\n")).collect();
    let alignment = |column| if matches!(column, "Row" | "Subject" | "Figure") { "---|" } else { "--:|" };
    let rule: String = columns.split(" | ").map(alignment).collect();
    (!body.is_empty()).then(|| format!("| {columns} |\n|{rule}\n{body}"))
}

fn speed_line(one: &Measurement) -> String {
    let Measurement { row, idle_mb, peak_mb, .. } = one;
    let Speed { cpu_us, calls_per_second, busy_percent, p50_us, p99_us } = one.speed;
    format!(
        "{row} | {} | {cpu_us:.1} | {calls_per_second:.0} | {busy_percent:.0}% | {p50_us:.0} | {p99_us:.0} | \
         {idle_mb:.1} | {peak_mb:.1} | {}",
        one.subject.name(),
        ratio(one.cpu_vs_peer)
    )
}

fn ratio(value: Option<f64>) -> String {
    value.map(|value| format!("{value:.2}")).unwrap_or_default()
}

fn start_lines(start: &Start) -> Vec<String> {
    let mut lines = vec![format!("{} | Idle memory | {:.1} MB", start.subject.name(), start.idle_mb)];
    lines.extend(start.first_answers.iter().map(|first| {
        let (revision, p50, max) = (first.revision, first.p50_ms, first.max_ms);
        format!("kanmon stdio | Launch to first answer, {revision} | {p50:.1} ms (slowest {max:.1})")
    }));
    lines
}

impl Sample {
    pub fn line(&self) -> String {
        let Self { subject, seconds, streams, answers, memory_mb } = self;
        format!("{} | {seconds:.0} | {streams} | {answers} | {memory_mb:.1}", subject.name())
    }
}
