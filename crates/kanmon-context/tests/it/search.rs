use kanmon_context::{Index, SearchRequest, render_search, search_tools_definition};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{seeded, tool};

fn catalog() -> Vec<(&'static str, Value)> {
    vec![
        ("disk", tool("read_file_metadata", "Read the size and owner of a file.")),
        ("disk", tool("readFile", "Read the contents of a file, such as the size of a log.")),
        ("disk", tool("remove_directory", "Remove a directory and everything in it.")),
        ("tianqi", tool("chaxun", "查询城市的天气预报")),
        ("densha", tool("norikae", "駅から駅までの乗換案内をします")),
        ("GitHub", tool("create_issue", "Open an issue in a repository.")),
        ("tracker", tool("create_issue", "Open an issue in a project.")),
        ("lab", json!({"name": "measure", "inputSchema": {"properties": {"unit": {"enum": ["kelvin"]}}}})),
    ]
}

fn search(query: &str, limit: usize) -> Vec<usize> {
    Index::new(catalog().iter().map(|(server, tool)| (*server, tool))).search(query, limit)
}

/// The name of the best of `tools`, which share a server with a few unrelated ones.
fn best(query: &str, tools: &[Value]) -> String {
    let others = ["ping", "sleep", "echo"].map(|name| tool(name, ""));
    let all: Vec<_> = tools.iter().chain(&others).collect();
    let found = Index::new(all.iter().map(|tool| ("s", *tool))).search(query, 1);
    found.first().and_then(|at| all[*at]["name"].as_str()).unwrap_or_default().to_owned()
}

#[test]
fn to_open_can_mean_to_create() {
    let tools = ["list_pull_requests", "get_pull_request", "create_pull_request"].map(|name| tool(name, ""));
    assert_eq!(best("open a pull request", &tools), "create_pull_request");
}

#[test]
fn finds_the_tool_that_a_query_means() {
    for (query, expected) in [
        ("reading files", 1),
        ("delete a folder", 2),
        ("remvoe the dierctory", 2),
        ("weather forecast", 3),
        ("明日の天気を調べて", 3),
        ("乗換案内", 4),
        ("駅", 4),
        ("删除文件夹", 2),
        ("ﾌｫﾙﾀﾞ", 2),
        ("new github issue", 5),
        ("tracker__create_issue", 6),
        ("read_file_metadata", 0),
        ("kelvin", 7),
    ] {
        assert_eq!(search(query, 1), [expected], "{query}");
    }
}

#[test]
fn finds_nothing_rather_than_anything() {
    for query in ["", "the of and", "xylophone", "?!"] {
        assert!(search(query, 5).is_empty(), "{query}");
    }
    assert!(Index::new([]).search("file", 5).is_empty());
}

#[test]
fn copies_of_one_tool_do_not_crowd_out_the_next() {
    let copy = tool("write_file", "Write a file.");
    let other = tool("write_note", "Write a note.");
    let index = Index::new([("a", &copy), ("a", &copy), ("a", &copy), ("a", &other), ("b", &other)]);
    assert!(index.search("write a file or note", 2).iter().any(|at| *at < 3));
    assert!(index.search("write a file or note", 2).iter().any(|at| *at >= 3));
}

#[test]
fn matching_most_of_a_query_beats_one_word_of_a_name() {
    let tools = [tool("harbor", ""), tool("almanac", "Tides, moonrise and sunset.")];
    assert_eq!(best("harbor tides, moonrise and sunset", &tools), "almanac");
}

#[test]
fn a_related_action_ranks_between_a_synonym_and_any_other() {
    let tools = ["delete_label", "list_label", "add_label", "create_label"].map(|name| tool(name, ""));
    assert_eq!(best("make a label", &tools), "create_label");
    assert_eq!(best("make a label", &tools[..3]), "add_label");
    assert_eq!(best("view a label", &tools), "list_label");
}

#[test]
fn a_path_or_url_counts_as_its_kind_and_not_as_its_words() {
    let names = ["read_weather", "read_file", "read_pdf", "read_url", "read_gitlab_url", "read_orders"];
    let tools = names.map(|name| tool(name, ""));
    for (query, expected) in [
        ("read /srv/weather/today.log", "read_file"),
        ("read ~/weather.log.", "read_file"),
        ("read `../weather.log`", "read_file"),
        (r"read C:\weather\today.log", "read_file"),
        ("读取/srv/weather/today.log的内容", "read_file"),
        ("read https://example.com/weather/today.pdf", "read_url"),
        ("read https://gitlab.com/weather", "read_gitlab_url"),
        ("read /v2/orders", "read_orders"),
    ] {
        assert_eq!(best(query, &tools), expected, "{query}");
    }
    assert_eq!(best("read /srv/weather/today.pdf", &[tools[0].clone(), tools[2].clone()]), "read_pdf");
}

#[test]
fn two_words_find_the_one_that_they_spell() {
    let tools = [tool("read_log", ""), tool("authenticate", ""), tool("todo", "")];
    assert_eq!(best("my to-do", &tools), "todo");
    assert_eq!(best("sign in", &tools), "authenticate");
}

#[test]
fn a_vague_query_finds_the_tool_that_needs_least() {
    let needing = |name, required: &[&str]| json!({"name": name, "inputSchema": {"required": required}});
    let tools = [needing("brew_mocha", &["beans", "milk", "cocoa"]), needing("brew_espresso", &["beans"])];
    assert_eq!(best("brew", &tools), "brew_espresso");
    assert_eq!(best("brew mocha", &tools), "brew_mocha");
}

#[test]
fn a_vague_query_finds_the_server_whose_main_job_it_is() {
    let [brew, grind, pour, mop, dust] =
        ["brew_coffee", "grind_coffee", "pour_coffee", "mop_floor", "dust_floor"].map(|name| tool(name, ""));
    let tools = [("a", &brew), ("a", &mop), ("a", &dust), ("b", &brew), ("b", &grind), ("b", &pour)];
    assert_eq!(Index::new(tools).search("brew", 2), [3, 0]);
}

#[test]
fn an_answer_holds_definitions_under_their_callable_names() {
    let definition =
        json!({"name": "x", "description": "a\nb", "inputSchema": {"$schema": "s", "type": "object"}});
    let answer = render_search([("disk__x", &definition)]);
    assert_eq!(
        answer.lines().nth(1),
        Some(r#"{"name":"disk__x","description":"a\nb","inputSchema":{"type":"object"}}"#)
    );
    assert!(render_search([]).starts_with("No tool matches"));
}

#[test]
fn the_search_tool_names_servers_and_bounds_its_limit() {
    let description = search_tools_definition(&["git"; 45])["description"].to_string();
    assert!(description.ends_with("git, git and 5 more.\""), "{description}");
    let limit = |request| serde_json::from_value::<SearchRequest>(request).unwrap().limit();
    assert_eq!((limit(json!({"query": ""})), limit(json!({"query": "", "limit": 9999}))), (5, 50));
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_longer_answer_extends_a_shorter_one(query in "(file |issue |read |天気|\\PC){0,12}", limit in 0..9usize) {
        let (short, long) = (search(&query, limit), search(&query, usize::MAX));
        prop_assert_eq!(&short[..], &long[..limit.min(long.len())]);
    }
}
