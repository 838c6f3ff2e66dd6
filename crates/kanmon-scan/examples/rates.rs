//! Scans files of definitions, and prints the share of tools at each severity and the CPU time taken.
//!
//! `cargo run --release -p kanmon-scan --example rates -- [--findings | --classes | --sentences] FILE...`

use std::error::Error;
use std::path::Path;

use kanmon_scan::{Scanner, Severity, ToolNames, parse_definitions, propose};
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

fn cpu_ms() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

fn main() -> Result<(), Box<dyn Error>> {
    let (flags, files): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|arg| arg.starts_with("--"));
    let mut tools = Vec::new();
    for file in &files {
        let server = Path::new(file).file_stem().unwrap_or_default().to_string_lossy();
        let text = std::fs::read_to_string(file).map_err(|error| format!("{file}: {error}"))?;
        tools.extend(parse_definitions(&text, &server).map_err(|error| format!("{file}: {error}"))?);
    }
    if tools.is_empty() {
        return Err("name a file that holds tool definitions".into());
    }

    let start = cpu_ms();
    let scanner = Scanner::new();
    let built = cpu_ms();
    let names: ToolNames =
        tools.iter().filter_map(|tool| Some((&tool.server, tool.value["name"].as_str()?))).collect();
    let findings: Vec<_> = tools.iter().map(|tool| scanner.scan(&tool.server, &tool.value, &names)).collect();
    let done = cpu_ms();

    if flags.iter().any(|flag| flag == "--findings") {
        for finding in findings.iter().flatten() {
            println!("{}", serde_json::to_string(finding)?);
        }
    }
    if flags.iter().any(|flag| flag == "--classes") {
        for tool in &tools {
            println!("{} {} {:?}", tool.server, tool.value["name"], propose(&tool.server, &tool.value));
        }
    }
    if flags.iter().any(|flag| flag == "--sentences") {
        for tool in &tools {
            println!("{}", json!([tool.server, scanner.sentences(&tool.server, &tool.value, &names)]));
        }
    }
    for severity in [Severity::High, Severity::Medium, Severity::Low] {
        let count =
            findings.iter().filter(|found| found.iter().map(|f| f.severity).max() == Some(severity)).count();
        eprintln!(
            "{severity:>6}: {count} of {} ({:.2}%)",
            tools.len(),
            100.0 * count as f64 / tools.len() as f64
        );
    }
    eprintln!("CPU: {:.0} ms, of which {:.0} ms to build the scanner", done - start, built - start);
    Ok(())
}
