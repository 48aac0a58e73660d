//! What a run waits for outside itself: an operator, its items, the run before, and its turn.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use jiff::Timestamp;
use recoup_core::course::{Course, Past};
use recoup_store::{Lease, OpenItems, Run, TaskId, Tx, transact};

use super::{RUN_LEASES, lease_name};
use crate::{
    ItemFilter, ItemState, Result, RunState,
    define::Plan,
    engine::{Shared, read},
    host,
};

/// Reads the store for a driver, and tells its course.
pub(super) struct Outside<'a> {
    shared: &'a Shared,
    lease: &'a Lease,
    plan: Arc<Plan>,
    /// What was last seen of each settling task's items, once they are revived or withdrawn as the run wants them.
    items: BTreeMap<usize, OpenItems>,
    /// Settling tasks whose items this configuration cannot send.
    orphaned: BTreeSet<usize>,
    /// Whether the run has been refused its turn since the last look.
    refused: bool,
    /// Operators' requests, as of the last look.
    edits: Vec<(i64, String)>,
}

/// A run that nobody needs to drive until something changes.
pub(crate) struct Parked {
    pub run: Run,
    /// When it has something to do in any case.
    pub due: Option<Timestamp>,
    plan: Arc<Plan>,
    items: BTreeMap<usize, OpenItems>,
    pasts: Vec<(usize, Option<Past>)>,
    wants_turn: bool,
    /// The newest audit entry when its items were last looked at.
    checked_after: AtomicI64,
}

impl<'a> Outside<'a> {
    pub(super) fn new(shared: &'a Shared, lease: &'a Lease, plan: Arc<Plan>) -> Self {
        Self {
            shared,
            lease,
            plan,
            items: BTreeMap::new(),
            orphaned: BTreeSet::new(),
            refused: false,
            edits: Vec::new(),
        }
    }

    /// Learns what others have done.
    pub(super) async fn look(&mut self, course: &mut Course) -> Result<()> {
        let (id, now) = (&course.board.run.id, self.shared.clock.now());
        self.edits = read!(self.shared, |tx| tx.open_edits(id, now).await)?;
        let run = self.shared.find_run(id).await?;
        if run.cancel_requested && !course.board.run.cancel_requested {
            self.items.clear();
            course.cancel(self.shared.clock.now());
        }
        self.refused = false;
        self.look_at_past(course, course.blocked().map(|(task, _)| task).collect()).await?;
        course.stuck = !course.settling().is_empty();
        for task in course.settling().clone() {
            self.look_at_items(course, &run.id, task).await?;
        }
        Ok(())
    }

    /// Answers operators, once all of the course is stored. True if it has changed, and so needs another look.
    pub(super) async fn take_edits(&mut self, course: &mut Course) -> Result<bool> {
        while course.takes_edits() && !self.edits.is_empty() {
            if self.shared.edit_driven(self.lease, &self.plan, course, self.edits.remove(0)).await? {
                self.items.clear();
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Answers what the course must know before it can decide more. False if there was nothing new to tell.
    pub(super) async fn answer(&mut self, course: &mut Course) -> Result<bool> {
        let unchecked: Vec<usize> = course.unchecked().collect();
        if !unchecked.is_empty() {
            return self.look_at_past(course, unchecked).await.map(|()| true);
        }
        if !course.wants_turn() || self.refused {
            return Ok(false);
        }
        let run = Run { state: RunState::Running, ..course.board.stored().clone() };
        self.refused = !transact!(self.lease.step(), |tx| {
            tx.lock_pipeline(&run.pipeline).await?;
            let has_room = has_room(tx, &self.plan, &run).await?;
            if has_room {
                tx.save_run(&run).await?;
            }
            Ok(has_room)
        })?;
        if !self.refused {
            course.grant_turn();
        }
        Ok(!self.refused)
    }

    /// Finds the tasks with an item that is or may be applied, if the pipeline has anything to undo.
    pub(super) async fn find_applied(&self, course: &mut Course) -> Result<()> {
        if self.plan.tasks.iter().all(|planned| planned.definition.undo.is_none()) {
            return Ok(());
        }
        let states: Vec<_> =
            ItemState::ALL.iter().copied().filter(|state| state.is_open() || state.is_paid()).collect();
        course.applied.clear();
        for (task, planned) in self.plan.tasks.iter().enumerate() {
            let id = TaskId { run: &course.board.run.id, task: &planned.name };
            if planned.definition.batch().is_some_and(|batch| batch.send.is_some())
                && self
                    .first_destination(id, ItemFilter { states: states.clone(), ..ItemFilter::default() })
                    .await?
                    .is_some()
            {
                course.applied.insert(task);
            }
        }
        Ok(())
    }

    /// What an unfinished run waits for.
    pub(super) fn parked(self, course: &Course) -> Option<Parked> {
        let run = course.board.run.clone();
        let due = if course.wants_worker() { Some(self.shared.clock.now()) } else { course.next_due() };
        let pasts = course.blocked().map(|(task, past)| (task, past.cloned())).collect();
        let parked = Parked {
            run,
            due,
            plan: self.plan,
            items: self.items,
            pasts,
            wants_turn: course.wants_turn(),
            checked_after: AtomicI64::new(-1),
        };
        (!parked.run.state.is_final()).then_some(parked)
    }

    async fn look_at_past(&self, course: &mut Course, tasks: Vec<usize>) -> Result<()> {
        for task in tasks {
            let past = read!(self.shared, snapshot, |tx| past(tx, &self.plan, &course.board.run, task).await)?;
            course.saw_past(task, past);
        }
        Ok(())
    }

    async fn look_at_items(&mut self, course: &mut Course, run: &str, task: usize) -> Result<()> {
        let (shared, id) = (self.shared, TaskId { run, task: &self.plan.tasks[task].name });
        let (cancelled, newly) = (course.board.run.cancel_requested, !self.items.contains_key(&task));
        if cancelled && newly {
            shared.withdraw_items(run).await?;
        }
        let open = read!(shared, |tx| tx.open_items(id).await)?;
        self.items.insert(task, open);
        // Items that a cancellation withdrew, this run's or another's, are still owed.
        let revive = !cancelled && (open == OpenItems::None || newly);
        if revive && transact!(self.lease.step(), |tx| tx.revive_items(id, shared.clock.now()).await)? > 0 {
            course.stuck = false;
            shared.new_items.send_replace(());
        } else if open == OpenItems::None && !cancelled && read!(shared, |tx| tx.owes_items(id).await)? {
            // Another run has just revived them.
            course.stuck = false;
        } else if open == OpenItems::None {
            self.items.remove(&task);
            self.find_applied(course).await?;
            course.settled(task, shared.clock.now());
        } else {
            let open_ones = ItemFilter { open: true, ..ItemFilter::default() };
            if newly
                && self.first_destination(id, open_ones).await?.is_some_and(|to| shared.checked.outlet(&to).is_err())
            {
                self.orphaned.insert(task);
            }
            course.stuck &= open == OpenItems::Stuck || self.orphaned.contains(&task);
        }
        Ok(())
    }

    /// The destination of a task's first item that matches.
    async fn first_destination(&self, id: TaskId<'_>, filter: ItemFilter) -> Result<Option<String>> {
        let first =
            ItemFilter { run: Some(id.run.to_owned()), task: Some(id.task.to_owned()), limit: Some(1), ..filter };
        Ok(read!(self.shared, |tx| tx.items(&first).await)?.pop().map(|item| item.destination))
    }
}

impl Parked {
    /// Whether a driver would find anything new, given the run as it is stored now. It only reads.
    pub(crate) async fn has_moved(&self, shared: &Shared, stored: &Run) -> Result<bool> {
        let standing =
            |run: &Run| (run.state, run.cancel_requested, run.retries, run.began_at, run.waiting_for.is_some());
        if standing(stored) != standing(&self.run) || self.due.is_some_and(|due| due <= shared.clock.now()) {
            return Ok(true);
        }
        if self.items.is_empty() && self.pasts.is_empty() && !self.wants_turn {
            return Ok(false);
        }
        read!(shared, snapshot, |tx| {
            let mut has_moved = self.wants_turn && has_room(tx, &self.plan, stored).await?;
            // Finding that all items are critical reads them all, and only an operator can change it.
            let order = tx.last_order().await?;
            let is_as_before = self.checked_after.swap(order, Ordering::Relaxed) == order;
            for (task, seen) in self.items.iter().filter(|(_, seen)| !is_as_before || **seen != OpenItems::Stuck) {
                has_moved |=
                    tx.open_items(TaskId { run: &stored.id, task: &self.plan.tasks[*task].name }).await? != *seen;
            }
            for (task, seen) in &self.pasts {
                has_moved |= Some(past(tx, &self.plan, stored, *task).await?) != *seen;
            }
            Ok(has_moved)
        })
    }

    /// Whether it waits for another run that a live process drives, so that no person is needed.
    pub(super) async fn waits_for_live_run(&self, shared: &Shared) -> Result<bool> {
        read!(shared, |tx| {
            let mut others = if self.wants_turn { tx.running_beside(&self.run).await? } else { Vec::new() };
            if self.pasts.iter().any(|(_, past)| !matches!(past, Some(Past::Failed(_)))) {
                others.extend(tx.run_before(&self.run).await?.map(|run| run.id));
            }
            for other in others {
                if is_driven(tx, &other).await? {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }
}

impl Shared {
    /// Whether somebody drives a run. A lease that a driver of this engine left behind, as after an error, is free.
    pub(crate) async fn has_driver(&self, run: &str) -> Result<bool> {
        Ok(self.is_driven_here(run) || self.other_drivers(&[run]).await?.iter().any(|(_, is_alive)| *is_alive))
    }

    pub(crate) fn is_driven_here(&self, run: &str) -> bool {
        self.turn(run).try_lock().is_err()
    }

    /// Those of these runs that another node has taken and not let go of, each with whether that node is alive.
    pub(crate) async fn other_drivers(&self, runs: &[&str]) -> Result<Vec<(String, bool)>> {
        if runs.is_empty() {
            return Ok(Vec::new());
        }
        let (own, names) = (self.node().await?.id(), runs.iter().map(|run| lease_name(run)).collect::<Vec<_>>());
        let others = read!(self, |tx| tx.holdings(&names).await)?.into_iter().filter(|held| held.node != own);
        Ok(others
            .map(|held| (held.name[RUN_LEASES.len()..].to_owned(), held.is_live && host::is_alive(&held.process)))
            .collect())
    }
}

/// Whether a live process holds a run.
pub(crate) async fn is_driven(tx: &mut Tx, run: &str) -> Result<bool> {
    let holder = tx.holder(&lease_name(run)).await?;
    Ok(holder.as_ref().is_some_and(host::is_alive))
}

async fn has_room(tx: &mut Tx, plan: &Plan, run: &Run) -> Result<bool> {
    let others = tx.running_beside(run).await?.len();
    Ok(plan.program.max_active_runs.is_none_or(|most| others < most as usize))
}

pub(super) async fn past(tx: &mut Tx, plan: &Plan, run: &Run, task: usize) -> Result<Past> {
    let Some(before) = tx.run_before(run).await? else { return Ok(Past::of(&plan.program, task, None)) };
    let stored = tx.task(TaskId { run: &before.id, task: &plan.tasks[task].name }).await?;
    Ok(Past::of(&plan.program, task, Some((&before, stored.as_ref()))))
}
