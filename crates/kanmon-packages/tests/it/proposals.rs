use serde_json::json;

use crate::{World, line};

#[test]
fn hosts_come_from_urls_and_host_variables() {
    let args = [
        "postgresql://u:hunter22@db.example.com/x",
        "--api=https://api.example.com/v1",
        "redis://10.0.0.5",
        "http://public/",
        "http://169.254.0.1/",
    ];
    let env = json!({"PGHOST": "localhost", "SMTP_HOST": "mail.example.com", "SMTP_PORT": "587"});
    let grants = World::new().propose(json!({"command": "node", "args": args, "env": env}));
    let mut hosts: Vec<_> = grants.network.iter().map(ToString::to_string).collect();
    hosts.sort();
    let expected = "10.0.0.5:6379 api.example.com:443 localhost:5432 private:db.example.com:5432 private:mail.example.com:587";
    assert_eq!(hosts.join(" "), expected);
    assert_eq!(grants.notes.iter().filter(|note| note.loud).count(), 2);
    assert!(!format!("{grants:?}").contains("hunter22"));
}

#[test]
fn paths_are_read_only_unless_they_are_for_output() {
    let world = World::new();
    for file in ["tool/package.json", "tool/dist/index.js", "settings.json", "reports/old.txt"] {
        world.write(file, "");
    }
    let grants = world
        .propose(line("node tool/dist/index.js --config settings.json --output-dir=./reports missing.txt"));
    assert_eq!(grants.read, ["settings.json", "tool"].map(|name| world.project.join(name)).into());
    assert_eq!(grants.write, [world.project.join("reports")].into());
}

#[test]
fn wide_and_secret_folders_are_withheld_loudly() {
    let world = World::new();
    world.write("../.ssh/key", "");
    world.write("../.config/a", "");
    for folder in ["/", "~", "..", "../..", "~/.ssh", "~/.config", "/etc", "/proc/self"] {
        let grants = world.propose(line(&format!("npx @modelcontextprotocol/server-filesystem {folder}")));
        assert!(grants.read.is_empty() && grants.write.is_empty(), "{folder}: {grants:?}");
        assert!(grants.notes[0].loud && grants.notes[0].text.contains("NOT granted"), "{folder}");
    }
}

#[test]
fn a_script_in_the_home_folder_gets_only_itself() {
    let world = World::new();
    world.write("../server.js", "");
    assert_eq!(world.propose(line("node ~/server.js")).read, [world.home.join("server.js")].into());
}

#[test]
fn only_a_script_that_loads_the_env_file_is_offered_it() {
    let world = World::new();
    world.write(".env", "REGION=tokyo");
    world.write("plain.py", "import os");
    world.write("tools/loading.py", "from dotenv import load_dotenv");
    assert_eq!(world.propose(line("python plain.py")).read, [world.project.clone()].into());

    let grants = world.propose(line("python tools/loading.py"));
    assert_eq!(grants.read, [".env", "tools"].map(|name| world.project.join(name)).into());
    assert!(grants.notes[0].loud && grants.notes[0].text.contains("uses dotenv"));

    world.write("beside.py", "import dotenv");
    let grants = world.propose(line("python beside.py"));
    assert_eq!(grants.read, [world.project.clone(), world.project.join(".env")].into());
    assert_eq!(grants.notes.len(), 1);
}

#[test]
fn an_env_file_that_is_a_link_or_outside_the_project_is_not_offered() {
    let world = World::new();
    world.write("../.env", "KEY=1");
    world.write("server.py", "import dotenv");
    std::os::unix::fs::symlink("../.env", world.project.join(".env")).unwrap();
    assert_eq!(world.propose(line("python server.py")).read, [world.project.clone()].into());
}

#[test]
fn an_imitation_gets_no_profile() {
    let grants = World::new().propose(line("npx @playwrigth/mcp"));
    assert!(grants.network.is_empty() && grants.notes[0].loud);
}
