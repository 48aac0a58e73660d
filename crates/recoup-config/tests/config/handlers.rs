//! YAML that names Rust code.

use std::sync::{Arc, Mutex};

use recoup::{
    Engine, Error, Handlers, Map, Result, RunRequest, RunState, Text,
    batch::{Draft, Processor},
    handler::{Handler, Outcome, Outgoing, Reply},
};

use crate::folder;

const YAML: &str = "
destinations: { bank: { handler: core_banking, concurrency: 1 } }
pipelines:
  p:
    tasks:
      rate: { handler: fetch, on_success: { handler: fetch } }
      pay:
        after: [rate]
        batch:
          read: { sql: select 'a' as id, key: id }
          process: [fee]
          send: { to: bank, key: '{{ row.id }}', body: ['{{ row.fee }}', '{{ tasks.rate.outputs.usd }}'] }
";

struct Fee;

impl Processor for Fee {
    fn adds(&self) -> Vec<Text> {
        vec!["fee".into()]
    }

    fn process(&self, row: &mut Draft<'_>) -> Result<bool> {
        row.set("fee", 7).map(|()| true)
    }
}

#[derive(Clone, Default)]
struct Bank(Arc<Mutex<Vec<String>>>);

#[recoup::async_trait]
impl Handler for Bank {
    async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
        self.0.lock().unwrap().push(item.body.to_owned());
        Reply::new(Outcome::Delivered, "")
    }
}

fn handlers(bank: &Bank) -> Handlers {
    let tasks = Handlers::new().task("fetch", async |_| Ok(Map::from([("usd".into(), 1380.into())])));
    tasks.processor("fee", Fee).destination("core_banking", bank.clone())
}

#[tokio::test]
async fn tasks_processors_and_destinations_run() -> Result<()> {
    let (folder, bank) = (folder(&[("recoup.yaml", YAML)]), Bank::default());
    let project = recoup_config::load_with_handlers(&folder.path().join("recoup.yaml"), &handlers(&bank));
    let engine = Engine::connect(project.map_err(Error::usage)?).await?;
    let report = engine.run(&RunRequest::new("p")).await?;
    engine.close().await;
    assert_eq!((report.state, report.follow_ups["rate:on_success"].attempts), (RunState::Success, 1));
    assert_eq!(*bank.0.lock().unwrap(), ["[7,1380]"]);
    Ok(())
}

#[test]
fn a_misspelt_name_is_placed() {
    for (name, slip, line) in [("core_banking", "core_bankin", 2), ("fetch", "fetc", 6), ("fee", "fees", 11)] {
        let folder = folder(&[("recoup.yaml", &YAML.replacen(name, slip, 1))]);
        let loaded = recoup_config::load_with_handlers(&folder.path().join("recoup.yaml"), &handlers(&Bank::default()));
        let error = loaded.err().unwrap();
        assert!(error.line() == Some(line) && error.message().ends_with(&format!("did you mean `{name}`?")), "{error}");
    }
}
