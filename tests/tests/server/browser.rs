//! Headless Chromium, driven over WebDriver.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Http, Port, Process, eventually};
use serde_json::{Value, json};

use crate::need;

pub(crate) struct Browser {
    driver: Http,
    session: String,
    _process: Process,
    _port: Port,
}

impl Browser {
    /// Keeps its profile and its log in `dir`.
    pub(crate) async fn start(dir: &Path) -> Result<Self> {
        need(&["chromedriver", "chromium", "chromium-driver"])?;
        let port = Port::reserve()?;
        let mut command = Command::new("chromedriver");
        command
            .arg(format!("--port={}", port.address().port()))
            .env("HOME", dir)
            .env("TMPDIR", dir);
        let process = Process::spawn_logged(command, &dir.join("chromedriver.log"))?;
        let driver = Http::new(port.address());
        eventually("chromedriver listens", || async { driver.get("/status").await?.ok() }).await?;
        let flags = [
            "--headless",
            // The sandbox does not start under root, and the only pages are our own.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // Chromium quits when this pipe closes, so it does not outlive its driver.
            "--remote-debugging-pipe",
            "--window-size=1280,1400",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let reply = driver
            .post("/session", &json!({"capabilities": {"alwaysMatch": wanted}}))
            .await?
            .ok()?;
        let session =
            format!("/session/{}", reply["value"]["sessionId"].as_str().context("no session")?);
        Ok(Self { driver, session, _process: process, _port: port })
    }

    async fn command(&self, path: &str, body: Value) -> Result<Value> {
        Ok(self.driver.post(&format!("{}/{path}", self.session), &body).await?.ok()?["value"]
            .take())
    }

    pub(crate) async fn open(&self, url: &str) -> Result<()> {
        self.command("url", json!({"url": url})).await.map(drop)
    }

    pub(crate) async fn eval(&self, expression: &str) -> Result<Value> {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// Waits for an element, inside the dialog if one is open, and gives it each command in turn.
    async fn act(&self, xpath: &str, commands: &[(&str, Value)]) -> Result<()> {
        let query =
            json!({"using": "xpath", "value": format!("(//dialog | //body[not(dialog)]){xpath}")});
        eventually(&format!("{xpath} can be used"), || async {
            let found = self.command("element", query.clone()).await?;
            let id = found
                .as_object()
                .and_then(|found| found.values().next()?.as_str())
                .context("no element")?;
            for (command, body) in commands {
                self.command(&format!("element/{id}/{command}"), body.clone()).await?;
            }
            Ok(())
        })
        .await
    }

    /// Clicks the button, link, option or label whose text starts so.
    pub(crate) async fn click(&self, text: &str) -> Result<()> {
        let control =
            "//*[self::button or self::a or self::option or self::label[@class='switch']]";
        self.act(&format!("{control}[starts-with(., '{text}')]"), &[("click", json!({}))]).await
    }

    pub(crate) async fn fill(&self, label: &str, text: &str) -> Result<()> {
        let commands = [("clear", json!({})), ("value", json!({"text": text}))];
        self.act(&format!("//label[span = '{label}']/*[2]"), &commands).await
    }

    /// Waits until the page's visible text has each of `present` and none of `absent`. Any run of white space
    /// counts as one space.
    pub(crate) async fn shows(&self, present: &[&str], absent: &[&str]) -> Result<()> {
        eventually(&format!("the page shows {present:?} and not {absent:?}"), || async {
            let text = self.eval(r"document.body.innerText.replace(/\s+/g, ' ')").await?;
            let has = |part: &&str| text.as_str().is_some_and(|text| text.contains(part));
            ensure!(present.iter().all(has) && !absent.iter().any(has), "it shows {text}");
            Ok(())
        })
        .await
    }

    /// Fails if a script threw, or broke the content security policy.
    pub(crate) async fn finish(self) -> Result<()> {
        let log = self.command("se/log", json!({"type": "browser"})).await?;
        let faults: Vec<_> = log
            .as_array()
            .into_iter()
            .flatten()
            .filter(|entry| entry["source"] != "network")
            .collect();
        ensure!(faults.is_empty(), "{faults:#?}");
        self.driver.delete(&self.session).await?.ok().map(drop)
    }
}
