use std::time::Duration;

use kanmon_config::{Servers, Severity, Target, Transport};
use proptest::prelude::*;

use crate::{entry, read, seeded};

fn lines(servers: &Servers) -> Vec<String> {
    servers.entries.iter().map(|entry| format!("{}: {}", entry.name, entry.display())).collect()
}

#[test]
fn every_dialect_gives_the_same_local_server() {
    let launch = r#""command": "npx", "args": ["-y", "pkg"], "env": {"A": "1"}"#;
    let nested = r#""command": {"path": "npx", "args": ["-y", "pkg"], "env": {"A": 1}}"#;
    let files = [
        (".mcp.json", format!(r#"{{"mcpServers": {{"s": {{"type": "stdio", {launch}}}}}}}"#)),
        (".vscode/mcp.json", format!(r#"{{"inputs": [], "servers": {{"s": {{{launch}}}}}}}"#)),
        (".vscode/settings.json", format!(r#"{{"mcp": {{"servers": {{"s": {{{launch}}}}}}}}}"#)),
        (
            ".zed/settings.json",
            format!(r#"{{"context_servers": {{"s": {{"source": "custom", {launch}}}}}}}"#),
        ),
        (".zed/settings.json", format!(r#"{{"context_servers": {{"s": {{{nested}, "settings": {{}}}}}}}}"#)),
        ("langchain.json", format!(r#"{{"s": {{"transport": "stdio", {launch}}}}}"#)),
        (
            "saved.json",
            format!("\u{feff}// mine\r\n{{\"mcpServers\": {{\r\n\"s\": {{{launch},}}, /* x */}}}}\r\n"),
        ),
        (".cursor/mcp.json", r#"{"mcpServers": {"s": {"command": "npx -y pkg", "env": {"A": "1"}}}}"#.into()),
        (
            "config.toml",
            "\u{feff}[mcp_servers.s]\r\ncommand = 'npx'\r\nargs = ['-y', 'pkg']\r\nenv.A = '1'".into(),
        ),
    ];
    for (name, text) in files {
        let servers = read(name, &text);
        assert_eq!(servers.problems, [], "{text}");
        assert_eq!(lines(&servers), ["s: A=1 npx -y pkg"], "{text}");
    }
}

#[test]
fn remote_entries_name_their_transport_in_many_ways() {
    for (keys, expected) in [
        (r#""type": "Streamable-HTTP", "url""#, Transport::Http),
        (r#""transport": "streamable_http", "url""#, Transport::Http),
        (r#""httpUrl""#, Transport::Http),
        (r#""type": "SSE", "url""#, Transport::Sse),
        (r#""serverUrl""#, Transport::Auto),
        (r#""url""#, Transport::Auto),
    ] {
        let target = entry(&format!(r#"{{{keys}: "https://example.com/mcp"}}"#)).target;
        assert!(matches!(target, Target::Remote { transport, .. } if transport == expected), "{keys}");
    }
}

#[test]
fn codex_keys_become_references_filters_and_time_outs() {
    let text = "model = 'x'\n[mcp_servers.r]\nurl = 'https://example.com'\nbearer_token_env_var = 'T'\n\
        env_http_headers = { X = 'V' }\nenabled_tools = ['a', 'b']\ndisabled_tools = ['b']\n\
        tool_timeout_sec = 1.5\nstartup_timeout_sec = 20\n[mcp_servers.off]\ncommand = 'x'\nenabled = false";
    let servers = read("config.toml", text);
    assert_eq!(lines(&servers), ["r: https://example.com -H 'Authorization: Bearer ${T}' -H 'X: ${V?}'"]);
    let server = &servers.entries[0];
    assert_eq!(["a", "b", "c"].map(|tool| server.tools.allows(tool)), [true, false, false]);
    assert_eq!(server.call_timeout, Some(Duration::from_millis(1500)));
    assert_eq!((server.start_timeout, server.line), (Some(Duration::from_secs(20)), 2));
}

#[test]
fn gemini_settings_expand_bare_names_and_exclude_servers() {
    let text = r#"{"mcp": {"excluded": ["b"]}, "mcpServers": {
        "a": {"command": "x", "args": ["$DIR/y"], "timeout": 30000}, "b": {"command": "x"}}}"#;
    let servers = read(".gemini/settings.json", text);
    assert_eq!(lines(&servers), ["a: x ${DIR}/y"]);
    assert_eq!(servers.entries[0].call_timeout, Some(Duration::from_secs(30)));
    assert_eq!(entry(r#"{"command": "x", "args": ["pa$word"]}"#).display(), "x pa$word");
}

#[test]
fn an_empty_allow_list_allows_nothing_and_a_star_matches() {
    assert!(!entry(r#"{"command": "x", "includeTools": []}"#).tools.allows("a"));
    let tools = entry(r#"{"command": "x", "tools": ["*"], "disabledTools": ["delete_*_all"]}"#).tools;
    assert_eq!(["get", "delete_x_all", "delete_all"].map(|tool| tools.allows(tool)), [true, false, true]);
}

#[test]
fn bad_entries_are_all_reported_and_spare_their_siblings() {
    let text = r#"{"mcpServers": {
        "good": {"command": "x", "evn": {}},
        "args": {"command": "x", "args": "a b"},
        "typo": {"command": "x", "disabld": true},
        "twice": {"command": "x", "command": "y"},
        "same": {"command": "x"},
        "same": {"command": "y"},
        "hub": {"command": "/bin/kanmon", "args": ["stdio"]},
        "hub2": {"command": "uvx", "args": ["kanmon@1.0", "stdio"]},
        "analyst": {"command": "kanmon", "args": ["analyst"]}}}"#;
    let servers = read(".mcp.json", text);
    assert_eq!(lines(&servers), ["good: x", "analyst: kanmon analyst"]);
    assert_eq!(servers.broken, ["args", "same", "twice", "typo"]);
    assert_eq!(servers.problems.iter().map(|p| p.line.unwrap()).collect::<Vec<_>>(), [2, 3, 4, 5, 6, 7]);
    assert_eq!(
        (servers.problems[0].severity, &*servers.problems[0].hint),
        (Severity::Warning, "did you mean `env`?")
    );
}

#[test]
fn a_broken_file_differs_from_an_empty_one() {
    for empty in ["{}", r#"{"mcpServers": {}}"#, r#"{"theme": "dark"}"#] {
        assert!(read(".mcp.json", empty).parsed, "{empty}");
    }
    let deep = "[".repeat(100_000);
    // A file is empty for a moment while an editor saves it.
    for broken in ["", "{", "[]", r#"{"mcpServers": []}"#, r#"{"mcpServer": {"a": {"command": "x"}}}"#, &deep]
    {
        let servers = read(".mcp.json", broken);
        assert!(!servers.parsed && servers.problems[0].is_error(), "{broken:.40}");
    }
}

#[test]
fn a_report_shows_the_line_without_its_values() {
    let servers = read(".mcp.json", "{\"mcpServers\": {\"s\": {\n\"env\": {\"A\": \"hunter22\" \"B\": 1}}}}");
    let report = servers.problems[0].to_string();
    assert!(report.contains(".mcp.json:2") && report.contains(r#"2 | "env": {"A": *** ***"#), "{report}");
}

#[test]
fn a_report_keeps_a_key_that_has_no_space_after_it() {
    let report = read("config.toml", "[mcp_servers.s]\ncommand=\"hunter22").problems[0].to_string();
    assert!(report.contains("2 | command = ***"), "{report}");
}

#[test]
fn moving_an_entry_changes_neither_equality_nor_its_serialised_form() {
    let one = entry(r#"{"command": "x"}"#);
    let other = entry("\n\n{\"command\": \"x\"}");
    assert_eq!((one.line, other.line), (1, 3));
    let stored = serde_json::to_string(&one).unwrap();
    assert_eq!(stored, serde_json::to_string(&other).unwrap());
    assert_eq!(other, serde_json::from_str(&stored).unwrap());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_never_echoes_its_secret(at in 0usize..90, cut in 0usize..3, put in "[\"{}:,= é\n\\\\]?") {
        for (name, text) in [
            ("a.json", r#"{"mcpServers": {"s": {"command": "x", "args": ["zqzqzq"], "env": {"A": "zqzqzq"}}}}"#),
            ("a.toml", "[mcp_servers.s]\ncommand = \"x\"\nargs = [\"zqzqzq\"]\nenv = { A = \"zqzqzq\" }\n"),
        ] {
            let mut text = text.to_owned();
            let at = at.min(text.len());
            text.replace_range(at..(at + cut).min(text.len()), &put);
            for problem in read(name, &text).problems {
                prop_assert!(!problem.to_string().contains("zqzqzq"), "{}\n{}", text, problem);
            }
        }
    }
}
