//! Medians with their spread.

/// What one run measured: each figure's name and value.
pub(crate) type Figures = Vec<(&'static str, f64)>;

pub(crate) fn print(title: &str, runs: &[Figures]) {
    println!("{title}: median (least to most) of {}", runs.len());
    for (at, (name, _)) in runs[0].iter().enumerate() {
        let [least, median, most] = spread(&runs.iter().map(|run| run[at].1).collect::<Vec<_>>());
        let places = if median < 100.0 { 2 } else { 0 };
        println!("  {name:<44} {median:>10.places$}  ({least:.places$} to {most:.places$})");
    }
}

pub(crate) fn median(values: &[f64]) -> f64 {
    spread(values)[1]
}

/// The least, the median and the most.
pub(crate) fn spread(values: &[f64]) -> [f64; 3] {
    let (mut sorted, last) = (values.to_vec(), values.len() - 1);
    sorted.sort_by(f64::total_cmp);
    [sorted[0], sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), sorted[last]]
}
