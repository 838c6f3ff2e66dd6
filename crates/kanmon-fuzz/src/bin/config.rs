//! Any file gives entries or problems, and none of it reaches a terminal as a control character.
#![no_main]

use std::sync::LazyLock;

use kanmon_config::{Target, Variables, read_servers};

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

fn is_plain(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() && c != '\n')
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for name in [".mcp.json", "config.toml"] {
        let path = FOLDER.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        let mut servers = read_servers(&path);
        assert!(servers.parsed || !servers.problems.is_empty());
        // An entry could name any file of this machine.
        servers.entries.retain(|entry| !matches!(entry.target, Target::Stdio { env_file: Some(_), .. }));
        let variables =
            Variables::new(FOLDER.path(), None, |name| (name.len() % 2 == 0).then(|| name.into()));
        for entry in &servers.entries {
            assert!(is_plain(&entry.display()) && entry.warnings().iter().all(|warning| is_plain(warning)));
            servers.problems.extend(entry.resolve(&variables).err());
        }
        assert!(servers.problems.iter().all(|problem| is_plain(&problem.render(false))));
    }
});
