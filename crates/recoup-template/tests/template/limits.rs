//! These run on a test thread's 2 MiB stack, so they also show that no source can overflow one.

use recoup_core::Value;
use recoup_template::Template;

use crate::check;

fn nested(open: &str, middle: &str, close: &str, times: usize) -> String {
    [&open.repeat(times), middle, &close.repeat(times)].concat()
}

#[test]
fn sources_at_the_limits_work() {
    let deepest = format!("{{{{ {} }}}}", nested("(", &nested("", "1", " + 1", 99), ")", 24));
    check(&[
        (&nested("{% if true %}", &deepest, "{% endif %}", 64), "text 100"),
        (&nested("", "1", " | abs", 99), "integer 1"),
        (&format!("4999 in [{}4999]", "1, 'a' | length, ".repeat(100) + &"-2, ".repeat(100)), "bool true"),
        (&format!("'b' in [{}]", "'a', ".repeat(5000)), "bool false"),
    ]);
}

#[test]
fn sources_past_the_limits_are_refused() {
    check(&[
        (&"1".repeat(60_001), "refused: limit of 60000 bytes"),
        (&nested("(", "1", ")", 25), "refused: limit of 24 nested brackets"),
        (&nested("", "1", " + 1", 100), "refused: limit of 100"),
        (
            &nested("{% if true %}", &format!("{{{{ {}1 }}}}", "- ".repeat(500)), "{% endif %}", 64),
            "refused: limit of 100",
        ),
        (&nested("not ", "true", "", 499), "refused: limit of 100"),
        (&nested("-", "1", "", 50_000), "refused: limit of 500"),
        (&nested("", "a", "[0]", 10_000), "refused: limit of 500"),
        (&nested("1 if a else ", "1", "", 4000), "refused: limit of 500"),
        (&format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(64)), "refused: limit of 64"),
    ]);
    let deep = (0..65).fold(Value::Null, |inner, _| vec![inner].into());
    assert!(Template::from_value(&deep).unwrap_err().message().contains("limit of 64"));
}

#[test]
fn text_cannot_grow_without_bound() {
    let too_long = "invalid: limit of 1 MiB";
    check(&[
        ("1 | zfill(1048576) | length", "integer 1048576"),
        ("1 | zfill(1048577)", too_long),
        ("1 | pad_left(9223372036854775807)", too_long),
        ("1 | zfill(1000000) | replace('0', 1 | zfill(1000000))", too_long),
        ("1 | zfill(600000) ~ 1 | zfill(600000)", too_long),
        ("{{ 1 | zfill(600000) }}{{ 1 | zfill(600000) }}", too_long),
    ]);
}
