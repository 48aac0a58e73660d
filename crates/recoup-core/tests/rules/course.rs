//! Runs played in virtual time, with a crash between any two steps.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::{Timestamp, civil::date};
use recoup_core::{
    Error, Map,
    course::{Board, Course, Halt, Job, Kind, News, Occasion, Past, Program, Run, Task, Verdict},
    duration::after,
    graph::{Graph, Node, Role, RunState, TaskState},
    retry::RetryPolicy,
};

const MINUTE: Duration = Duration::from_secs(60);

/// Tasks as `name<before,before`, with `^` in front of a setup and `$` of a teardown. Follow-ups are `name:occasion`.
fn program(text: &str) -> Program {
    let (follow_ups, tasks): (Vec<_>, Vec<_>) = text.split(' ').partition(|word| word.contains(':'));
    let node = |word: &&str| {
        let role = [('^', Role::Setup), ('$', Role::Teardown)].into_iter().find(|(mark, _)| word.starts_with(*mark));
        let mut names = word.trim_start_matches(['^', '$']).split(['<', ',']);
        Node {
            role: role.map(|(_, role)| role).unwrap_or_default(),
            ..Node::new(names.next().unwrap(), &Vec::from_iter(names))
        }
    };
    let nodes: Vec<_> = tasks.iter().map(node).collect();
    let jobs = nodes.iter().map(|node| Job::new(&node.name, Kind::Outside)).collect();
    let mut program = Program::new(Graph::new(&nodes).unwrap(), jobs);
    for name in follow_ups {
        let (task, occasion) = name.split_once(':').unwrap();
        let task = nodes.iter().position(|node| node.name == task).unwrap();
        program.follow(task, occasion.parse::<Occasion>().unwrap(), Job::new(name, Kind::Outside));
    }
    program
}

struct Play {
    course: Course,
    now: Timestamp,
    /// Whether the course is made anew from its board before each step.
    crashes: bool,
    news: Vec<News>,
}

impl Play {
    /// Calls `test` with a run that is never cut off, and with one that always is.
    fn both(program: Program, test: impl Fn(Self)) {
        let (program, now) = (Arc::new(program), Timestamp::UNIX_EPOCH);
        for crashes in [false, true] {
            let board =
                Board::new(Arc::clone(&program), Run::new("r", "p", date(1970, 1, 1), (now, now), now), Vec::new());
            test(Self { course: Course::new(board, BTreeSet::new(), now, 1), now, crashes, news: Vec::new() });
        }
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Board)) {
        let mut board = self.course.board.clone();
        edit(&mut board);
        let mut next = Course::new(board, BTreeSet::new(), self.now, 1);
        self.news.append(&mut self.course.news);
        (next.stuck, next.applied) = (self.course.stuck, self.course.applied.clone());
        self.course = next;
    }

    /// Starts one job, if any can start.
    fn start(&mut self) -> Option<usize> {
        if self.crashes {
            self.edit(|_| {});
        }
        let mut worker = Some(());
        self.course.advance(self.now, || worker.take().is_some()).pop()
    }

    /// Goes on, with one worker, until nothing more starts. The `failing` fail, `pay` releases items that get stuck, and
    /// the rest succeed. Gives the names of all that ran.
    fn play(&mut self, failing: &[&str]) -> String {
        let mut ran = Vec::new();
        loop {
            let Some(job) = self.start() else {
                let Some(due) = self.course.next_due().filter(|_| self.course.is_active()) else { break };
                self.now = due;
                continue;
            };
            let name = self.course.board.jobs()[job].name.clone();
            let verdict = match &*name {
                name if failing.contains(&name) => Error::failed("scripted").into(),
                "pay" => Verdict::Released,
                _ => Verdict::Success,
            };
            self.course.end(job, verdict, Map::new(), self.now);
            self.course.stuck = true;
            ran.push(name);
        }
        self.news.append(&mut self.course.news);
        ran.join(" ")
    }

    /// As an operator does while attempts are under way.
    fn edit_live(&mut self, edit: impl FnOnce(&mut Board) -> Result<(), Error>) -> Result<(), String> {
        let mut board = self.course.board.clone();
        edit(&mut board).and_then(|()| self.course.admit(&mut board)).map_err(|error| error.to_string())?;
        self.course.go_on_from(board, BTreeSet::new(), self.now);
        Ok(())
    }

    /// Starts all that can start, and gives their names.
    fn start_all(&mut self) -> String {
        let started = self.course.advance(self.now, || true);
        Vec::from_iter(started.into_iter().map(|job| &*self.course.board.jobs()[job].name)).join(" ")
    }

    fn resume(&mut self) -> &mut Self {
        self.edit(|board| {
            board.run.cancel_requested = false;
            board.resume();
        });
        self
    }

    fn state(&self) -> RunState {
        self.course.board.run.state
    }
}

#[test]
fn undo_runs_backwards_before_teardown_and_a_resume_does_it_all_again() {
    let saga = program("^up a<up b<a check<b c<check $down<up,c a:undo b:undo c:undo c:on_failure");
    Play::both(saga, |mut run| {
        assert_eq!(run.play(&["c"]), "up a b check c c:on_failure b:undo a:undo down");
        assert_eq!((run.state(), run.course.board.jobs()[1].state), (RunState::Failed, TaskState::Undone));
        assert_eq!(run.resume().play(&[]), "up a b c down", "`check` stands, and `c` waits for `b` all the same");
        assert_eq!(run.state(), RunState::Success);
    });
}

#[test]
fn a_teardown_waits_to_see_whether_another_branch_fails() {
    Play::both(program("^up a<up $down<up,a late<a later<late last<a,down a:undo"), |mut run| {
        assert_eq!(run.play(&["later"]), "up a late later a:undo down");
        assert_eq!(run.course.board.jobs()[5].state, TaskState::UpstreamFailed, "`last` would build on `a`");
    });
}

#[test]
fn a_failed_undo_pages_keeps_what_is_before_it_and_is_all_that_a_resume_takes_up() {
    Play::both(program("^up a<up b<a other c<b,other $down<up,c a:undo b:undo other:undo"), |mut run| {
        assert!(run.play(&["c", "b:undo"]).ends_with("c other:undo b:undo down"));
        assert!(matches!(run.news[..], [News::Failure(_), News::FailedCleanup(_)]), "{:?}", run.news);
        assert!(run.course.board.clone().clear(4).is_err());
        assert_eq!((run.resume().play(&[]), run.state()), ("up b:undo a:undo down".into(), RunState::Failed));
    });
}

#[test]
fn nothing_before_an_item_that_may_be_applied_is_undone() {
    Play::both(program("book hold pay<book broken<hold book:undo hold:undo"), |mut run| {
        assert_eq!((run.play(&["broken"]), run.state()), ("book hold pay broken hold:undo".into(), RunState::Settling));
        run.course.applied.insert(2);
        run.course.settled(2, run.now);
        assert_eq!((run.play(&[]), run.state()), (String::new(), RunState::Failed));
    });
}

#[test]
fn neither_a_cancel_nor_a_failed_teardown_undoes_anything() {
    Play::both(program("a $down<a a:undo"), |mut run| {
        assert_eq!((run.play(&["down"]), run.state()), ("a down".into(), RunState::Failed));
    });
    Play::both(program("^up a<up b<a $down<up,b a:undo"), |mut run| {
        for job in [0, 1] {
            assert_eq!(run.start(), Some(job));
            run.course.end(job, Verdict::Success, Map::new(), run.now);
        }
        run.course.cancel(run.now);
        assert_eq!((run.play(&[]), run.state()), ("down".into(), RunState::Cancelled));
        assert_eq!(run.resume().play(&[]), "up b down");
    });
}

#[test]
fn work_behind_a_stuck_item_gets_its_setup_again() {
    Play::both(program("^up pay<up report<pay $down<up,report"), |mut run| {
        assert_eq!((run.play(&[]), run.state()), ("up pay down".into(), RunState::Settling));
        run.course.settled(1, run.now);
        assert_eq!((run.play(&[]), run.state()), ("up report down".into(), RunState::Success));
    });
}

#[test]
fn a_setup_does_not_go_again_while_its_teardown_is_running() {
    Play::both(program("^up pay<up report<pay $down<up,report"), |mut run| {
        for (job, verdict) in [(0, Verdict::Success), (1, Verdict::Released)] {
            assert_eq!(run.start(), Some(job));
            run.course.end(job, verdict, Map::new(), run.now);
        }
        run.course.stuck = true;
        assert_eq!(run.start(), Some(3));
        run.course.settled(1, run.now);
        assert!(run.course.advance(run.now, || true).is_empty());
        run.course.end(3, Verdict::Success, Map::new(), run.now);
        assert_eq!(run.play(&[]), "up report down");
    });
}

#[test]
fn callbacks_fire_for_each_retry_and_once_at_the_end() {
    let mut program = program("a b<a ok a:on_retry a:on_failure a:on_success b:on_failure ok:on_success");
    program.jobs[0].retry = RetryPolicy::every(MINUTE, 2);
    Play::both(program, |mut run| {
        assert_eq!(run.play(&["a", "a:on_retry"]), "a a:on_retry ok ok:on_success a a:on_retry a a:on_failure");
        assert_eq!(run.resume().play(&["a:on_success"]), "a a:on_success b");
        assert_eq!(run.state(), RunState::Success, "a callback's failure is only logged");
    });
}

#[test]
fn a_lost_attempt_fails_work_and_repeats_cleanup() {
    Play::both(program("a $down<a a:on_failure"), |mut run| {
        run.crashes = false;
        for job in [0, 2] {
            assert_eq!(run.start(), Some(job));
            run.edit(|_| {});
        }
        assert_eq!(run.start(), Some(2));
        run.course.end(2, Verdict::Success, Map::new(), run.now);
        let mut starts = 0;
        while run.start() == Some(1) {
            starts += 1;
            run.edit(|_| {});
        }
        assert_eq!((starts, run.state()), (25, RunState::Failed));
    });
}

#[test]
fn a_budget_counts_all_retries_but_those_of_cleanup() {
    let mut program = Program { retry_budget: Some(3), ..program("a b $down<a,b") };
    program.jobs.iter_mut().for_each(|job| job.retry = RetryPolicy::every(MINUTE, 2));
    Play::both(program, |mut run| {
        assert_eq!(run.play(&["a", "b", "down"]), "a b a b a down down down");
        assert_eq!(run.resume().play(&["b"]), "a b b b down", "a resume renews the budget");
    });
}

#[test]
fn a_permanent_error_is_never_retried() {
    let mut program = program("a");
    program.jobs[0].retry = RetryPolicy::every(MINUTE, u32::MAX);
    Play::both(program, |mut run| {
        assert_eq!(run.start(), Some(0));
        run.course.end(0, Error::permanent("no such account").into(), Map::new(), run.now);
        assert_eq!((run.play(&[]), run.state()), (String::new(), RunState::Failed));
    });
}

#[test]
fn a_timeout_ends_work_and_then_undo_and_teardown_run() {
    let mut program = Program { timeout: Some(MINUTE), ..program("^up a<up b<a c<b $down<up,c a:undo b:on_failure") };
    program.jobs[2].retry = RetryPolicy::every(60 * MINUTE, 1);
    Play::both(program, |mut run| {
        assert_eq!((run.play(&["b"]), run.state()), ("up a b b:on_failure a:undo down".into(), RunState::Failed));
        assert_eq!(run.now, after(Timestamp::UNIX_EPOCH, MINUTE));
        assert!(matches!(&run.news[..], [News::Retry(..), News::Failure(text)] if text.contains("timed out after 1m")));
        // Or the run could succeed without `c`.
        run.edit(|board| board.mark(2, TaskState::Success, Timestamp::UNIX_EPOCH).unwrap());
        assert_eq!((run.play(&[]), run.state()), ("up a c down".into(), RunState::Success));
    });
}

#[test]
fn a_timeout_lets_released_items_go_on() {
    Play::both(Program { timeout: Some(MINUTE), ..program("pay") }, |mut run| {
        run.play(&[]);
        run.now = after(run.now, MINUTE);
        run.play(&[]);
        assert_eq!((run.state(), run.news.len()), (RunState::Settling, 1));
        run.course.settled(0, run.now);
        assert_eq!((run.play(&[]), run.state()), (String::new(), RunState::Success));
    });
}

#[test]
fn only_a_real_success_or_skip_in_the_run_before_frees_a_task() {
    let program = program("a b<a a:undo");
    Play::both(program.clone(), |mut run| {
        let past = |run: &Play, task: usize| {
            Past::of(&program, task, Some((&run.course.board.run, Some(&run.course.board.jobs()[task]))))
        };
        assert_eq!(run.start(), Some(0));
        run.course.end(0, Verdict::Success, Map::new(), run.now);
        assert!(matches!(past(&run, 0), Past::UnderWay(_)), "it may yet be undone");
        run.course.cancel(run.now);
        run.play(&[]);
        assert_eq!(past(&run, 0), Past::Clear);
        assert!(matches!(past(&run, 1), Past::Failed(text) if text.contains("recoup mark r b skipped")));
    });
}

/// `post` waits for the run before, and is held back when the failure of `mail` undoes `reserve`.
fn with_a_task_held_back_by_a_rollback(test: impl Fn(Play)) {
    let mut program = program("reserve post<reserve mail<reserve reserve:undo");
    program.jobs[1].depends_on_past = true;
    Play::both(program, |mut run| {
        assert_eq!(run.play(&["mail"]), "reserve mail");
        run.crashes = false;
        run.course.saw_past(1, Past::Failed(String::new()));
        assert_eq!(run.play(&[]), "reserve:undo");
        assert_eq!(run.course.board.jobs()[1].state, TaskState::UpstreamFailed);
        test(run);
    });
}

#[test]
fn what_a_rollback_held_back_goes_again_with_what_was_undone() {
    with_a_task_held_back_by_a_rollback(|mut run| {
        run.edit(|board| drop(board.clear(2).unwrap()));
        assert_eq!(run.play(&[]), "reserve mail");
        run.course.saw_past(1, Past::Clear);
        assert_eq!((run.play(&[]), run.state()), ("post".into(), RunState::Success));
    });
}

#[test]
fn a_run_never_succeeds_with_a_task_that_was_held_back() {
    Play::both(program("a b<a"), |mut run| {
        run.play(&["a"]);
        run.edit(|board| {
            let mut tasks = board.jobs().to_vec();
            tasks[0].state = TaskState::Success;
            *board = Board::new(Arc::clone(&board.program), board.run.clone(), tasks);
        });
        run.play(&[]);
        assert_eq!((run.state(), run.course.board.run.error.as_deref()), (RunState::Failed, Some("`b` has not run")));
        assert_eq!((run.resume().play(&[]), run.state()), ("b".into(), RunState::Success));
    });
}

#[test]
fn a_setup_stands_while_its_teardown_has_failed() {
    Play::both(program("^up work<up $down<up,work"), |mut run| {
        assert_eq!(run.play(&["work", "down"]), "up work down");
        assert_eq!((run.resume().play(&[]), run.state()), ("work down".into(), RunState::Success));
    });
}

#[test]
fn a_teardown_waits_until_halted_work_has_stopped() {
    Play::both(program("fetch note<fetch $tidy<note fetch:on_failure"), |mut run| {
        assert_eq!(run.start(), Some(0));
        run.course.cancel(run.now);
        assert!(run.course.advance(run.now, || true).is_empty());
        run.course.end(0, Error::failed(Halt::Cancel).into(), Map::new(), run.now);
        assert_eq!((run.play(&[]), run.state()), ("fetch:on_failure tidy".into(), RunState::Cancelled));
    });
}

#[test]
fn allow_failure_does_not_excuse_a_task_that_the_timeout_stopped() {
    let allowed = |name| Node { allow_failure: true, ..Node::new(name, &[]) };
    let graph = Graph::new(&[allowed("broken"), allowed("slow"), Node::new("last", &["slow"])]).unwrap();
    Play::both(Program { graph, timeout: Some(MINUTE), ..program("broken slow last") }, |mut run| {
        assert_eq!(run.course.advance(run.now, || true), [0, 1]);
        run.course.end(0, Error::failed("scripted").into(), Map::new(), run.now);
        run.now = after(run.now, MINUTE);
        run.course.advance(run.now, || true);
        run.course.end(1, Error::failed(Halt::Timeout).into(), Map::new(), run.now);
        assert_eq!((run.play(&[]), run.state()), (String::new(), RunState::Failed));
        assert_eq!((run.resume().play(&[]), run.state()), ("slow last".into(), RunState::Success));
    });
}

#[test]
fn an_edit_leaves_other_attempts_alone_and_refuses_to_touch_one() {
    let program = program("slow a b<a last<a,slow a:on_failure");
    Play::both(Program { timeout: Some(MINUTE), max_active_runs: Some(1), ..program }, |mut run| {
        let (now, mark) = (run.now, |board: &mut Board| board.mark(1, TaskState::Success, Timestamp::UNIX_EPOCH));
        run.course.grant_turn();
        assert_eq!(run.start_all(), "slow a");
        assert!(run.edit_live(mark).unwrap_err().starts_with("`a` is running"));
        run.course.end(1, Error::failed("scripted").into(), Map::new(), now);
        assert_eq!(run.start_all(), "a:on_failure");
        assert!(run.edit_live(mark).unwrap_err().starts_with("`a:on_failure` is not done"));
        run.edit_live(|board| board.mark(3, TaskState::Skipped, now)).unwrap();
        assert_eq!((run.start_all(), run.course.next_due()), (String::new(), Some(after(now, MINUTE))));

        run.course.end(4, Verdict::Success, Map::new(), now);
        run.edit_live(mark).unwrap();
        assert_eq!(run.start_all(), "b");
        assert!(run.edit_live(|board| board.clear(1).map(drop)).unwrap_err().starts_with("`b` is running"));
        [0, 2].into_iter().for_each(|job| run.course.end(job, Verdict::Success, Map::new(), now));
        assert_eq!((run.play(&[]), run.state()), (String::new(), RunState::Success));
    });
}

#[test]
fn work_that_an_edit_frees_waits_for_a_running_teardown_and_is_set_up_again() {
    Play::both(program("^up a<up b<a $down<up,b"), |mut run| {
        for (job, verdict) in [(0, Verdict::Success), (1, Error::failed("scripted").into())] {
            assert_eq!(run.start(), Some(job));
            run.course.end(job, verdict, Map::new(), run.now);
        }
        assert_eq!(run.start_all(), "down");
        run.edit_live(|board| board.mark(1, TaskState::Success, Timestamp::UNIX_EPOCH)).unwrap();
        assert_eq!(run.start_all(), "");
        run.course.end(3, Verdict::Success, Map::new(), run.now);
        assert_eq!((run.play(&[]), run.state()), ("up b down".into(), RunState::Success));
    });
}

#[test]
fn the_undos_behind_one_that_was_done_by_hand_get_their_setup_again() {
    Play::both(program("^up a<up b<a c<b $down<up,c a:undo b:undo"), |mut run| {
        assert_eq!(run.play(&["c", "b:undo"]), "up a b c b:undo down");
        run.edit(|board| board.mark(6, TaskState::Success, Timestamp::UNIX_EPOCH).unwrap());
        assert_eq!((run.play(&[]), run.state()), ("up a:undo down".into(), RunState::Failed));
    });
}

/// Whatever an operator does, and when: nothing runs twice at once, work has its setup, and the end is true and tidy.
#[test]
fn edits_at_any_moment_keep_cleanup_and_truth() {
    let shapes = ["", " a:undo b:undo", " a:on_failure b:on_success c:undo"];
    for seed in 0..3000 {
        let (mut dice, now) = (fastrand::Rng::with_seed(seed), Timestamp::UNIX_EPOCH);
        let program = program(&format!("^up a<up b<a c<up d<b,c $down<up,d other{}", shapes[seed as usize % 3]));
        let board = Board::new(program.into(), Run::new("r", "p", date(1970, 1, 1), (now, now), now), Vec::new());
        let mut run = Play { course: Course::new(board, BTreeSet::new(), now, 1), now, crashes: false, news: vec![] };
        let (mut running, mut is_up, mut story) = (Vec::new(), false, String::new());
        for step in 0.. {
            for job in run.course.advance(now, || true) {
                story += &format!(" +{job}");
                assert!(!running.contains(&job), "seed {seed}:{story}");
                assert!(!(1..=4).contains(&job) || is_up && !running.contains(&5), "seed {seed}:{story}");
                assert!(job != 5 || running.iter().all(|job| !(1..=4).contains(job)), "seed {seed}:{story}");
                running.push(job);
            }
            if step < 20 && dice.u8(..3) == 0 {
                let (task, how) = (dice.choice([1, 2, 3, 4, 6]).unwrap(), dice.usize(..4));
                let done =
                    run.edit_live(|board| match [TaskState::Success, TaskState::Skipped, TaskState::Failed].get(how) {
                        Some(state) => board.mark(task, *state, now),
                        None => board.clear(task).map(drop),
                    });
                story += &done.map_or(String::new(), |()| format!(" edit{task}.{how}"));
            } else if !running.is_empty() {
                let job = running.swap_remove(dice.usize(..running.len()));
                let fails = (1..=4).contains(&job) && dice.u8(..4) == 0;
                story += &format!(" {}{job}", if fails { '!' } else { '-' });
                is_up = job == 0 || is_up && job != 5;
                let verdict = if fails { Error::failed("scripted").into() } else { Verdict::Success };
                run.course.end(job, verdict, Map::new(), now);
            } else if step >= 20 {
                break;
            }
        }
        let is_done = |task: &Task| matches!(task.state, TaskState::Success | TaskState::Skipped);
        let truth = if run.course.board.jobs().iter().all(is_done) { RunState::Success } else { RunState::Failed };
        assert_eq!((run.state(), is_up), (truth, false), "seed {seed}:{story}");
    }
}

#[test]
fn clearing_a_skipped_task_or_an_early_teardown_leaves_no_work_without_its_setup() {
    Play::both(program("^up a<up $down<up,a"), |mut run| {
        run.edit(|board| board.mark(1, TaskState::Skipped, Timestamp::UNIX_EPOCH).unwrap());
        assert_eq!(run.play(&[]), "up down");
        run.edit(|board| drop(board.clear(1).unwrap()));
        assert_eq!(run.play(&[]), "up a down");
    });
    Play::both(program("^up pay<up report<pay $down<up,report"), |mut run| {
        assert_eq!(run.play(&[]), "up pay down");
        run.edit(|board| drop(board.clear(3).unwrap()));
        run.course.settled(1, run.now);
        assert_eq!(run.play(&[]), "up report down");
    });
}

#[test]
fn stops_in_good_order_are_no_crash_loop() {
    Play::both(program("a $down<a"), |mut run| {
        run.crashes = false;
        assert_eq!(run.start(), Some(0));
        run.course.end(0, Verdict::Success, Map::new(), run.now);
        for _ in 0..30 {
            assert_eq!(run.start(), Some(1));
            run.course.end(1, Verdict::Lost, Map::new(), run.now);
        }
    });
}
