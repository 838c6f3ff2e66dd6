//! One validating pass over JSON text that builds nothing but the spans asked for.

use std::borrow::Cow;

use serde_json::{Map, Value};

use crate::strings::{escape_len, plain_prefix, read_string, valid_prefix};

/// How much a parse insists on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strictness {
    /// For requests: no object may repeat a key, so that every reader sees the same call.
    /// At most 100 levels of nesting.
    Strict,
    /// For results: only objects that are taken apart may not repeat a key. At most 500 levels.
    Lenient,
}

impl Strictness {
    fn max_depth(self) -> usize {
        match self {
            Self::Strict => 100,
            Self::Lenient => 500,
        }
    }
}

/// Why a text was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    /// The bytes are not UTF-8.
    #[error("the text is not UTF-8")]
    Encoding,
    /// The text is not JSON.
    #[error("expected {expected} at byte {at}")]
    Syntax {
        /// What should have stood there.
        expected: &'static str,
        /// The offset of the fault.
        at: usize,
    },
    /// Arrays and objects nest deeper than this limit.
    #[error("nested more than {0} levels deep; flatten the value")]
    TooDeep(usize),
    /// An object holds this key twice.
    #[error("the key {0:?} appears twice in one object; send it once")]
    DuplicateKey(String),
}

pub(crate) type Scanned<T> = Result<T, JsonError>;

pub(crate) struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    strictness: Strictness,
    /// The keys of every open object, innermost last.
    keys: Vec<Cow<'a, str>>,
    /// Reported at the end, so that the caller still learns the message's id.
    duplicate: Option<String>,
    pub(crate) saw_line_break: bool,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(text: &'a str, strictness: Strictness) -> Self {
        Self { text, at: 0, depth: 0, strictness, keys: Vec::new(), duplicate: None, saw_line_break: false }
    }

    pub(crate) fn finish(&mut self) -> Scanned<()> {
        if self.peek().is_some() {
            return self.fail("the end of the text");
        }
        self.duplicate.take().map_or(Ok(()), |key| Err(JsonError::DuplicateKey(key)))
    }

    fn fail<T>(&self, expected: &'static str) -> Scanned<T> {
        Err(JsonError::Syntax { expected, at: self.at })
    }

    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Skips white space and returns the byte after it.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte() {
                Some(b' ' | b'\t') => {}
                Some(b'\n' | b'\r') => self.saw_line_break = true,
                other => return other,
            }
            self.at += 1;
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Validates the next value and returns its text.
    pub(crate) fn value(&mut self) -> Scanned<&'a str> {
        let first = self.peek();
        let start = self.at;
        match first {
            Some(b'"') => self.string().map(drop)?,
            Some(b'{') if self.strictness == Strictness::Strict => self.members(|this, _| this.skip())?,
            Some(b'{') => self.sequence(b'{', b'}', |this| this.key().and_then(|_| this.skip()))?,
            Some(b'[') => self.elements(Self::skip)?,
            Some(b't') => self.word("true")?,
            Some(b'f') => self.word("false")?,
            Some(b'n') => self.word("null")?,
            _ => self.number()?,
        }
        Ok(&self.text[start..self.at])
    }

    /// Validates the next value and builds it.
    pub(crate) fn build(&mut self) -> Scanned<Value> {
        match self.peek() {
            Some(b'{') => {
                let mut members = Map::new();
                self.members(|this, key| {
                    this.build().map(|value| drop(members.insert(key.to_string(), value)))
                })?;
                Ok(members.into())
            }
            Some(b'[') => {
                let mut items = Vec::new();
                self.elements(|this| this.build().map(|item| items.push(item)))?;
                Ok(items.into())
            }
            Some(b'"') => match read_string(self.value()?) {
                Some(text) => Ok(text.into()),
                None => self.fail("a string without half a surrogate pair, ending"),
            },
            _ => self.value()?.parse().or_else(|_| self.fail("a number below 1e309, ending")),
        }
    }

    fn skip(&mut self) -> Scanned<()> {
        self.value().map(drop)
    }

    /// Walks an object. `visit` gets each decoded key and must consume its value.
    pub(crate) fn members(
        &mut self,
        mut visit: impl FnMut(&mut Self, &Cow<'a, str>) -> Scanned<()>,
    ) -> Scanned<()> {
        let outer = self.keys.len();
        self.keys.reserve(16);
        self.sequence(b'{', b'}', |this| {
            let key = match this.key()? {
                (quoted, false) => Cow::Borrowed(&quoted[1..quoted.len() - 1]),
                (quoted, true) => match read_string(quoted) {
                    Some(decoded) => decoded,
                    None => return this.fail("a key without half a surrogate pair"),
                },
            };
            visit(this, &key)?;
            this.keys.push(key);
            Ok(())
        })?;
        let own = &mut self.keys[outer..];
        own.sort_unstable_by(|a, b| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
        if let Some(pair) = own.windows(2).find(|pair| pair[0] == pair[1]) {
            self.duplicate.get_or_insert_with(|| pair[0].chars().take(100).collect());
        }
        self.keys.truncate(outer);
        Ok(())
    }

    /// Walks an array. `visit` must consume each element.
    pub(crate) fn elements(&mut self, visit: impl FnMut(&mut Self) -> Scanned<()>) -> Scanned<()> {
        self.sequence(b'[', b']', visit)
    }

    fn sequence(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Scanned<()>,
    ) -> Scanned<()> {
        if !self.eat(open) {
            return self.fail(if open == b'{' { "an object" } else { "an array" });
        }
        self.depth += 1;
        if self.depth > self.strictness.max_depth() {
            return Err(JsonError::TooDeep(self.strictness.max_depth()));
        }
        if !self.eat(close) {
            item(self)?;
            while self.eat(b',') {
                item(self)?;
            }
            if !self.eat(close) {
                return self.fail("a comma or a closing bracket");
            }
        }
        self.depth -= 1;
        Ok(())
    }

    /// Reads `"key":` and returns the quoted key and whether it holds escapes.
    #[inline]
    fn key(&mut self) -> Scanned<(&'a str, bool)> {
        if self.peek() != Some(b'"') {
            return self.fail("a key in double quotes");
        }
        let start = self.at;
        let escaped = self.string()?;
        let quoted = &self.text[start..self.at];
        if self.eat(b':') { Ok((quoted, escaped)) } else { self.fail("a colon") }
    }

    /// Passes a string and returns whether it holds escapes.
    #[inline]
    fn string(&mut self) -> Scanned<bool> {
        let bytes = self.text.as_bytes();
        let mut at = self.at + 1;
        let mut escaped = false;
        loop {
            at += plain_prefix(&bytes[at..]);
            if bytes.get(at) == Some(&b'"') {
                self.at = at + 1;
                return Ok(escaped);
            }
            let Some(length) = escape_len(&bytes[at..]) else {
                self.at = at;
                return self.fail("a closing quote or a valid escape");
            };
            at += length;
            at += valid_prefix(&bytes[at..]);
            escaped = true;
        }
    }

    fn word(&mut self, word: &'static str) -> Scanned<()> {
        if !self.text.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return self.fail("a JSON value");
        }
        self.at += word.len();
        Ok(())
    }

    fn number(&mut self) -> Scanned<()> {
        self.at += usize::from(self.byte() == Some(b'-'));
        if self.byte() == Some(b'0') {
            self.at += 1;
        } else {
            self.digits("a JSON value")?;
        }
        if self.byte() == Some(b'.') {
            self.at += 1;
            self.digits("a digit")?;
        }
        if matches!(self.byte(), Some(b'e' | b'E')) {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), Some(b'+' | b'-')));
            self.digits("a digit")?;
        }
        Ok(())
    }

    fn digits(&mut self, expected: &'static str) -> Scanned<()> {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { self.fail(expected) } else { Ok(()) }
    }
}
