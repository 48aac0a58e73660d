use recoup_core::{Error, Value};
use recoup_template::{Expression, Template};

use crate::{check, with_scope};

fn json(text: &str) -> Value {
    Value::from_json(text).unwrap()
}

#[test]
fn text_and_whole_values() {
    check(&[
        ("{{ row.price }}", "decimal 19.90"),
        ("{{ row.price }}\n", "decimal 19.90"),
        ("{{ row.memo }}", "null"),
        (" {{ row.price }}", "text  19.90"),
        ("{{ date }}/{{ row.supplier }}/{{ 1 < 2 }}\n", "text 2026-01-31/한빛 Ltd/true\n"),
        ("a/{{ row.memo }}", "invalid: in `row.memo`: null cannot be used as text"),
        ("{{ 'a/' ~ row.memo }}", "invalid: null cannot be used as text"),
        ("a/{{ params.rates }}", "invalid: a list cannot be used as text"),
        ("a/{{ params }}", "invalid: a map cannot be used as text"),
        ("{% if row.amount < 0 %}a{% elif row.amount > 0 %}{{ 1 }}{% else %}c{% endif %}", "text 1"),
        ("a {%- if false %} b {% endif -%} c{# note #}", "text ac"),
        ("{% if row.memo %}a{% endif %}", "invalid: in `if row.memo`: expected true or false"),
        ("{% raw %}{{ a }}{% endraw %}", "text {{ a }}"),
        ("{% for a in b %}{% endfor %}", "refused: the statement `for` is not supported"),
        ("{% include 'a' %}", "refused: the statement `include` is not supported"),
        ("{% if true %}", "refused: unexpected end of input"),
        ("a {{ 1 }} b {{ 1 + }}", "refused: in `1 +`: unexpected"),
        ("한 {{ a", "refused: near character 6"),
    ]);
}

#[test]
fn errors_never_quote_the_text_around_a_tag() {
    for source in ["https://hunter2@bank/{{ nope }}", "{{ 1 | nope }}?hunter2", "{{ a /hunter2", "hunter2{{ 'a }}"] {
        let error = Template::parse(source).and_then(|url| with_scope(|scope| url.render(scope))).unwrap_err();
        assert!(!error.message().contains("hunter2"), "{error}");
    }
}

#[test]
fn structures() {
    let source = json(r#"{"{{ key }}": 1.50, "to": ["{{ row.supplier }}", {"sum": "{{ row.price }}"}]}"#);
    let body = Template::from_value(&source).unwrap();
    let rendered = with_scope(|scope| body.render(scope)).unwrap();
    assert_eq!(rendered.to_json(), r#"{"{{ key }}":1.50,"to":["한빛 Ltd",{"sum":19.90}]}"#);
    assert_eq!((body.source(), body.constant()), (&source, None));

    let constant = Template::from_value(&json(r#"{"a": [1, "{% raw %}{{{% endraw %}"]}"#)).unwrap();
    assert_eq!(constant.constant(), Some(&json(r#"{"a": [1, "{{"]}"#)));

    let error = Template::from_value(&json(r#"{"to": [1, {"sum": "{{ 1 | nope }}"}]}"#)).unwrap_err();
    assert_eq!(error.setting(), ["to", "1", "sum"]);
}

#[test]
fn only_single_values_render_as_text() {
    let text = |source| with_scope(|scope| Template::from_value(&json(source)).unwrap().render_text(scope));
    assert_eq!(text(r#""{{ row.price }}""#), Ok("19.90".into()));
    assert_eq!(text("42"), Ok("42".into()));
    for source in [r#""{{ row.memo }}""#, "null", "[1]", r#"{"a": "{{ 1 }}"}"#] {
        assert!(text(source).unwrap_err().message().contains("cannot be used as text"), "{source}");
    }
}

#[test]
fn only_interpolated_values_are_escaped() {
    let escape = |text: &str| if text.is_empty() { Err(Error::invalid("empty")) } else { Ok(text.replace('/', "%2F")) };
    let url = |source| with_scope(|scope| Template::parse(source).unwrap().render_escaped(scope, escape));
    assert_eq!(url("/x/{% if true %}/{{ params.file }}{% endif %}").unwrap(), "/x//a b%2Fc.csv");
    assert_eq!(url("{{ params.file }}").unwrap(), "a b%2Fc.csv");
    assert_eq!(url("/x/y").unwrap(), "/x/y");
    assert_eq!(url("/x/{{ '' }}").unwrap_err().message(), "in `''`: empty");
}

#[test]
fn references() {
    for (source, wanted) in [
        ("row.amount * row.amount + tasks.a.outputs['n']", "row.amount tasks.a.outputs.n"),
        ("params.rates[row.kind].fee ~ params.rates[0].fee", "row.kind params.rates"),
        ("(a | first).b + c | round(d, e)", "a c d e"),
        ("row.a | default(row.b) + row.c | default(0) + row.c", "row.b row.c"),
        ("row.a.b if row.a is defined else row.c", "row.c"),
        ("a is undefined or a == null", ""),
    ] {
        let found: Vec<_> = Expression::parse(source).unwrap().references().iter().map(|path| path.join(".")).collect();
        assert_eq!(found.join(" "), wanted, "{source}");
    }
    let source = json(r#"["{% if a is defined %}{{ a }}{{ b.c }}{% endif %}", {"k": "{{ b.c }}{{ d }}"}]"#);
    assert_eq!(Template::from_value(&source).unwrap().references(), [vec!["b", "c"], vec!["d"]]);
}
