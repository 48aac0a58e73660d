//! The project of a drill: the same graph and rules, with nothing left in it that reaches outside.

use std::{path::Path, sync::Arc};

use super::{Drill, Stage, receiver};
use crate::{
    Action, Defaults, Destination, Emit, Error, Hook, Map, Notice, Project, Result, Template, Value,
    batch::{Batch, Rows, SendItems},
    define::matches,
};

struct StandIns<'a> {
    drill: &'a Drill,
    stage: &'a Arc<Stage>,
}

/// Its databases are in `folder`.
pub(super) fn project(drill: &Drill, stage: &Arc<Stage>, folder: &Path) -> Result<Project> {
    let mut project = drill.project.clone();
    project.store = format!("sqlite:{}/store.db", folder.display()).into();
    for (at, url) in project.databases.values_mut().enumerate() {
        *url = format!("sqlite:{}/{at}.db", folder.display()).into();
    }
    project.feeds.clear();
    project.clock = Some(stage.clock.clone());
    for (name, destination) in &mut project.destinations {
        *destination = receiver::stand_in(name, destination, stage);
    }
    let stand_ins = StandIns { drill, stage };
    for (pipeline_name, pipeline) in &mut project.pipelines {
        let defaults = pipeline.defaults.or(&project.defaults);
        for (name, task) in &mut pipeline.tasks {
            let is_real = *pipeline_name == drill.pipeline && drill.real.contains(name);
            stand_ins.replace(&mut task.action, &mut task.settings, &defaults, is_real)?;
            if let Some(undo) = &mut task.undo {
                stand_ins.replace(&mut undo.action, &mut undo.settings, &defaults, is_real)?;
            }
            for callback in task.on_retry.iter_mut().chain(&mut task.on_failure).chain(&mut task.on_success) {
                stand_ins.replace(&mut callback.action, &mut Defaults::default(), &defaults, is_real)?;
            }
        }
    }
    Ok(project)
}

impl StandIns<'_> {
    fn replace(&self, action: &mut Action, settings: &mut Defaults, defaults: &Defaults, is_real: bool) -> Result<()> {
        *action = match &*action {
            Action::Http(request) => {
                let to = request.to.as_ref().and_then(|name| self.drill.project.destinations.get(name));
                let own = to.map_or_else(|| Destination::file("").timeout, |to| to.timeout);
                settings.timeout = settings.or(defaults).timeout.or(Some(own));
                self.request(request.to.clone())
            }
            _ if is_real => return Ok(()),
            Action::Noop => Action::Noop,
            Action::Notify(notice) => notice_without_outputs(notice).into(),
            Action::Batch(batch) => self.batch(batch)?,
            Action::Run(_) | Action::Sql(_) | Action::Function(_) => self.request(None),
        };
        Ok(())
    }

    /// It succeeds at once, unless the destination `to` is down.
    fn request(&self, to: Option<String>) -> Action {
        let stage = Arc::clone(self.stage);
        Action::function(move |_| {
            let is_down = to.as_ref().is_some_and(|to| stage.is_down(to));
            std::future::ready(if is_down { Err(Error::failed(receiver::DOWN)) } else { Ok(Map::new()) })
        })
    }

    /// It sends and emits as `real` does, for invented rows.
    fn batch(&self, real: &Batch) -> Result<Action> {
        let mut batch = Batch::new(Rows::new(["n"], (1..=self.drill.items).map(|n| [n.into()])));
        batch.emit = self.events(&real.emit)?;
        if let Some(send) = &real.send {
            let hook = |real: &Hook| self.events(&real.emit).map(|emit| Hook { sql: None, emit });
            batch.send = Some(SendItems {
                on_delivered: send.on_delivered.as_ref().map(hook).transpose()?,
                on_refused: send.on_refused.as_ref().map(hook).transpose()?,
                wait: send.wait,
                ..SendItems::new(&send.to, "{{ task.name }}-{{ row.n }}")?
            });
        }
        Ok(if batch.send.is_none() && batch.emit.is_empty() { self.request(None) } else { batch.into() })
    }

    /// In a topic, `*` takes the place of each expression. One that then has no route is left out.
    fn events(&self, real: &[Emit]) -> Result<Vec<Emit>> {
        let expression = regex_lite::Regex::new(r"(?s)\{\{.*?\}\}").map_err(Error::failed)?;
        let topics = real.iter().map(|it| expression.replace_all(&it.topic.source().to_string(), "*").into_owned());
        let routed = topics.filter(|topic| self.drill.project.routes.keys().any(|pattern| matches(pattern, topic)));
        Ok(routed.map(|topic| Emit { topic: Template::literal(topic.into()), key: None, payload: None }).collect())
    }
}

/// Stand-ins give no outputs, so a message that uses one is sent as it is written.
fn notice_without_outputs(real: &Notice) -> Notice {
    let as_written = |message: &Template| match message.references().concat().iter().any(|name| name == "outputs") {
        true => Template::literal(Value::clone(message.source())),
        false => message.clone(),
    };
    Notice { to: real.to.clone(), message: real.message.as_ref().map(as_written) }
}
