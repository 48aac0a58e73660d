//! What a run is doing: bars on a terminal, and otherwise a line for each change.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use recoup::{Engine, ItemState, TaskProgress, TaskState, counted, duration, grouped};

use super::{log::BARS, one_line, say, words};

const POLL: Duration = Duration::from_millis(120);
/// A look is followed by a rest this many times as long, so that watching costs a big run next to nothing.
const REST: u32 = 30;
const MOST_BARS: usize = 10;

/// Shows a run's progress until it is dropped. A run that ends before the first look is never looked at.
pub(crate) async fn watch(engine: &Engine, run: &str) -> Infallible {
    let (mut watcher, mut rest) = (Watcher::default(), POLL);
    loop {
        tokio::time::sleep(rest).await;
        let began = Instant::now();
        // The run itself reports a store that fails.
        if let Ok(tasks) = engine.progress(run).await {
            watcher.show_tasks(&tasks);
            let waits_for_events = !tasks.iter().any(is_moving);
            watcher.show_events(if waits_for_events { undelivered(engine, run).await } else { None });
        }
        rest = (began.elapsed() * REST).clamp(POLL, Duration::from_secs(10));
    }
}

#[derive(Default)]
struct Watcher {
    bars: HashMap<String, Bar>,
    told: HashMap<String, Told>,
    events: Option<Bar>,
    told_of_events: bool,
}

/// What has been said of a task.
#[derive(Default)]
struct Told {
    state: Option<(TaskState, Option<Timestamp>)>,
    item_states: BTreeSet<ItemState>,
}

/// A progress bar that leaves nothing behind.
struct Bar(ProgressBar);

impl Watcher {
    fn show_tasks(&mut self, tasks: &[TaskProgress]) {
        for task in tasks.iter().filter(|task| task.state != TaskState::Pending) {
            let is_news = self.told.entry(task.name.clone()).or_default().update(task);
            let failure = task.error.as_ref().filter(|_| task.state == TaskState::RetryWaiting);
            if is_news && (BARS.is_hidden() || failure.is_some()) {
                let cause = failure.map(|error| format!(", after: {error}")).unwrap_or_default();
                say(&format!("{}: {}{cause}", task.name, describe(task)));
            }
        }
        let shown: Vec<_> = tasks.iter().filter(|task| is_moving(task)).take(MOST_BARS).collect();
        self.bars.retain(|name, _| shown.iter().any(|task| task.name == *name));
        for task in shown {
            self.bars
                .entry(task.name.clone())
                .or_insert_with(|| Bar::new(&task.name))
                .show(share(task), &describe(task));
        }
    }

    fn show_events(&mut self, undelivered: Option<String>) {
        let Some(text) = undelivered else { return self.events = None };
        if BARS.is_hidden() && !std::mem::replace(&mut self.told_of_events, true) {
            say(&format!("waiting: {text}"));
        }
        self.events.get_or_insert_with(|| Bar::new("waiting")).show(None, &text);
    }
}

impl Told {
    /// Whether the task has a new state or retry, or has items in some trouble for the first time.
    fn update(&mut self, task: &TaskProgress) -> bool {
        let state = Some((task.state, task.next_attempt.filter(|_| task.state == TaskState::RetryWaiting)));
        let known = self.item_states.len();
        self.item_states.extend(task.open_items.keys().filter(|state| **state > ItemState::InFlight));
        std::mem::replace(&mut self.state, state) != state || self.item_states.len() > known
    }
}

impl Bar {
    fn new(name: &str) -> Self {
        Self(BARS.add(ProgressBar::new(1000).with_prefix(one_line(name))))
    }

    fn show(&self, permille: Option<u64>, text: &str) {
        let bar = if permille.is_some() { "{bar:16.cyan} {percent:>3}% " } else { "" };
        if let Ok(style) =
            ProgressStyle::with_template(&format!("{{spinner:.cyan}} {{prefix:.bold}} {bar}{{wide_msg}}"))
        {
            self.0.set_style(style);
        }
        self.0.set_message(one_line(text));
        self.0.set_position(permille.unwrap_or(0));
        self.0.tick();
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        BARS.remove(&self.0);
    }
}

fn is_moving(task: &TaskProgress) -> bool {
    matches!(task.state, TaskState::Running | TaskState::RetryWaiting)
        || task.open_items.keys().any(|state| *state != ItemState::Critical)
}

/// The events and alerts that are failing, if any are.
async fn undelivered(engine: &Engine, run: &str) -> Option<String> {
    let report = engine.report(run).await.ok()?;
    let failing = [(&report.events, "event"), (&report.alerts, "alert")].into_iter();
    failing
        .filter(|(backlog, _)| backlog.last_error.is_some())
        .find_map(|(backlog, noun)| words::backlog(backlog, noun))
}

/// How much of its input a task has read, or how many of its items are closed, in thousandths.
fn share(task: &TaskProgress) -> Option<u64> {
    match (task.state, &task.tally) {
        (TaskState::Settling, Some(tally)) => {
            (tally.written.saturating_sub(task.open_items.values().sum()) * 1000).checked_div(tally.written)
        }
        _ => task.permille.map(u64::from),
    }
}

fn describe(task: &TaskProgress) -> String {
    let mut parts: Vec<String> =
        task.open_items.iter().map(|(state, count)| format!("{} {state}", grouped(*count))).collect();
    if parts.is_empty() {
        parts.push(task.state.to_string());
        parts.extend(task.tally.as_ref().map(|tally| format!("{} read", counted(tally.read, "row"))));
    }
    let wait = task.next_attempt.map(|due| duration::between(Timestamp::now(), due)).filter(|wait| !wait.is_zero());
    let whole_seconds = |wait: Duration| duration::format(Duration::from_secs(wait.as_secs() + 1));
    parts.extend(wait.map(|wait| format!("next attempt in {}", whole_seconds(wait))));
    parts.join(", ")
}
