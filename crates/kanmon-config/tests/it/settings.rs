use std::collections::BTreeMap;
use std::path::Path;

use kanmon_config::{parse_toml, read_toml};
use serde::Deserialize;

use crate::write;

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    rule: Vec<Rule>,
    servers: BTreeMap<String, Server>,
    token: Option<u32>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Rule {
    tools: Vec<Glob>,
    action: Action,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Action {
    Allow,
    Deny,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Server {
    sandbox: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
struct Glob(String);

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.contains(' ') { Err(format!("`{text}` holds a space")) } else { Ok(Self(text)) }
    }
}

fn problems(text: &str) -> Vec<String> {
    let problems = parse_toml::<Settings>(Path::new("kanmon.toml"), text).unwrap_err();
    assert!(problems.iter().all(|problem| !problem.to_string().contains("hunter22")));
    problems.iter().map(|p| format!("{}: {}; {}", p.line.unwrap(), p.message, p.hint)).collect()
}

#[test]
fn a_file_with_a_bom_and_crlf_reads() {
    let folder = tempfile::tempdir().unwrap();
    let path =
        write(folder.path(), "kanmon.toml", "\u{feff}[[rule]]\r\ntools = ['a']\r\naction = 'deny'\r\n");
    let rule = Rule { tools: vec![Glob("a".into())], action: Action::Deny };
    assert_eq!(read_toml::<Settings>(&path).unwrap().rule, [rule]);
}

#[test]
fn every_problem_is_reported_once() {
    let text = r#"token = "hunter22"
[[rule]]
tools = ["a b", "ok",
  "c d"]
acton = "allow"
[[rule]]
tools = "a"
action = "alow"
[[rule]]
tools = []
[servers.github.sandbx]
read = []
[servers.git.sandbox]
read = 1
[storage]
"#;
    assert_eq!(
        problems(text),
        [
            "1: this value is of the wrong kind; write a whole number in range, without quotes",
            "3: `a b` holds a space; correct this value, or remove it",
            "4: `c d` holds a space; correct this value, or remove it",
            "5: unknown key `acton`; did you mean `action`?",
            "7: this value is of the wrong kind; write a list, in square brackets",
            "8: unknown value `alow`; did you mean `allow`?",
            "9: the key `action` is missing; add `action` to this table",
            "11: unknown key `sandbx`; did you mean `sandbox`?",
            "14: this value is of the wrong kind; write a list, in square brackets",
            "15: unknown key `storage`; use one of: rule, servers, token",
        ]
    );
}

#[test]
fn every_syntax_error_is_reported() {
    let found = problems("a = hunter22\nb = 1\nc = \"hunter22\n");
    assert_eq!(found.iter().map(|text| &text[..1]).collect::<Vec<_>>(), ["1", "3"]);
}

#[test]
fn single_brackets_for_a_list_of_tables_get_their_own_hint() {
    assert_eq!(
        problems("[rule]\ntools = ['a']\naction = 'deny'\n"),
        ["1: `rule` is a list, and [rule] makes it one table; write [[rule]] above each of its tables"]
    );
    let twice = problems("[rule]\ntools = ['a']\n[rule]\ntools = ['b']\n");
    assert!(twice[0].contains("[[rule]]"), "{twice:?}");
}
