//! The names that people give in filters. A misspelt one is an error, since an empty list would say that all is well.

use crate::{Engine, Error, ItemFilter, Result, RunFilter, engine::read, unknown_name};

impl Engine {
    /// The id of the run that `name` stands for: a pipeline's name means its latest run.
    ///
    /// # Errors
    /// If it is a pipeline that has not run, or the store fails.
    pub async fn run_named(&self, name: &str) -> Result<String> {
        match self.latest_run(name).await? {
            Some(run) => Ok(run),
            None if self.project().pipelines.contains_key(name) => {
                Err(Error::not_found(format!("`{name}` has not run yet; start it with `recoup run {name}`")))
            }
            None => Ok(name.to_owned()),
        }
    }

    /// `filter`, with a run's id in place of a pipeline's name.
    ///
    /// # Errors
    /// As [`Engine::run_named`] and [`Engine::check_task_filter`], and if it names a task but no run.
    pub async fn with_run_named(&self, filter: ItemFilter) -> Result<ItemFilter> {
        let Some(name) = &filter.run else {
            return if filter.task.is_none() { Ok(filter) } else { Err(Error::usage("`task` needs `run`")) };
        };
        let run = self.run_named(name).await?;
        self.check_task_filter(&run, filter.task.as_deref()).await?;
        Ok(ItemFilter { run: Some(run), ..filter })
    }

    /// Checks that there is such a run, and that it or its pipeline has the task, if one is given.
    ///
    /// # Errors
    /// If not, or the store fails.
    pub async fn check_task_filter(&self, run: &str, task: Option<&str>) -> Result<()> {
        let pipeline = self.project().pipelines.get(&self.0.find_run(run).await?.pipeline);
        let Some(task) = task.filter(|task| pipeline.is_none_or(|it| !it.tasks.contains_key(*task))) else {
            return Ok(());
        };
        let tasks = read!(self.0, |tx| tx.tasks(run).await)?;
        match tasks.iter().any(|known| known.name == task) {
            true => Ok(()),
            false => Err(Error::not_found(unknown_name("task", task, tasks.iter().map(|known| &known.name)))),
        }
    }

    /// Checks that a pipeline, if one is given, is in the project or has left runs behind.
    ///
    /// # Errors
    /// If not, or the store fails.
    pub async fn check_pipeline_filter(&self, pipeline: Option<&str>) -> Result<()> {
        match pipeline {
            Some(name) if self.latest_run(name).await?.is_none() => self.project().pipeline_named(name).map(drop),
            _ => Ok(()),
        }
    }

    /// Checks that a destination, if one is given, is in the project or has left items behind.
    ///
    /// # Errors
    /// If not, or the store fails.
    pub async fn check_destination_filter(&self, destination: Option<&str>) -> Result<()> {
        let Some(Err(unknown)) = destination.map(|name| self.0.checked.outlet(name)) else { return Ok(()) };
        let any = ItemFilter { destination: destination.map(str::to_owned), limit: Some(1), ..ItemFilter::default() };
        if self.items(&any).await?.is_empty() { Err(unknown) } else { Ok(()) }
    }

    async fn latest_run(&self, pipeline: &str) -> Result<Option<String>> {
        let latest = RunFilter { pipeline: Some(pipeline.to_owned()), limit: Some(1), ..RunFilter::default() };
        Ok(self.runs(&latest).await?.pop().map(|run| run.run))
    }
}
