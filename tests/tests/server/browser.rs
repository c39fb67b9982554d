//! Headless Chromium, driven over WebDriver.

use std::{path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Http, PATIENCE, Port, Process, eventually, eventually_within};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::need;

/// Not UTC, and not by whole hours, so that a time which is shown or read in the wrong zone is noticed.
const ZONE: &str = "Asia/Kolkata";

pub(crate) struct Browser {
    driver: Http,
    session: String,
    _process: Process,
    _port: Port,
}

impl Browser {
    pub(crate) fn install() -> Result<()> {
        need(&["chromedriver", "chromium", "chromium-driver"])
    }

    /// Keeps its profile, its log and the folder `downloads` in `dir`.
    pub(crate) async fn start(dir: &Path) -> Result<Self> {
        Self::install()?;
        let port = Port::reserve()?;
        let mut command = Command::new("chromedriver");
        command
            .arg(format!("--port={}", port.address().port()))
            .env("TZ", ZONE)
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
        let wanted = json!({
            "acceptInsecureCerts": true,
            "goog:chromeOptions": {"args": flags, "prefs": {"download.default_directory": dir.join("downloads")}},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        });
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

    pub(crate) async fn reload(&self) -> Result<()> {
        self.command("refresh", json!({})).await.map(drop)
    }

    pub(crate) async fn become_a_phone(&self) -> Result<()> {
        let screen = json!({"width": 375, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
        self.command("goog/cdp/execute", command).await.map(drop)
    }

    pub(crate) async fn clipboard(&self) -> Result<String> {
        let permission = json!({"descriptor": {"name": "clipboard-read"}, "state": "granted"});
        self.command("permissions", permission).await?;
        self.eval("navigator.clipboard.readText()").await
    }

    pub(crate) async fn eval<T: DeserializeOwned>(&self, expression: &str) -> Result<T> {
        let script = json!({"script": format!("return {expression}"), "args": []});
        Ok(serde_json::from_value(self.command("execute/sync", script).await?)?)
    }

    /// The text of each element that a CSS selector matches.
    pub(crate) async fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let found = format!("[...document.querySelectorAll({selector:?})]");
        self.eval(&format!("{found}.map((it) => it.textContent)")).await
    }

    /// Waits until the elements that a CSS selector matches have these texts, in this order.
    pub(crate) async fn lists(&self, selector: &str, wanted: &[impl AsRef<str>]) -> Result<()> {
        let wanted: Vec<&str> = wanted.iter().map(AsRef::as_ref).collect();
        eventually(&format!("{selector} lists {wanted:?}"), || async {
            let texts = self.texts(selector).await?;
            ensure!(texts == wanted, "it lists {texts:?}");
            Ok(())
        })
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

    /// Clicks the button, link, option or box whose text or label starts so, once it is enabled.
    pub(crate) async fn click(&self, text: &str) -> Result<()> {
        self.click_within("", text).await
    }

    /// The same, in the table row that has the text `row`.
    pub(crate) async fn click_beside(&self, row: &str, text: &str) -> Result<()> {
        self.click_within(&format!("//tr[contains(., '{row}')]"), text).await
    }

    async fn click_within(&self, scope: &str, text: &str) -> Result<()> {
        let control = "*[self::button or self::a or self::option or self::input][not(@disabled)]";
        let named = format!("starts-with(., '{text}') or starts-with(@aria-label, '{text}')");
        self.act(&format!("{scope}//{control}[{named}]"), &[("click", json!({}))]).await
    }

    pub(crate) async fn choose(&self, label: &str, option: &str) -> Result<()> {
        let xpath = format!("//label[span = '{label}']//option[. = '{option}']");
        self.act(&xpath, &[("click", json!({}))]).await
    }

    pub(crate) async fn fill(&self, label: &str, text: &str) -> Result<()> {
        let commands = [("clear", json!({})), ("value", json!({"text": text}))];
        self.act(&format!("//label[span = '{label}']/*[2]"), &commands).await
    }

    /// Waits until the page's visible text has each of `present` and none of `absent`. Any run of white space
    /// counts as one space.
    pub(crate) async fn shows(&self, present: &[&str], absent: &[&str]) -> Result<()> {
        self.shows_within(PATIENCE, present, absent).await
    }

    pub(crate) async fn shows_within(
        &self,
        limit: Duration,
        present: &[&str],
        absent: &[&str],
    ) -> Result<()> {
        let what = format!("the page shows {present:?} and not {absent:?}");
        let shown = eventually_within(limit, &what, || async {
            let text: String = self.eval(r"document.body.innerText.replace(/\s+/g, ' ')").await?;
            let has = |part: &&str| text.contains(part);
            ensure!(present.iter().all(has) && !absent.iter().any(has), "it shows {text}");
            Ok(())
        })
        .await;
        if shown.is_err() {
            eprintln!("the browser's errors: {:#}", self.errors().await?);
        }
        shown
    }

    async fn errors(&self) -> Result<Value> {
        self.command("se/log", json!({"type": "browser"})).await
    }

    /// Fails if a script threw, or broke the content security policy.
    pub(crate) async fn finish(self) -> Result<()> {
        let log = self.errors().await?;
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
