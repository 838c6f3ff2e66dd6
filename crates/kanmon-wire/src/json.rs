//! A JSON value kept as its text.

use std::{borrow::Cow, fmt};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{
    Object, Text,
    scanner::{JsonError, Scanned, Scanner, Strictness},
    strings::{read_string, room_for, write_string},
};

/// One valid JSON value, on one line. Clones share the text.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Json(pub(crate) Text);

impl Json {
    /// `null`
    pub const NULL: Self = Self(Text::from_static("null"));
    /// `true`
    pub const TRUE: Self = Self(Text::from_static("true"));
    /// `{}`
    pub const EMPTY_OBJECT: Self = Self(Text::from_static("{}"));
    /// `"complete"`, the usual `resultType`.
    pub const COMPLETE: Self = Self(Text::from_static("\"complete\""));
    /// [`Revision::CURRENT`](crate::Revision::CURRENT) as a string.
    pub const CURRENT_REVISION: Self = Self(Text::from_static("\"2026-07-28\""));

    /// Validates `bytes`. Line breaks between tokens become spaces; nothing else changes.
    pub fn parse(bytes: impl Into<Bytes>, strictness: Strictness) -> Result<Self, JsonError> {
        scan_on_one_line(bytes.into(), strictness, |text, scanner| {
            scanner.value().map(|value| Self(text.slice_ref(value)))
        })
    }

    /// Serialises `value`.
    ///
    /// # Panics
    /// If its `Serialize` fails, as it does for a map whose keys are not strings.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        let text = serde_json::to_string(value).expect("the value has a JSON form");
        // An embedded `RawValue` may bring line breaks.
        Self(if text.contains(['\n', '\r']) { text.replace(['\n', '\r'], " ") } else { text }.into())
    }

    /// A JSON string.
    pub fn string(text: &str) -> Self {
        let mut out = String::with_capacity(room_for(text));
        write_string(&mut out, text);
        Self(out.into())
    }

    /// A JSON array.
    pub fn array<'a>(items: impl IntoIterator<Item = &'a Json>) -> Self {
        let mut out = String::from("[");
        for item in items {
            if out.len() > 1 {
                out.push(',');
            }
            out.push_str(&item.0);
        }
        out.push(']');
        Self(out.into())
    }

    /// The JSON text.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// The JSON text as bytes.
    pub fn into_bytes(self) -> Bytes {
        self.0.into_bytes()
    }

    /// A copy that does not keep the rest of its message alive.
    pub fn detached(&self) -> Self {
        Self(self.text().into())
    }

    /// Deserialises the value.
    pub fn read<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.0)
    }

    /// The value as a tree, within the limits of [`Strictness::Strict`]. Unlike [`read`](Self::read),
    /// it gives no key a meaning of its own, as serde_json does one.
    pub fn to_value(&self) -> Result<serde_json::Value, JsonError> {
        let mut scanner = Scanner::new(&self.0, Strictness::Strict);
        let value = scanner.build()?;
        scanner.finish().map(|()| value)
    }

    /// The decoded text, if this is a string.
    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        read_string(&self.0)
    }

    /// The decoded text, if this is a string, sharing the message's memory where it can.
    pub fn to_text(&self) -> Option<Text> {
        self.as_str().map(|decoded| share(&self.0, &decoded))
    }

    /// The number, if this is a whole number that is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        self.0.parse().ok()
    }

    /// Whether this is `null`.
    pub fn is_null(&self) -> bool {
        *self == Self::NULL
    }

    /// Whether this is an object.
    pub fn is_object(&self) -> bool {
        self.0.starts_with('{')
    }

    /// The members, if this is an object whose keys are distinct.
    pub fn members(&self) -> Option<Object> {
        let mut scanner = Scanner::new(&self.0, Strictness::Lenient);
        let object = Object::scan(&self.0, &mut scanner).ok()?;
        scanner.finish().ok().map(|()| object)
    }

    /// The elements, if this is an array.
    pub fn elements(&self) -> Option<Vec<Json>> {
        let mut items = Vec::new();
        let mut scanner = Scanner::new(&self.0, Strictness::Lenient);
        let walked = scanner.elements(|scanner| {
            items.push(Self(self.0.slice_ref(scanner.value()?)));
            Ok(())
        });
        walked.ok().map(|()| items)
    }

    /// The member `key`, if this is an object that has it.
    pub fn get(&self, key: &str) -> Option<Json> {
        self.members()?.remove(key)
    }

    /// The same value with sorted keys, no spacing and one spelling of each string.
    /// Numbers keep every digit, so `1.0` and `1.00` stay different.
    pub fn canonical(&self) -> Json {
        let mut out = String::with_capacity(self.0.len());
        match write_canonical(&mut Scanner::new(&self.0, Strictness::Lenient), &mut out) {
            Ok(()) => Self(out.into()),
            // Only a key with half a surrogate pair gets here, and it has no other spelling.
            Err(_) => self.clone(),
        }
    }

    /// The value indented for a person to read, with every digit kept.
    pub fn pretty(&self) -> String {
        let mut out = String::new();
        self.write_pretty(0, &mut out);
        out
    }

    fn write_pretty(&self, depth: usize, out: &mut String) {
        let (items, brackets): (Vec<(Option<Text>, Json)>, _) = match (self.members(), self.elements()) {
            (Some(object), _) => {
                (object.into_iter().map(|(key, value)| (Some(key), value)).collect(), ['{', '}'])
            }
            (_, Some(items)) => (items.into_iter().map(|item| (None, item)).collect(), ['[', ']']),
            _ => return write_scalar(out, &self.0),
        };
        out.push(brackets[0]);
        for (index, (key, value)) in items.iter().enumerate() {
            out.push_str(if index == 0 { "\n" } else { ",\n" });
            out.push_str(&"  ".repeat(depth + 1));
            if let Some(key) = key {
                write_string(out, key);
                out.push_str(": ");
            }
            value.write_pretty(depth + 1, out);
        }
        if !items.is_empty() {
            out.push('\n');
            out.push_str(&"  ".repeat(depth));
        }
        out.push(brackets[1]);
    }
}

fn write_canonical(scanner: &mut Scanner, out: &mut String) -> Scanned<()> {
    let close = match scanner.peek() {
        Some(b'{') => {
            let mut members = Vec::new();
            scanner.members(|scanner, key| {
                let mut value = String::new();
                write_canonical(scanner, &mut value)?;
                members.push((key.clone(), value));
                Ok(())
            })?;
            members.sort_by(|a, b| a.0.cmp(&b.0));
            out.push('{');
            for (key, value) in members {
                write_string(out, &key);
                out.extend([":", &value, ","]);
            }
            '}'
        }
        Some(b'[') => {
            out.push('[');
            scanner.elements(|scanner| write_canonical(scanner, out).map(|()| out.push(',')))?;
            ']'
        }
        _ => return scanner.value().map(|scalar| write_scalar(out, scalar)),
    };
    if out.ends_with(',') {
        out.pop();
    }
    out.push(close);
    Ok(())
}

fn write_scalar(out: &mut String, scalar: &str) {
    match read_string(scalar) {
        Some(Cow::Owned(decoded)) => write_string(out, &decoded),
        _ => out.push_str(scalar),
    }
}

#[expect(clippy::ptr_arg, reason = "the variant says whether the text lies inside `whole`")]
pub(crate) fn share(whole: &Text, part: &Cow<'_, str>) -> Text {
    match part {
        Cow::Borrowed(part) => whole.slice_ref(part),
        Cow::Owned(part) => part.as_str().into(),
    }
}

/// Runs `read` over the whole of `bytes`. Stdio and SSE cannot carry a line break, so a text
/// that has any between its tokens is read again with spaces in their place.
pub(crate) fn scan_on_one_line<T>(
    bytes: Bytes,
    strictness: Strictness,
    mut read: impl FnMut(&Text, &mut Scanner) -> Scanned<T>,
) -> Scanned<T> {
    let bytes = bytes.slice_ref(bytes.trim_ascii_end());
    simdutf8::basic::from_utf8(&bytes).map_err(|_| JsonError::Encoding)?;
    #[allow(unsafe_code)]
    // SAFETY: checked on the line above, which is many times faster than `std` outside ASCII.
    let mut text = unsafe { Text::from_bytes_unchecked(bytes) };
    loop {
        let mut scanner = Scanner::new(&text, strictness);
        let value = read(&text, &mut scanner)?;
        scanner.finish()?;
        if !scanner.saw_line_break {
            return Ok(value);
        }
        text = text.replace(['\n', '\r'], " ").into();
    }
}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self::of(&value)
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::string(text)
    }
}

impl From<u64> for Json {
    fn from(number: u64) -> Self {
        Self(number.to_string().into())
    }
}

impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Self::parse(String::from(raw), Strictness::Lenient).map_err(serde::de::Error::custom)
    }
}
