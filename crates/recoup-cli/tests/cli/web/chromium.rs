//! Real Chromium, driven over WebDriver.

use std::{path::PathBuf, process::Command, time::Duration};

use fantoccini::{Client, ClientBuilder, Locator, elements::Element};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::{Running, until, word_after};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900";
const STARTED: &str = "started successfully on port ";

/// It is closed when dropped.
pub(super) struct Chromium {
    client: Client,
    runtime: Runtime,
    /// The session's address at the driver.
    session: String,
    _driver: Running,
    _profile: TempDir,
}

impl Chromium {
    pub(super) fn start() -> Self {
        let (browser, profile) = (program(&testbed::CHROMIUM), tempfile::tempdir().unwrap());
        let mut driver = Running::start(Command::new(program(&testbed::CHROMEDRIVER)).arg("--port=0"));
        until("chromedriver listens", || driver.text(0).contains(STARTED) || driver.has_ended());
        let url = format!("http://127.0.0.1:{}", word_after(&driver.text(0), STARTED).trim_end_matches('.'));
        let mut flags: Vec<String> = FLAGS.split(' ').map(Into::into).collect();
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        flags.extend(testbed::is_root().then(|| "--no-sandbox".to_owned()));
        let wishes = json!({
            "goog:chromeOptions": { "binary": browser, "args": flags },
            "goog:loggingPrefs": { "browser": "ALL", "performance": "ALL" },
        });
        let runtime = Runtime::new().unwrap();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client = runtime.block_on(builder.capabilities(wishes.as_object().unwrap().clone()).connect(&url)).unwrap();
        let session = format!("{url}/session/{}", runtime.block_on(client.session_id()).unwrap().unwrap());
        Self { client, runtime, session, _driver: driver, _profile: profile }
    }

    pub(super) fn open(&self, url: &str) {
        self.runtime.block_on(self.client.goto(url)).unwrap();
    }

    /// Clicks the first link or button whose text begins so.
    #[track_caller]
    pub(super) fn click(&self, text: &str) {
        let path = format!("(//a | //button)[starts-with(normalize-space(), '{text}')]");
        self.runtime.block_on(self.find(Locator::XPath(&path)).click()).unwrap();
    }

    #[track_caller]
    pub(super) fn tick(&self, selector: &str) {
        self.runtime.block_on(self.find(Locator::Css(selector)).click()).unwrap();
    }

    #[track_caller]
    pub(super) fn type_into(&self, name: &str, text: &str) {
        self.runtime.block_on(self.find(Locator::Css(&format!("input[name={name}]"))).send_keys(text)).unwrap();
    }

    /// What a script gives. The page's policy does not bind the driver's scripts.
    pub(super) fn ask(&self, expression: &str) -> Value {
        self.runtime.block_on(self.client.execute(&format!("return {expression}"), Vec::new())).unwrap_or_default()
    }

    /// Waits until the first element that `selector` finds shows `text`.
    #[track_caller]
    pub(super) fn sees(&self, selector: &str, text: &str) {
        until(&format!("`{selector}` shows {text:?}"), || {
            std::thread::sleep(Duration::from_millis(100));
            self.ask(&format!("document.querySelector({selector:?})?.innerText"))
                .as_str()
                .is_some_and(|it| it.contains(text))
        });
    }

    /// What the pages have logged, which includes each breach of their policy.
    pub(super) fn complaints(&self) -> Vec<String> {
        self.log("browser")
    }

    /// The address of each request that a page of `origin` has made.
    pub(super) fn requests_from(&self, origin: &str) -> Vec<String> {
        let events = self.log("performance").into_iter().map(|entry| serde_json::from_str::<Value>(&entry).unwrap());
        let request = |event: Value| {
            let params = &event["message"]["params"];
            params["documentURL"].as_str().filter(|page| page.starts_with(origin))?;
            Some(params["request"]["url"].as_str()?.to_owned())
        };
        events.filter_map(request).collect()
    }

    /// Logs are no part of WebDriver, so the client has no call for them.
    fn log(&self, kind: &str) -> Vec<String> {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = client.post(format!("{}/se/log", self.session)).body(json!({ "type": kind }).to_string());
        let reply = self.runtime.block_on(async { request.send().await?.text().await }).unwrap();
        let reply: Value = serde_json::from_str(&reply).unwrap();
        reply["value"].as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    fn find(&self, what: Locator<'_>) -> Element {
        self.runtime.block_on(self.client.wait().at_most(Duration::from_secs(60)).for_element(what)).unwrap()
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(self.client.clone().close());
    }
}

fn program(names: &[&str]) -> PathBuf {
    testbed::find_program(names).unwrap_or_else(|| {
        panic!(
            "this test needs {} on PATH: run `cargo xtask test`, which installs it, or install it yourself",
            names[0]
        )
    })
}
