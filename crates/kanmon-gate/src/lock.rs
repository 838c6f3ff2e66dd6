//! `kanmon.lock`: what a person has reviewed of each server.

use std::collections::BTreeMap;

use kanmon_wire::{Json, Strictness};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Class;

const VERSION: u64 = 1;

/// Each hint, with the value that asks for the most caution.
const HINTS: [(&str, bool); 4] =
    [("readOnlyHint", false), ("destructiveHint", true), ("idempotentHint", false), ("openWorldHint", true)];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u64,
    pub servers: BTreeMap<String, Pins>,
}

/// Everything of one server that reaches a model or steers the gate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pins {
    /// The exact package that is run, if the entry names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    pub tools: BTreeMap<String, ToolPin>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub prompts: BTreeMap<String, Json>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "WrittenPin", into = "WrittenPin")]
pub struct ToolPin {
    pub class: Class,
    pub definition: Json,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenPin {
    class: Effect,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    labels: Vec<Label>,
    definition: Json,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Effect {
    Read,
    Write,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Label {
    Untrusted,
    Private,
    Outbound,
}

impl From<WrittenPin> for ToolPin {
    fn from(pin: WrittenPin) -> Self {
        let [untrusted, private, outbound] =
            [Label::Untrusted, Label::Private, Label::Outbound].map(|label| pin.labels.contains(&label));
        Self {
            class: Class { read: pin.class == Effect::Read, untrusted, private, outbound },
            definition: compact(&pin.definition),
        }
    }
}

impl From<ToolPin> for WrittenPin {
    fn from(ToolPin { class, definition }: ToolPin) -> Self {
        let all = [
            (Label::Untrusted, class.untrusted),
            (Label::Private, class.private),
            (Label::Outbound, class.outbound),
        ];
        let labels = all.into_iter().filter_map(|(label, is_set)| is_set.then_some(label)).collect();
        Self { class: if class.read { Effect::Read } else { Effect::Write }, labels, definition }
    }
}

impl Default for Lock {
    fn default() -> Self {
        Self { version: VERSION, servers: BTreeMap::new() }
    }
}

impl Lock {
    pub fn parse(text: &str) -> Result<Self, String> {
        let json = Json::parse(text.trim_start_matches('\u{feff}').to_owned(), Strictness::Lenient);
        match json.ok().and_then(|json| json.get("version")?.as_u64()) {
            Some(newer) if newer > VERSION => {
                Err(format!("it has format {newer}, and this kanmon reads {VERSION}; upgrade kanmon"))
            }
            _ => serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string()),
        }
    }

    pub fn to_text(&self) -> String {
        Json::of(self).pretty() + "\n"
    }

    /// Takes from `edited` all that holds back more: what it leaves out, and stricter classes.
    pub fn tighten(&mut self, edited: &Self) {
        self.servers.retain(|name, pins| {
            let Some(edited) = edited.servers.get(name) else { return false };
            pins.instructions.take_if(|_| edited.instructions.is_none());
            pins.prompts.retain(|name, _| edited.prompts.contains_key(name));
            pins.tools.retain(|name, pin| {
                edited.tools.get(name).map(|edited| pin.class = pin.class.strictest(edited.class)).is_some()
            });
            true
        });
    }
}

/// Whether a definition that a server gives now is, in all that matters, the one that was reviewed.
/// The order of keys and of `required` may vary, and hints may grow more cautious.
pub fn is_unchanged(pinned: &Json, live: &Json) -> bool {
    if pinned == live {
        return true;
    }
    let (Ok(mut pinned), Ok(mut live)) = (pinned.to_value(), live.to_value()) else { return false };
    for (hint, cautious) in HINTS {
        let take = |definition: &mut Value| {
            let hints = definition.get_mut("annotations")?.as_object_mut()?;
            // Any other value is text that nobody has reviewed, and is compared like the rest.
            hints.get(hint).filter(|value| value.is_boolean() || value.is_null())?;
            hints.remove(hint)?.as_bool()
        };
        let (was, is) = (take(&mut pinned).unwrap_or(cautious), take(&mut live).unwrap_or(cautious));
        if was == cautious && is != cautious {
            return false;
        }
    }
    for definition in [&mut pinned, &mut live] {
        if let Some(members) = definition.as_object_mut() {
            members.retain(|_, value| {
                !value.is_null() && value.as_object().is_none_or(|inner| !inner.is_empty())
            });
        }
        sort_required(definition);
    }
    pinned == live
}

fn sort_required(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(sort_required),
        Value::Object(members) => {
            if let Some(Value::Array(names)) = members.get_mut("required") {
                names.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
            }
            members.values_mut().for_each(sort_required);
        }
        _ => {}
    }
}

/// The definition without the lock file's indentation, which a model would have to pay for.
pub fn compact(definition: &Json) -> Json {
    let (mut in_string, mut is_escaped) = (false, false);
    let mut text = definition.text().to_owned();
    text.retain(|character| {
        in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        in_string || !character.is_ascii_whitespace()
    });
    Json::parse(text, Strictness::Lenient).expect("spacing between tokens means nothing")
}
