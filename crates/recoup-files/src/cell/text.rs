//! Text, headings and truth values.

use std::borrow::Cow;

use recoup_core::{MASKED, Value};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use super::Fault;

pub(super) const SHORTENED: &str = "has lost digits in a spreadsheet; write it in full";
const EXCERPT_CHARS: usize = 60;
const TRUE: [&str; 7] = ["true", "t", "yes", "y", "1", "예", "참"];
const FALSE: [&str; 8] = ["false", "f", "no", "n", "0", "아니오", "아니요", "거짓"];

/// Drops padding: white space, NUL, the end-of-file mark of DOS, and the invisible marks that come with copied text.
#[inline]
pub(crate) fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\x1A' | '\u{200B}' | '\u{FEFF}')),
    }
}

/// What is left of a heading without its letter case, and with spaces for underscores.
pub(crate) fn heading_key(heading: &str) -> String {
    let lower = trim(heading).nfc().collect::<String>().to_lowercase().replace('_', " ");
    lower.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// An [`excerpt`], if one may be given.
pub(crate) fn excerpt_if(allowed: bool, text: &str) -> String {
    if allowed { excerpt(text) } else { MASKED.to_owned() }
}

/// The start of `text`, fit for one line of a message.
pub(crate) fn excerpt(text: &str) -> String {
    let mut shown = String::new();
    for (index, c) in text.chars().enumerate() {
        match c {
            _ if index == EXCERPT_CHARS => return shown + "…",
            _ if c.is_control() => shown.extend(c.escape_debug()),
            _ => shown.push(c),
        }
    }
    shown
}

/// Spreadsheets show a number of 12 digits or more, such as an account's, as `1.23457E+11`, and save it so.
pub(super) fn is_shortened(text: &str) -> bool {
    match text.as_bytes() {
        [digits @ .., b'E', b'+', tens @ b'1'..=b'9', ones @ b'0'..=b'9'] => {
            (*tens, *ones) != (b'1', b'0')
                && (1..=8).contains(&digits.len())
                && digits.iter().all(|byte| byte.is_ascii_digit() || b"-.,".contains(byte))
        }
        _ => false,
    }
}

/// Text that looks the same is made the same, so that it is one key and one payee.
#[inline]
pub(super) fn read(text: &str) -> Result<Value, Fault> {
    if text.bytes().fold(true, |plain, byte| plain & matches!(byte, 1..=127)) {
        return Ok(text.into());
    }
    normalize(text)
}

fn normalize(text: &str) -> Result<Value, Fault> {
    // Whole Hangul syllables need no look at Unicode's tables.
    if text.chars().all(|c| matches!(c, '\x01'..='\x7F' | '가'..='힣')) {
        return Ok(text.into());
    }
    if text.contains('\0') {
        return Err("holds a NUL character".into());
    }
    let spaced = text.chars().map(|c| if c == '\u{A0}' { ' ' } else { c });
    // `Maybe` means separate accents or jamo. `No` is for such as the second form of a hanja, which is kept.
    let decomposed = is_nfc_quick(text.chars()) == IsNormalized::Maybe;
    Ok(Value::Text(if decomposed { spaced.nfc().collect() } else { spaced.collect() }))
}

pub(super) fn read_bool(text: &str) -> Result<Value, Fault> {
    let among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(&TRUE) || among(&FALSE) { Ok(Value::Bool(among(&TRUE))) } else { Err("is not true or false".into()) }
}

/// Puts ASCII in place of full-width forms and typographic spaces, dashes and apostrophes.
pub(super) fn plain(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let fold = |c: char| match c {
        '！'..='～' => char::from((u32::from(c) - 0xFEE0) as u8),
        '−' | '–' => '-',
        '’' => '\'',
        _ if c.is_whitespace() => ' ',
        _ => c,
    };
    text.chars().map(fold).collect()
}
