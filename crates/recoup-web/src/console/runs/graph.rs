//! A run drawn from left to right: each task if there are few, or else each stage.

use std::{collections::BTreeMap, fmt::Write};

use askama::{Template, filters::HtmlSafe};
use recoup::{TaskState, browse::RunGlance, counted, grouped};

use super::{Shape, stretch, task_address};
use crate::console::{Frame, look, params::address};

pub(super) const MOST_TASKS: usize = 40;
const WIDTH: usize = 158;
const HEIGHT: usize = 52;
const COLUMN: usize = WIDTH + 40;
const GAP: usize = 14;
/// The room for a name, in halves of a Korean letter.
const NAME_WIDTH: usize = 16;
/// Which state speaks for a stage.
const BY_URGENCY: [TaskState; 9] = {
    use TaskState::*;
    [Failed, RetryWaiting, Running, Settling, Pending, UpstreamFailed, Undone, Success, Skipped]
};

#[derive(Template)]
#[template(path = "parts/graph.html")]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    layout: Layout,
}

pub(super) struct Node {
    name: String,
    detail: String,
    /// All that there is no room for.
    hint: String,
    tone: &'static str,
    address: String,
}

#[derive(Debug, Default)]
struct Layout {
    width: usize,
    height: usize,
    /// The top left corner of each node.
    corners: Vec<(usize, usize)>,
    /// SVG path data.
    edges: String,
}

/// A place in a column: a task's box, or the lane in which its edges pass by.
#[derive(Clone, Copy)]
struct Slot {
    task: usize,
    is_box: bool,
    /// Of its middle.
    y: usize,
}

impl HtmlSafe for Graph {}

impl Graph {
    pub(super) fn of(glance: &RunGlance, shape: &Shape, frame: &Frame) -> Self {
        let tasks = || glance.tasks.iter().enumerate().filter(|(at, _)| shape.depths[*at].is_some());
        if tasks().count() <= MOST_TASKS {
            let node = |(_, (name, task)): (usize, (&String, &recoup::TaskReport))| {
                let look::Badge { tone, label } = look::badge(task.state);
                let took = stretch(task, frame.now).filter(|_| task.state != TaskState::RetryWaiting);
                let detail = took.map_or(label.to_owned(), |(from, to)| format!("{label} · {}", look::span(from, to)));
                let address = task_address(&glance.run.run, name);
                Node { name: clipped(name), hint: format!("{name}: {detail}"), detail, tone, address }
            };
            return Self { nodes: tasks().map(node).collect(), layout: Layout::of(shape) };
        }
        let mut stages = BTreeMap::<usize, BTreeMap<TaskState, u64>>::new();
        for (at, (_, task)) in tasks() {
            *stages.entry(shape.stage_of(at).unwrap_or(1)).or_default().entry(task.state).or_default() += 1;
        }
        let node = |(stage, counts): (&usize, &BTreeMap<TaskState, u64>)| {
            let present: Vec<_> =
                BY_URGENCY.iter().filter_map(|state| Some((look::badge(state), counts.get(state)?))).collect();
            let words: Vec<_> =
                present.iter().map(|(it, count)| format!("{} {}", grouped(**count), it.label.to_lowercase())).collect();
            Node {
                name: counted(counts.values().sum(), "task"),
                detail: words[0].clone(),
                hint: format!("Stage {stage}: {}", words.join(", ")),
                tone: present[0].0.tone,
                address: address(&frame.path, &[("stage", &stage.to_string())]) + "#tasks",
            }
        };
        let chain = (0..stages.len()).map(|stage| stage.checked_sub(1).into_iter().collect()).collect();
        Self {
            nodes: stages.iter().map(node).collect(),
            layout: Layout::of(&Shape::new(chain, &vec![true; stages.len()])),
        }
    }
}

impl Layout {
    /// Each column is ordered by where its edges come from, so that few cross and none runs behind a box.
    fn of(shape: &Shape) -> Self {
        let tasks: Vec<(usize, usize)> =
            shape.depths.iter().enumerate().filter_map(|(task, depth)| Some((task, (*depth)?))).collect();
        let is_needed_after =
            |task: usize, column| tasks.iter().any(|(it, depth)| *depth > column && shape.before[*it].contains(&task));
        let sources = |slot: &Slot| if slot.is_box { shape.before[slot.task].clone() } else { vec![slot.task] };
        let room = |slot: &Slot| if slot.is_box { HEIGHT + GAP } else { GAP };
        let mut columns: Vec<Vec<Slot>> = Vec::new();
        for column in 0..shape.columns {
            let belongs = |(task, depth): &&(usize, usize)| {
                *depth == column || (*depth < column && is_needed_after(*task, column))
            };
            let slots =
                tasks.iter().filter(belongs).map(|(task, depth)| Slot { task: *task, is_box: *depth == column, y: 0 });
            let (mut slots, last): (Vec<_>, _) = (slots.collect(), columns.last().map_or(&[][..], Vec::as_slice));
            slots.sort_by_cached_key(|slot| {
                let from: Vec<_> = last.iter().filter(|it| sources(slot).contains(&it.task)).map(|it| it.y).collect();
                from.iter().sum::<usize>() / from.len().max(1)
            });
            let mut top = 0;
            for slot in &mut slots {
                (slot.y, top) = (top + room(slot) / 2, top + room(slot));
            }
            columns.push(slots);
        }
        let height_of = |column: &Vec<Slot>| column.iter().map(room).sum::<usize>();
        let height = columns.iter().map(height_of).max().unwrap_or_default();
        for column in &mut columns {
            let margin = (height - height_of(column)) / 2;
            column.iter_mut().for_each(|slot| slot.y += margin);
        }
        let (mut corners, mut edges) = (BTreeMap::new(), String::new());
        for (at, column) in columns.iter().enumerate() {
            for slot in column {
                let (x, y) = (at * COLUMN, slot.y);
                for from in columns[..at].last().into_iter().flatten().filter(|it| sources(slot).contains(&it.task)) {
                    let (left, middle) = (x + WIDTH - COLUMN, x - (COLUMN - WIDTH) / 2);
                    let _ = write!(edges, "M{left} {0}C{middle} {0} {middle} {y} {x} {y}", from.y);
                }
                if slot.is_box {
                    corners.insert(slot.task, (x, y - HEIGHT / 2));
                } else {
                    let _ = write!(edges, "h{WIDTH}");
                }
            }
        }
        let width = (shape.columns * COLUMN).saturating_sub(COLUMN - WIDTH);
        Self { width, height, corners: corners.into_values().collect(), edges }
    }
}

/// SVG cannot shorten a text by itself.
fn clipped(name: &str) -> String {
    let mut width = 0;
    let fits = |letter: &char| {
        width += if *letter >= '\u{1100}' { 2 } else { 1 };
        width <= NAME_WIDTH
    };
    let start: String = name.chars().take_while(fits).collect();
    if start.len() < name.len() { start + "…" } else { start }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_that_skips_a_column_passes_beside_its_box() {
        let layout = Layout::of(&Shape::new(vec![vec![], vec![0], vec![0, 1]], &[true; 3]));
        let [(0, _), (COLUMN, top), _] = layout.corners[..] else { panic!("{layout:?}") };
        let lane: usize = layout.edges.split_once('h').unwrap().0.rsplit(' ').next().unwrap().parse().unwrap();
        assert!(!(top..=top + HEIGHT).contains(&lane), "{layout:?}");
        assert_eq!(layout.edges.matches('C').count(), 4);
    }
}
