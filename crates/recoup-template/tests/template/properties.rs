use fastrand::Rng;
use recoup_core::{Decimal, Value};
use recoup_template::{Expression, Template};
use rust_decimal::RoundingStrategy;

use crate::{check, outcome, with_scope};

fn jumble(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(1..9)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

#[test]
fn rounding_agrees_with_rust_decimal() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let [a, b, c] = [100_000, 20, 1000].map(|most| Decimal::new(rng.i64(-most..most), rng.u32(0..3)));
        let places = rng.u32(0..4);
        for (mode, strategy) in [
            ("half_up", RoundingStrategy::MidpointAwayFromZero),
            ("half_even", RoundingStrategy::MidpointNearestEven),
            ("half_down", RoundingStrategy::MidpointTowardZero),
            ("up", RoundingStrategy::AwayFromZero),
            ("down", RoundingStrategy::ToZero),
            ("floor", RoundingStrategy::ToNegativeInfinity),
            ("ceiling", RoundingStrategy::ToPositiveInfinity),
        ] {
            let wanted = (a * b / Decimal::TWO - c).round_dp_with_strategy(places, strategy);
            check(&[(&format!("({a} / 2 * {b} - {c}) | round({places}, '{mode}') == {wanted}"), "bool true")]);
        }
    }
}

#[test]
fn a_literal_is_rebuilt_from_its_source() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let text = jumble(&mut rng, &["{", "}", "%", "#", "-", " ", "\n", "\r\n", "{{ a }}", "{% endraw %}", "한"]);
        let value = Value::map([("a", vec![text.into()].into())]);
        let literal = Template::literal(value.clone());
        assert_eq!(literal.constant(), Some(&value));
        assert_eq!(Template::from_value(literal.source()).unwrap().constant(), Some(&value));
    }
}

#[test]
fn any_source_gives_a_value_or_an_error_of_the_right_kind() {
    let pieces: Vec<_> =
        "{{ }} {% %} {# if endif ( ) [ ] { } : , . ' \\ 한 1 0.5 - * | row date ~".split(' ').collect();
    let mut rng = Rng::with_seed(3);
    let refused = (0..20_000).filter(|_| outcome(&jumble(&mut rng, &pieces)).starts_with("refused")).count();
    assert!((1..20_000).contains(&refused));
}

#[test]
fn arithmetic_on_extremes_is_exact_or_an_error() {
    let numbers = [
        "0",
        "-1",
        "3",
        "0.7",
        "9223372036854775807",
        "(-9223372036854775807 - 1)",
        "18446744073709551616",
        "-79228162514264337593543950335",
        "0.0000000000000000000000000001",
    ];
    let eval = |source: String| with_scope(|scope| Expression::parse(&source).unwrap().eval(scope));
    let mut rng = Rng::with_seed(4);
    for _ in 0..5000 {
        let [a, b, c] = [(); 3].map(|()| numbers[rng.usize(..numbers.len())]);
        let [first, second] = [(); 2].map(|()| ["+", "-", "*", "/", "//", "%", "**"][rng.usize(..7)]);
        let start = format!("({a} {first} {b})");
        match (eval(format!("{start} {second} {c}")), eval(format!("({start} + {c} - {c}) == {start}"))) {
            (_, Ok(same)) => assert_eq!(same, true.into(), "{start} + {c}"),
            (Err(error), _) | (_, Err(error)) => {
                let causes = ["overflow", "division by zero", "exponent"];
                assert!(causes.iter().any(|cause| error.message().contains(cause)), "{error}");
            }
        }
    }
}
