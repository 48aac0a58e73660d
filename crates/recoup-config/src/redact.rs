//! Keeps secrets out of errors. It works on text, since a file with a syntax error has no tree.

const HIDDEN: &str = "***";
const SECRET_WORDS: &str = "apikey auth authorization bearer cookie credential credentials headers pagerduty pass \
                            passphrase passwd password pwd secret sha256 sig signature slack token";
/// A value this long is hidden wherever it stands. A shorter one, such as `0s`, may be a word of the message itself.
const DISTINCTIVE: usize = 6;

/// Line `number` of `source`, up to its first secret.
pub(crate) fn line(source: &str, number: usize) -> String {
    let (shown, hidden) = split_line(source, number);
    [shown, if hidden.is_empty() { "" } else { HIDDEN }].concat()
}

/// Line `number` of `source`, as the part before its first secret and the rest.
pub(crate) fn split_line(source: &str, number: usize) -> (&str, &str) {
    let mut lines: Vec<&str> = source.split('\n').take(number).collect();
    let line = if lines.len() == number { lines.pop().unwrap_or_default().trim_end() } else { "" };
    let own = secret_start(line).unwrap_or(line.len());
    if !is_under_secret_key(line, &lines) {
        return line.split_at(own);
    }
    let key = line.find(": ").filter(|end| line[..*end].trim_start().chars().all(is_key_character));
    let value = key.map_or(indent(line), |end| end + 2);
    line.split_at(if is_harmless(&line[value..]) { own } else { own.min(value) })
}

/// `message` without `secrets`, even where it quotes them in part or in another case.
pub(crate) fn message(message: &str, secrets: &[&str]) -> String {
    let reveals = |quote: &str, secret: &str| {
        let (quote, secret) = (quote.to_lowercase(), secret.trim().to_lowercase());
        // A quote that is cut short may hold only the start of the secret.
        let telling: String = secret.chars().take(if quote.contains('…') { DISTINCTIVE } else { usize::MAX }).collect();
        let is_advice = quote.is_empty() || quote.ends_with("://");
        !is_advice && !secret.is_empty() && (secret.contains(quote.trim_matches('…')) || quote.contains(&telling))
    };
    let hide = |(at, part): (usize, &str)| match at % 2 {
        1 if secrets.iter().any(|secret| reveals(part, secret)) => HIDDEN.to_owned(),
        1 => secret_start(part).map_or_else(|| part.to_owned(), |start| [&part[..start], HIDDEN].concat()),
        _ => part.to_owned(),
    };
    let message =
        secrets.iter().find_map(|secret| message.strip_suffix(secret)?.strip_suffix(", not ")).unwrap_or(message);
    let long = secrets.iter().filter(|secret| secret.len() >= DISTINCTIVE);
    let message = long.fold(message.to_owned(), |message, secret| message.replace(secret, HIDDEN));
    message.split('`').enumerate().map(hide).collect::<Vec<_>>().join("`")
}

/// Where the first password of a URL, or value of a secret key, starts.
fn secret_start(line: &str) -> Option<usize> {
    // A password may hold any character, so all up to the last `@` counts.
    let in_url = line.find("://").map(|scheme| scheme + 3).and_then(|start| {
        let user_info = &line[start..][..line[start..].rfind('@')?];
        let password = user_info.find(':').map_or(0, |colon| colon + 1);
        (!is_harmless(&user_info[password..])).then_some(start + password)
    });
    let under_key = line.match_indices([':', '=']).find_map(|(at, sign)| {
        let key = line[..at].trim_end_matches(['"', '\'', ' ']).rsplit(|c| !is_key_character(c)).next()?;
        let secret = is_secret_key(key) || (sign == "=" && key == "key");
        (secret && !is_harmless(&line[at + 1..])).then(|| at + 1 + indent(&line[at + 1..]))
    });
    in_url.into_iter().chain(under_key).min()
}

fn is_under_secret_key(line: &str, before: &[&str]) -> bool {
    let mut depth = indent(line);
    before.iter().rev().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#')).any(|line| {
        let encloses = indent(line) < depth;
        depth = depth.min(indent(line));
        encloses && line.split_once(':').is_some_and(|(key, _)| is_secret_key(key.trim_matches([' ', '"', '\''])))
    })
}

fn is_secret_key(key: &str) -> bool {
    let key = key.to_lowercase();
    let last = key.rsplit(['_', '-']).next().unwrap_or_default();
    SECRET_WORDS.split(' ').any(|word| last == word || (word.len() > 4 && last.ends_with(word)))
        || (last == "key" && key != "key")
}

/// Whether a value is empty or only names a variable.
fn is_harmless(value: &str) -> bool {
    let value = value.trim_matches([' ', '"', '\'']);
    let name = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    value.is_empty() || name.is_some_and(|name| name.chars().all(is_key_character))
}

fn is_key_character(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-')
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
