//! What a server says outside the protocol, kept for `kanmon logs`.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::Write,
    path::PathBuf,
    sync::Arc,
};

use kanmon_scan::Redactor;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::Secrets;

/// The file is set aside at this size, and one such file is kept.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: usize = 8192;
/// Lines are redacted with this much to spare, so that no cut leaves half a secret.
const READ_LINE_BYTES: u64 = 64 << 10;
const LAST_LINES: usize = 5;

pub struct Log {
    path: PathBuf,
    configured: Redactor,
    own: Arc<Secrets>,
    tail: Mutex<Tail>,
}

#[derive(Default)]
struct Tail {
    file: Option<(File, u64)>,
    last: VecDeque<String>,
}

impl Log {
    pub(super) fn new(path: PathBuf, secrets: &[String], own: Arc<Secrets>) -> Self {
        // A key that spans lines is logged line by line.
        let lines = secrets
            .iter()
            .filter(|secret| secret.contains('\n'))
            .flat_map(|secret| secret.lines())
            .filter(|line| line.len() >= 20);
        Self {
            path,
            configured: Redactor::new(secrets.iter().map(String::as_str).chain(lines)),
            own,
            tail: Mutex::default(),
        }
    }

    pub(super) fn redact_json(&self, json: &str) -> String {
        self.own.redact_json(&self.configured.redact_json(json)).into_owned()
    }

    pub(super) fn redact(&self, text: &str) -> String {
        self.own.redact_text(&self.configured.redact_text(text)).into_owned()
    }

    /// A full disk loses log lines, and never stops a server.
    pub fn write(&self, line: &str) {
        let line = self.redact(line.trim_end());
        let line = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
        let mut tail = self.tail.lock();
        if !line.starts_with("[kanmon]") && !line.is_empty() {
            tail.last.truncate(LAST_LINES - 1);
            tail.last.push_front(format!("{:.200}", line.trim()));
        }
        if tail.file.take_if(|(_, size)| *size > MAX_FILE_BYTES).is_some() {
            let _best_effort = fs::rename(&self.path, self.path.with_extension("old"));
        }
        if tail.file.is_none() {
            let file = File::options().create(true).append(true).open(&self.path);
            tail.file = file
                .and_then(|file| Ok((file.metadata()?.len(), file)))
                .map(|(size, file)| (file, size))
                .ok();
        }
        if let Some((file, size)) = &mut tail.file {
            let entry = format!("{:.0} {line}\n", jiff::Timestamp::now());
            *size += file.write(entry.as_bytes()).unwrap_or(0) as u64;
        }
    }

    pub(super) async fn copy(&self, stderr: impl AsyncRead + Unpin) {
        let (mut stderr, mut line, mut is_rest) = (BufReader::new(stderr), Vec::new(), false);
        while (&mut stderr)
            .take(READ_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .await
            .is_ok_and(|bytes| bytes > 0)
        {
            if !std::mem::replace(&mut is_rest, !line.ends_with(b"\n")) {
                self.write(&String::from_utf8_lossy(&line));
            }
            line.clear();
            tokio::task::consume_budget().await;
        }
    }

    /// The end of its stderr, to finish a sentence about its failure.
    pub(super) fn last_words(&self) -> String {
        let last: Vec<String> = self.tail.lock().last.iter().rev().cloned().collect();
        if last.is_empty() { String::new() } else { format!("; it last said: {}", last.join(" | ")) }
    }

    pub(super) fn forget_last_words(&self) {
        self.tail.lock().last.clear();
    }
}
