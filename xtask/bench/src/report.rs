//! Medians with their spread.

/// What one run measured: each figure's name and value.
pub(crate) type Figures = Vec<(&'static str, f64)>;

pub(crate) fn print(title: &str, runs: &[Figures]) {
    println!("{title}: median (least to most) of {}", runs.len());
    for (at, (name, _)) in runs[0].iter().enumerate() {
        let mut values: Vec<f64> = runs.iter().map(|run| run[at].1).collect();
        values.sort_by(f64::total_cmp);
        let [least, median, most] = [0, values.len() / 2, values.len() - 1].map(|at| values[at]);
        let places = if median < 100.0 { 2 } else { 0 };
        println!("  {name:<44} {median:>10.places$}  ({least:.places$} to {most:.places$})");
    }
}
