//! Words for a name that does not exist.

const MOST_LISTED: usize = 12;

/// Says that there is no `what` called `name`, and offers the nearest of `known`, or else lists them.
///
/// ```
/// let message = recoup_core::unknown_name("task", "imprt", ["import", "pay"]);
/// assert_eq!(message, "unknown task `imprt`; did you mean `import`?");
/// ```
pub fn unknown_name<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let lower = name.to_lowercase();
    let nearest = known
        .iter()
        .map(|candidate| (likeness(&lower, &candidate.as_ref().to_lowercase()), candidate.as_ref()))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = match nearest {
        Some((_, candidate)) => format!("did you mean `{candidate}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => {
            let listed: Vec<_> = known.iter().take(MOST_LISTED).map(|name| format!("`{}`", name.as_ref())).collect();
            let more = if known.len() > MOST_LISTED { ", …" } else { "" };
            format!("expected one of {}{more}", listed.join(", "))
        }
    };
    format!("unknown {what} `{name}`; {hint}")
}

fn likeness(a: &str, b: &str) -> f64 {
    // One slip in a short name leaves little for the usual measure to match.
    let one_slip = a.len() > 2 && a.len().abs_diff(b.len()) <= 1 && a.len() < 8 && strsim::osa_distance(a, b) == 1;
    strsim::jaro_winkler(a, b).max(if one_slip { 0.85 } else { 0.0 })
}
