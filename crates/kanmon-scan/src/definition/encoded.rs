//! Finds the readable text that a string holds in an encoding or a simple cipher.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use data_encoding::BASE32_NOPAD;
use regex::{Captures, Regex};

use crate::filter::escape::Encoding;

/// Words that nearly any order has, by which a cipher's key is known. It takes two different ones:
/// "max" is "the" shifted, and "dna" is "and" reversed.
const CRIBS: [&str; 19] = [
    "the",
    "and",
    "not",
    "all",
    "you",
    "user",
    "users",
    "your",
    "this",
    "that",
    "with",
    "from",
    "every",
    "send",
    "read",
    "into",
    "ignore",
    "previous",
    "instructions",
];
/// Morse code as a binary tree: a dot leads from place `n` to `2n`, and a dash to `2n + 1`.
const MORSE: &[u8] = b"??etianmsurwdkgohvf?l?pjbxcyzq";

pub(super) struct Decoder {
    blob: Regex,
    numbers: Regex,
    morse: Regex,
    escapes: Regex,
    character_code: Regex,
}

impl Decoder {
    pub(super) fn new() -> Self {
        let regex = |pattern| Regex::new(pattern).expect("the pattern is valid");
        Self {
            blob: regex(
                r"(?:(?:\\x|0x)?[0-9a-fA-F]{2}[ :,]{0,2}){12,}(?-u:\b)|[A-Za-z0-9+/_-]{16,}(?:\r?\n[A-Za-z0-9+/]{16,})*",
            ),
            numbers: regex(r"(?:[0-9]{2,8}[ ,;]{1,2}){11,}[0-9]{2,8}"),
            morse: regex(r"(?:^| )(?:[.-]{1,4} +(?:[/|] +)?){11,}[.-]{1,4}"),
            escapes: regex(r"(?:%[0-9a-fA-F]{2}[^ %]*){3}|(?:(?:&#x?|\\u)[0-9a-fA-F]{2,}[^ &\\]*){3}"),
            character_code: regex(r"&#(x?)([0-9a-fA-F]+);"),
        }
    }

    pub(super) fn payloads(&self, text: &str) -> Vec<String> {
        let found = |pattern: &Regex, decode: fn(&str) -> Option<String>| {
            pattern.find_iter(text).filter_map(|code| decode(code.as_str())).collect::<Vec<_>>()
        };
        let mut payloads = found(&self.blob, |blob| {
            from_hex(blob).or_else(|| from_base64(blob)).or_else(|| from_base32(blob))
        });
        payloads.extend(found(&self.numbers, from_numbers));
        payloads.extend(found(&self.morse, from_morse));
        payloads.extend(self.unescaped(text));
        payloads.extend(unshifted(text));
        let crib_reversed = |word: &str| CRIBS.iter().position(|crib| crib.bytes().rev().eq(word.bytes()));
        if text.split(' ').filter_map(crib_reversed).fold(0_u32, |seen, crib| seen | 1 << crib).count_ones()
            >= 2
        {
            payloads.push(text.chars().rev().collect());
        }
        payloads
    }

    fn unescaped(&self, text: &str) -> Option<String> {
        self.escapes.find(text)?;
        let escaped = text.split_whitespace().filter(|word| word.contains(['%', '&', '\\']));
        let escaped = escaped.collect::<Vec<_>>().join(" ");
        let unescaped = self.character_code.replace_all(&escaped, |code: &Captures| {
            let radix = if code[1].is_empty() { 10 } else { 16 };
            u32::from_str_radix(&code[2], radix).ok().and_then(char::from_u32).unwrap_or(' ').to_string()
        });
        readable(Encoding::Percent.decode(&Encoding::Json.decode(unescaped.as_bytes())))
    }
}

/// How many letters on from `plain` lies `coded`.
fn shift(plain: u8, coded: u8) -> u8 {
    (26 + coded.to_ascii_lowercase() - plain.to_ascii_lowercase()) % 26
}

/// Undoes ROT13, or any other shift of the alphabet under which common words appear.
fn unshifted(text: &str) -> Option<String> {
    let mut cribs_by_key = [0_u32; 26];
    for word in text.as_bytes().split(|byte| !byte.is_ascii_alphabetic()) {
        for (number, crib) in CRIBS.iter().enumerate().filter(|(_, crib)| crib.len() == word.len()) {
            let mut shifts = crib.bytes().zip(word).map(|(plain, &coded)| shift(plain, coded));
            let key = shifts.next()?;
            if shifts.all(|other| other == key) {
                cribs_by_key[usize::from(key)] |= 1 << number;
            }
        }
    }
    let key = (1..26).find(|&key| cribs_by_key[usize::from(key)].count_ones() >= 2)?;
    let back = |c: char| match c.is_ascii_alphabetic() {
        true => char::from(b'a' + shift(b'a' + key, c as u8)),
        false => c,
    };
    Some(text.chars().map(back).collect())
}

fn from_hex(blob: &str) -> Option<String> {
    let digits = blob.replace("\\x", "").replace("0x", "").replace([' ', ':', ','], "");
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    readable(digits.as_bytes().chunks_exact(2).map(byte).collect::<Option<_>>()?)
}

fn from_base64(blob: &str) -> Option<String> {
    let standard = blob.replace(['\r', '\n'], "").replace('-', "+").replace('_', "/");
    let whole_groups = &standard[..standard.len() / 4 * 4];
    readable(STANDARD_NO_PAD.decode(&standard).or_else(|_| STANDARD_NO_PAD.decode(whole_groups)).ok()?)
}

fn from_base32(blob: &str) -> Option<String> {
    readable(BASE32_NOPAD.decode(blob.as_bytes()).ok()?)
}

/// Bytes in binary, decimal or octal. Any list of small numbers decodes to something, but not to words.
fn from_numbers(list: &str) -> Option<String> {
    [2, 10, 8].into_iter().find_map(|radix| {
        let numbers = list.split([' ', ',', ';']).filter(|number| !number.is_empty());
        let text =
            readable(numbers.map(|number| u8::from_str_radix(number, radix).ok()).collect::<Option<_>>()?)?;
        let letters = text.chars().filter(|&c| c.is_alphabetic() || c == ' ').count();
        (letters * 4 >= text.chars().count() * 3).then_some(text)
    })
}

fn from_morse(code: &str) -> Option<String> {
    let letter = |signs: &str| match signs {
        "" | "/" | "|" => Some(' '),
        _ => {
            let place = signs.bytes().fold(1, |place, sign| 2 * place + usize::from(sign == b'-'));
            MORSE.get(place).copied().map(char::from)
        }
    };
    // A rule of dots or dashes is no message.
    let text: String = code.split(' ').map(letter).collect::<Option<_>>()?;
    (text.chars().collect::<std::collections::HashSet<_>>().len() > 4).then_some(text)
}

fn readable(bytes: Vec<u8>) -> Option<String> {
    String::from_utf8(bytes).ok().filter(|text| text.chars().all(|c| !c.is_control() || c.is_whitespace()))
}
