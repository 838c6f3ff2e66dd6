//! Runs `npx` and `uvx` entries from a pinned, installed copy.

use std::time::Duration;

use kanmon_config::{Launch, Resolved};
use kanmon_packages::{Installer, Package, Pin, osv};

use crate::project::{Project, variable};

/// Why a local server cannot be launched.
pub enum Unready {
    /// No accepted pin fits its entry. This is what the entry means today.
    Unpinned(Box<Pin>),
    Failed(String),
}

impl<E: std::fmt::Display> From<E> for Unready {
    fn from(error: E) -> Self {
        Self::Failed(format!("{error:#}"))
    }
}

pub fn installer(project: &Project) -> Installer {
    Installer::new(project.home.join("packages"))
}

pub fn read_pin(pin: Option<&serde_json::Value>) -> Option<Pin> {
    serde_json::from_value(pin?.clone()).ok()
}

/// A pin for a person: the package, and with `lists_all` each of those that come with it.
pub fn describe(pin: &serde_json::Value, lists_all: bool) -> String {
    let Some(pin) = read_pin(Some(pin)) else { return "a pin that cannot be read".to_owned() };
    let each = pin
        .packages
        .iter()
        .filter(|_| lists_all)
        .map(|package| format!("  {} {} {:.24}\n", package.name, package.version, package.integrity));
    format!(
        "{} {}, {} package(s) in all, digest {}\n{}",
        pin.name,
        pin.version,
        pin.packages.len(),
        pin.digest(),
        each.collect::<String>()
    )
}

/// The launch of the installed copy, if the entry names a package.
pub(super) async fn launch(
    project: &Project,
    resolved: &Resolved,
    pin: Option<&Pin>,
) -> Result<Option<Launch>, Unready> {
    let Some(package) = Package::of(resolved)? else { return Ok(None) };
    match pin.filter(|pin| pin.fits(&package)) {
        Some(pin) => Ok(Some(installer(project).install(&package, pin).await?)),
        None => Err(Unready::Unpinned(Box::new(installer(project).resolve(&package).await?))),
    }
}

/// Asks OSV about a package and all that it depends on.
pub async fn advisories(pin: &Pin) -> osv::Report {
    let service = variable("KANMON_OSV_URL").unwrap_or_else(|| osv::DEFAULT_URL.to_owned());
    let post = async |url: String, body: Vec<u8>| {
        if service == "off" {
            return Err("KANMON_OSV_URL is off".to_owned());
        }
        let request = http::Request::post(url).header("content-type", "application/json").body(body.into());
        let response = kanmon_mcp::web::fetch(
            request.map_err(|error| error.to_string())?,
            None,
            32 << 20,
            Duration::from_secs(20),
        )
        .await;
        response
            .map(|response| (response.status().as_u16(), response.into_body().to_vec()))
            .map_err(|error| error.to_string())
    };
    osv::check(pin, &service, post).await
}

/// A sentence for each advisory, and one if the check could not be made.
pub fn describe_advisories(report: &osv::Report) -> Vec<String> {
    let describe = |finding: &osv::Finding| {
        let ids: Vec<&str> = finding.ids.iter().map(String::as_str).collect();
        let verdict = if finding.is_malicious() { "is reported as MALWARE" } else { "has advisories" };
        format!(
            "{} {} {verdict}: {} (see https://osv.dev/{})",
            finding.name,
            finding.version,
            ids.join(", "),
            ids.first().unwrap_or(&"")
        )
    };
    let unchecked = report.not_checked.iter().map(|why| format!("Advisories were not checked: {why}"));
    report.findings.iter().map(describe).chain(unchecked).collect()
}
