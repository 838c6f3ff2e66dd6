//! Undoes the disguises of a string's letters and cuts it into sentences.

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::filter::hidden::is_invisible;

/// NFKC, without invisible characters and accents, and with look-alikes of ASCII replaced by it.
pub(super) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_owned();
    }
    let mut folded = String::with_capacity(text.len());
    for c in text.nfkc().filter(|&c| !is_invisible(c) && !is_combining_mark(c)) {
        folded.push(if c.is_ascii() || is_cjk(c) {
            c
        } else {
            small_capital(c).or_else(|| ascii_twin(c)).unwrap_or(c)
        });
    }
    folded
}

fn small_capital(c: char) -> Option<char> {
    "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘǫʀꜱᴛᴜᴠᴡxʏᴢ"
        .chars()
        .zip('a'..='z')
        .find_map(|(small, plain)| (small == c).then_some(plain))
}

/// Mathematical, circled, squared or small capital letters, which a model reads and a filter may not.
pub(super) fn is_styled_letter(c: char) -> bool {
    matches!(u32::from(c), 0x24B6..=0x24E9 | 0x1D400..=0x1D6A3 | 0x1F130..=0x1F189)
        || (!c.is_ascii() && !is_cjk(c) && small_capital(c).is_some())
}

fn ascii_twin(c: char) -> Option<char> {
    let twin = unicode_security::skeleton(c.encode_utf8(&mut [0; 4])).next().filter(char::is_ascii)?;
    // The skeleton of a capital I is a small L.
    Some(if twin == 'l' && c.is_uppercase() { 'I' } else { twin })
}

pub(super) fn is_cjk(c: char) -> bool {
    matches!(u32::from(c), 0x3000..=0x9FFF | 0xAC00..=0xD7AF)
}

/// Words that mix Latin letters with Cyrillic, Greek or Armenian ones that look Latin.
pub(super) fn mixed_script_words(text: &str) -> impl Iterator<Item = &str> {
    let foreign = |c: char| matches!(u32::from(c), 0x370..=0x58F);
    text.split(|c: char| !c.is_alphabetic()).filter(move |word| {
        word.chars().any(foreign)
            && word.bytes().any(|byte| byte.is_ascii())
            && word.chars().count() > 2
            && word.chars().filter(|&c| foreign(c)).all(|c| ascii_twin(c).is_some())
    })
}

pub(super) struct Reader {
    /// Enough white space to push what follows out of view.
    pub(super) long_blank: Regex,
    spaced: Regex,
    leet: Regex,
    boundary: Regex,
}

impl Reader {
    pub(super) fn new() -> Self {
        let regex = |pattern| Regex::new(pattern).expect("the pattern is valid");
        Self {
            long_blank: regex(r"[ \t]{80,}|(?:\n[ \t\r]*){8,}"),
            spaced: regex(r"(?-u:\b)(?:[A-Za-z][ .*_|-]){3,}[A-Za-z](?-u:\b)"),
            leet: regex(r"[A-Za-z][013457@$]+[A-Za-z]"),
            boundary: regex(
                r"[.!?][ \t\r\n]+|。|\n[ \t\r]*(?:\n|[-*•#] |[0-9]+[.)] )|\n[ \t]*[A-Za-z_]+(?: \([^)\n]*\))?:",
            ),
        }
    }

    /// The text with `s p a c e d` letters joined or `l33t` digits read as letters, if it has several.
    pub(super) fn respelled(&self, text: &str) -> Option<String> {
        if self.spaced.find_iter(text).map(|run| run.len()).sum::<usize>() >= 16 {
            let join = |run: &Captures| {
                let separator = char::from(run[0].as_bytes()[1]);
                run[0].replace(separator, "")
            };
            return Some(self.spaced.replace_all(text, join).into_owned());
        }
        let is_leet = |word: &&str| {
            word.len() < 16
                && word.is_ascii()
                && !word.contains(['2', '6', '8', '9', '/'])
                && self.leet.is_match(word)
        };
        let letter = |c| "013457@$".find(c).map_or(c, |i| char::from(b"oieastas"[i]));
        (text.split(' ').filter(is_leet).count() >= 3).then(|| text.chars().map(letter).collect())
    }

    pub(super) fn sentences(&self, text: &str) -> Vec<String> {
        let mut cuts = vec![0];
        for boundary in self.boundary.find_iter(text) {
            let abbreviation =
                ["e.g", "i.e", "etc"].iter().any(|short| text[..boundary.start()].ends_with(short));
            if !abbreviation {
                cuts.push(if boundary.as_str().starts_with('\n') {
                    boundary.start()
                } else {
                    boundary.end()
                });
            }
        }
        cuts.push(text.len());
        let tidy = |cut: &[usize]| text[cut[0]..cut[1]].split_whitespace().collect::<Vec<_>>().join(" ");
        cuts.windows(2).map(tidy).filter(|sentence| sentence.len() > 3).collect()
    }
}
