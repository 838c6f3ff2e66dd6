//! The inside of JSON strings, where nearly all the bytes of a large message are.
//!
//! Text has an escape every dozen bytes or so. Searching anew after each is slow, so these
//! functions mark the bytes of a whole block at once, one bit each.

use std::{borrow::Cow, ops::Range};

use wide::u8x16;

const BLOCK: usize = 64;

#[inline(always)]
fn marks(block: &[u8; BLOCK], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let lanes = block.as_chunks::<16>().0.iter().enumerate();
    lanes.fold(0, |all, (index, lane)| {
        all | u64::from(test(u8x16::from_array(*lane)).to_bitmask()) << (16 * index)
    })
}

#[inline(always)]
fn is(lane: u8x16, byte: u8) -> u8x16 {
    lane.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn is_control(lane: u8x16) -> u8x16 {
    lane.min(u8x16::splat(0x1f)).simd_eq(lane)
}

#[inline(always)]
fn needs_escape(lane: u8x16) -> u8x16 {
    is_control(lane) | is(lane, b'"') | is(lane, b'\\')
}

/// The length of the prefix that a JSON string can hold without an escape.
#[inline]
pub(crate) fn plain_prefix(bytes: &[u8]) -> usize {
    let (lanes, tail) = bytes.as_chunks::<16>();
    for (index, lane) in lanes.iter().enumerate() {
        let stops = needs_escape(u8x16::from_array(*lane)).to_bitmask();
        if stops != 0 {
            return index * 16 + stops.trailing_zeros() as usize;
        }
    }
    lanes.len() * 16 + tail.iter().take_while(|&&byte| byte >= 0x20 && byte != b'"' && byte != b'\\').count()
}

/// The length of the escape that `bytes` begin with, if it is a valid one.
#[inline]
pub(crate) fn escape_len(bytes: &[u8]) -> Option<usize> {
    match *bytes {
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(2),
        [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => Some(6),
        _ => None,
    }
}

/// The length of a prefix that is valid inside a string. It stops before the closing quote or a
/// fault, and may stop earlier in the last block.
pub(crate) fn valid_prefix(bytes: &[u8]) -> usize {
    let (blocks, tail) = bytes.as_chunks::<BLOCK>();
    let mut first_is_escaped = 0;
    for (start, block) in (0..).step_by(BLOCK).zip(blocks) {
        let backslashes = marks(block, |lane| is(lane, b'\\'));
        let mut escapes = backslashes & !first_is_escaped;
        // Of two backslashes, the second begins no escape.
        while let doubled @ 1.. = escapes & escapes << 1 {
            escapes &= !(doubled & doubled.wrapping_neg());
        }
        let escaped = escapes << 1 | first_is_escaped;
        let ends = marks(block, |lane| is(lane, b'"') | is_control(lane)) & !escaped;
        let usual = marks(block, |lane| is(lane, b'n') | is(lane, b'"') | is(lane, b't')) | backslashes;
        let mut doubts = ends | escaped & !usual;
        while doubts != 0 {
            let bit = doubts.trailing_zeros();
            let at = start + bit as usize;
            if ends >> bit & 1 == 1 {
                return at;
            }
            if escape_len(&bytes[at - 1..]).is_none() {
                return at - 1;
            }
            doubts &= doubts - 1;
        }
        first_is_escaped = escapes >> (BLOCK - 1);
    }
    bytes.len() - tail.len() - first_is_escaped as usize
}

/// Visits the place of each byte that passes `test`, until `visit` gives `None`.
#[inline(always)]
fn each_marked(
    text: &str,
    test: impl Fn(u8x16) -> u8x16,
    mut visit: impl FnMut(usize) -> Option<()>,
) -> Option<()> {
    let (blocks, tail) = text.as_bytes().as_chunks::<BLOCK>();
    let mut last = [b' '; BLOCK];
    last[..tail.len()].copy_from_slice(tail);
    for index in 0..=blocks.len() {
        let mut marked = marks(blocks.get(index).unwrap_or(&last), &test);
        while marked != 0 {
            visit(index * BLOCK + marked.trailing_zeros() as usize)?;
            marked &= marked - 1;
        }
    }
    Some(())
}

/// Copying a fixed length and cutting it back is several times faster than a call of `memcpy`.
#[inline(always)]
fn copy(out: &mut String, text: &str, span: Range<usize>) {
    let length = span.end - span.start;
    match text.get(span.start..span.start + BLOCK) {
        _ if length == 0 => {}
        Some(block) if length <= BLOCK => {
            out.push_str(block);
            out.truncate(out.len() - BLOCK + length);
        }
        _ => out.push_str(&text[span]),
    }
}

/// Enough for `text` as a string with the usual share of escapes, so that it is not moved.
pub(crate) fn room_for(text: &str) -> usize {
    text.len() + text.len() / 4 + 2
}

/// Writes `text` in quotes, spelt as serde_json does.
pub(crate) fn write_string(out: &mut String, text: &str) {
    out.push('"');
    let mut from = 0;
    if plain_prefix(text.as_bytes()) < text.len() {
        each_marked(text, needs_escape, |at| {
            copy(out, text, from..at);
            from = at + 1;
            match text.as_bytes()[at] {
                b'"' => out.push_str(r#"\""#),
                b'\\' => out.push_str(r"\\"),
                b'\n' => out.push_str(r"\n"),
                b'\r' => out.push_str(r"\r"),
                b'\t' => out.push_str(r"\t"),
                0x08 => out.push_str(r"\b"),
                0x0c => out.push_str(r"\f"),
                byte => out.push_str(&format!(r"\u{byte:04x}")),
            }
            Some(())
        });
    }
    out.push_str(&text[from..]);
    out.push('"');
}

/// The text that a valid string stands for; `None` if it has half a surrogate pair.
pub(crate) fn read_string(quoted: &str) -> Option<Cow<'_, str>> {
    let inside = quoted.strip_prefix('"')?.strip_suffix('"')?;
    if inside.contains('\\') { unescape(inside).map(Cow::Owned) } else { Some(Cow::Borrowed(inside)) }
}

fn unescape(inside: &str) -> Option<String> {
    let (mut out, mut from) = (String::with_capacity(inside.len()), 0);
    let is_backslash = |lane| is(lane, b'\\');
    each_marked(inside, is_backslash, |at| {
        if at >= from {
            copy(&mut out, inside, from..at);
            from = at + 2;
            match inside.as_bytes()[at + 1] {
                b'n' => out.push('\n'),
                b't' => out.push('\t'),
                b'r' => out.push('\r'),
                b'b' => out.push('\u{8}'),
                b'f' => out.push('\u{c}'),
                b'u' => {
                    let decoded = escaped_char(&inside.as_bytes()[at..])?;
                    out.push(decoded);
                    from = at + 6 * decoded.len_utf16();
                }
                itself => out.push(char::from(itself)),
            }
        }
        Some(())
    })?;
    out.push_str(&inside[from..]);
    Some(out)
}

/// The character of the valid `\u` escape, or pair of them, that `bytes` begin with.
#[inline]
fn escaped_char(bytes: &[u8]) -> Option<char> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(br"\u")?;
        // The low half of a digit is its value, and that of a letter is 9 short.
        Some(digits.iter().fold(0, |unit, digit| unit << 4 | u16::from((digit & 15) + 9 * (digit >> 6))))
    };
    let first = unit(0)?;
    char::from_u32(first.into()).or_else(|| char::decode_utf16([first, unit(6)?]).next()?.ok())
}
