//! A JSON object taken apart one level deep.

use std::{borrow::Cow, fmt};

use crate::{
    Json, Text,
    json::share,
    scanner::{Scanned, Scanner},
    strings::{room_for, write_string},
};

/// The members of an object, in order, with their values still raw.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Object(Vec<(Text, Json)>);

impl Object {
    /// An object with no members.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Serialises a struct or map. Any other value gives an empty object.
    pub fn of<T: serde::Serialize + ?Sized>(value: &T) -> Self {
        Json::of(value).members().unwrap_or_default()
    }

    /// The result of a tool that answers with one text.
    pub fn text_result(text: &str) -> Self {
        let mut content = String::with_capacity(room_for(text) + 32);
        content.push_str(r#"[{"type":"text","text":"#);
        write_string(&mut content, text);
        content.push_str("}]");
        Self::new().with("content", Json(content.into()))
    }

    /// The result of a tool that failed, for the model to read.
    pub fn error_result(text: &str) -> Self {
        Self::text_result(text).with("isError", Json::TRUE)
    }

    pub(crate) fn scan(text: &Text, scanner: &mut Scanner) -> Scanned<Self> {
        let mut members = Vec::new();
        scanner.members(|scanner, key| {
            members.push((share(text, key), Json(text.slice_ref(scanner.value()?))));
            Ok(())
        })?;
        Ok(Self(members))
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.iter().find(|(name, _)| **name == *key).map(|(_, value)| value)
    }

    /// The decoded value of `key`, if it is a string.
    pub fn str(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    /// The members of the value of `key`; none if it is missing or no object.
    pub fn object(&self, key: &str) -> Object {
        self.get(key).and_then(Json::members).unwrap_or_default()
    }

    /// Whether `key` is `true`.
    pub fn flag(&self, key: &str) -> bool {
        self.get(key) == Some(&Json::TRUE)
    }

    /// Takes `key` out.
    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let index = self.0.iter().position(|(name, _)| **name == *key)?;
        Some(self.0.remove(index).1)
    }

    /// Sets a key that is known at compile time, in its old place if it had one.
    pub fn set(&mut self, key: &'static str, value: impl Into<Json>) {
        self.insert(Text::from_static(key), value.into());
    }

    /// Sets any key, in its old place if it had one.
    pub fn insert(&mut self, key: Text, value: Json) {
        match self.0.iter_mut().find(|(name, _)| *name == key) {
            Some(member) => member.1 = value,
            None => self.0.push((key, value)),
        }
    }

    /// Sets `key` unless it is there.
    pub fn set_default(&mut self, key: &'static str, value: impl Into<Json>) {
        if self.get(key).is_none() {
            self.0.push((Text::from_static(key), value.into()));
        }
    }

    /// Sets `key` inside `_meta`, keeping what else is there.
    pub fn set_meta(&mut self, key: &'static str, value: impl Into<Json>) {
        self.set("_meta", self.object("_meta").with(key, value));
    }

    /// [`set`](Self::set), for chaining.
    #[must_use]
    pub fn with(mut self, key: &'static str, value: impl Into<Json>) -> Self {
        self.set(key, value);
        self
    }

    /// Keeps the members for which `keep` holds.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &Json) -> bool) {
        self.0.retain(|(key, value)| keep(key, value));
    }

    /// The members, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Text, &Json)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    /// The values, to change in place.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Json> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The size as JSON text, if no key needs escapes.
    pub fn text_len(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.0.len() + 4).sum::<usize>().max(1) + 1
    }

    /// The object as one value.
    pub fn to_json(&self) -> Json {
        let mut out = String::with_capacity(self.text_len());
        self.write(&mut out);
        Json(out.into())
    }

    pub(crate) fn write(&self, out: &mut String) {
        out.push('{');
        for (index, (key, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(',');
            }
            write_string(out, key);
            out.push(':');
            out.push_str(&value.0);
        }
        out.push('}');
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        object.to_json()
    }
}

/// Of two members with one key, the later stays.
impl FromIterator<(Text, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (Text, Json)>>(members: I) -> Self {
        let mut object = Self::new();
        members.into_iter().for_each(|(key, value)| object.insert(key, value));
        object
    }
}

impl IntoIterator for Object {
    type Item = (Text, Json);
    type IntoIter = std::vec::IntoIter<(Text, Json)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.to_json().fmt(formatter)
    }
}
