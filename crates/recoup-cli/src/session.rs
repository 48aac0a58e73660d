//! What every command works with: its configuration, its output and its connection to the store.

use std::path::{Path, PathBuf};

use recoup::{Engine, Project, operate::Order, unknown_name};

use crate::{
    exit::{Exit, Failure, Result},
    output::{Out, say_error},
};

pub(crate) const DEFAULT_CONFIG: &str = "recoup.yaml";

pub(crate) struct Session {
    pub out: Out,
    /// The file named by `-c`.
    pub config: Option<PathBuf>,
    /// Why the project has only its store, if that is so.
    pub store_only: Option<String>,
    engine: Option<Engine>,
}

impl Session {
    pub(crate) fn new(config: Option<PathBuf>, out: Out) -> Self {
        Self { out, config, store_only: None, engine: None }
    }

    pub(crate) fn config_path(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(DEFAULT_CONFIG))
    }

    pub(crate) fn project(&self) -> Result<Project> {
        self.ensure_configured()?;
        Ok(recoup_config::load(self.config_path())?)
    }

    /// As [`Session::project`], for a command that sends nothing and so needs no destination's secrets.
    ///
    /// It shows sensitive fields, since whoever can run it can read the store.
    pub(crate) fn project_for_reading(&mut self) -> Result<Project> {
        self.ensure_configured()?;
        let project = match recoup_config::load(self.config_path()) {
            Err(error) if error.is_unset_variable() || error.is_missing_handler() => {
                self.store_only = Some(error.message().to_owned());
                recoup_config::load_store_only(self.config_path())?
            }
            loaded => loaded?,
        };
        Ok(Project { show_sensitive: true, ..project })
    }

    pub(crate) fn ensure_configured(&self) -> Result<()> {
        if self.config.is_none() && matches!(self.config_path().try_exists(), Ok(false)) {
            let remedy = "name a configuration with -c FILE, or start one with `recoup init`";
            return Err(Failure::usage(format!("there is no {DEFAULT_CONFIG} in this folder; {remedy}")));
        }
        Ok(())
    }

    /// Connects, and creates the store if there is none. [`Session::close`] closes the engine.
    pub(crate) async fn connect(&mut self, project: Project) -> Result<Engine> {
        let engine = Engine::connect(project).await.map_err(|error| match Failure::from(error) {
            failure if failure.exit == Exit::Usage => failure,
            failure => Failure::failed(format!("{}\nMend that, then give the same command again.", failure.error)),
        })?;
        Ok(self.engine.insert(engine).clone())
    }

    /// Connects for a command on something that is in the store already.
    pub(crate) async fn open(&mut self, project: Project) -> Result<Engine> {
        if !project.has_store() {
            return Err(Failure::usage("nothing has run yet, so there is no store; start with `recoup run PIPELINE`"));
        }
        self.connect(project).await
    }

    /// Connects for a look at something that is in the store already.
    pub(crate) async fn read(&mut self) -> Result<Engine> {
        let project = self.project_for_reading()?;
        self.open(project).await
    }

    /// Connects for a list, which is empty while there is no store.
    pub(crate) async fn read_if_any(&mut self) -> Result<Option<Engine>> {
        let project = self.project_for_reading()?;
        if project.has_store() { self.connect(project).await.map(Some) } else { Ok(None) }
    }

    pub(crate) async fn close(&mut self) {
        if let Some(engine) = self.engine.take() {
            engine.close().await;
        }
    }

    /// A command to type next, for the same configuration.
    pub(crate) fn command(&self, arguments: &str) -> String {
        match &self.config {
            Some(path) => format!("recoup -c {} {arguments}", quoted(&path.to_string_lossy())),
            None => format!("recoup {arguments}"),
        }
    }

    /// `text`, with the commands that it mentions made to work for the same configuration.
    pub(crate) fn with_config(&self, text: &str) -> String {
        text.replace("`recoup ", &format!("`{}", self.command("")))
    }

    /// Says what to type next, and why.
    pub(crate) fn suggest(&mut self, reason: &str, arguments: &str) {
        let command = self.command(arguments);
        self.out.line(reason);
        self.out.command(&command);
    }

    /// Reports a failure, be it the command's or that of its output.
    pub(crate) fn end(mut self, outcome: Result) -> Exit {
        let exit = outcome.unwrap_or_else(|mut failure| {
            failure.error = self.with_config(&failure.error);
            self.out.flush();
            say_error(failure.rendered.as_ref().unwrap_or(&failure.error));
            if self.out.is_json() {
                self.out.json(&failure);
            }
            failure.exit
        });
        match self.out.finish() {
            Ok(()) => exit,
            Err(error) => {
                say_error(&format!("cannot write the output: {error}"));
                if exit == Exit::Success { Exit::Failed } else { exit }
            }
        }
    }
}

/// `text` as one word of a shell command.
pub(crate) fn quoted(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| text.to_owned(), Into::into)
}

/// The operator's name and reason, for the audit trail.
pub(crate) fn order(why: &str) -> Result<Order> {
    Ok(Order::new(&operator()?, why)?)
}

/// The name of whoever gave the command.
pub(crate) fn operator() -> Result<String> {
    let named = std::env::var("RECOUP_OPERATOR").ok().filter(|name| !name.trim().is_empty());
    let operator = named.or_else(|| whoami::username().ok());
    let nameless = || Failure::usage("this user has no login name for the audit trail; set RECOUP_OPERATOR");
    operator.ok_or_else(nameless)
}

/// Fails with a suggestion unless `name` is among `known`.
pub(crate) fn ensure_known<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String> + Clone) -> Result<()> {
    if known.clone().any(|known| known == name) { Ok(()) } else { Err(Failure::usage(unknown_name(what, name, known))) }
}
