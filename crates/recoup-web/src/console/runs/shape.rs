//! Which tasks of a run come before which.

use recoup::{Pipeline, browse::RunGlance};

/// A graph that is too large to draw is summed up in at most so many stages.
const MOST_STAGES: usize = 5;

/// Tasks are told by their place in the run.
pub(super) struct Shape {
    /// The tasks directly before each.
    pub before: Vec<Vec<usize>>,
    /// The length of the longest path to each. Undos and callbacks have none.
    pub depths: Vec<Option<usize>>,
    pub columns: usize,
}

impl Shape {
    /// A run does not keep its edges, so they are those of the present configuration.
    pub(super) fn of(glance: &RunGlance, pipeline: Option<&Pipeline>) -> Self {
        let before_one = |name: &String| {
            let after = pipeline.and_then(|pipeline| pipeline.tasks.get(name)).map_or(&[][..], |task| &task.after);
            after.iter().filter_map(|name| glance.tasks.get_index_of(name)).collect()
        };
        let is_task: Vec<bool> = glance.tasks.keys().map(|name| !name.contains(':')).collect();
        Self::new(glance.tasks.keys().map(before_one).collect(), &is_task)
    }

    pub(super) fn new(before: Vec<Vec<usize>>, is_task: &[bool]) -> Self {
        let mut after = vec![Vec::new(); before.len()];
        before.iter().enumerate().for_each(|(task, before)| before.iter().for_each(|it| after[*it].push(task)));
        let mut waiting: Vec<usize> = before.iter().map(Vec::len).collect();
        let mut ready: Vec<usize> = (0..before.len()).filter(|task| is_task[*task] && waiting[*task] == 0).collect();
        let mut depths = vec![None; before.len()];
        while let Some(task) = ready.pop() {
            depths[task] = Some(before[task].iter().filter_map(|it| depths[*it]).max().map_or(0, |depth| depth + 1));
            for next in &after[task] {
                waiting[*next] -= 1;
                ready.extend((waiting[*next] == 0).then_some(*next));
            }
        }
        Self { columns: depths.iter().flatten().max().map_or(0, |depth| depth + 1), before, depths }
    }

    pub(super) fn stages(&self) -> usize {
        self.columns.min(MOST_STAGES)
    }

    /// From 1.
    pub(super) fn stage_of(&self, task: usize) -> Option<usize> {
        self.depths[task].map(|depth| depth * self.stages() / self.columns + 1)
    }
}
