//! The command line, as a script or a person uses it.

mod admin;
mod dev;
mod export;
mod groups;
mod manners;
mod messages;
mod mirror;
mod on_call;

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, in_time};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

/// How a command ended.
#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ran {
    /// What it printed, if it succeeded.
    fn ok(self) -> Result<String> {
        ensure!(self.code == Some(0), "{self:?}");
        Ok(self.stdout)
    }

    #[track_caller]
    fn assert_fails(&self, code: i32, reason: &str) {
        assert!(
            self.code == Some(code) && self.stderr.contains(reason),
            "wanted {code} and {reason:?}: {self:?}"
        );
    }
}

/// A command, from words that have no spaces of their own.
fn command(cluster: &Cluster, words: &str) -> Command {
    cluster.cli(&words.split(' ').collect::<Vec<_>>())
}

async fn finish(command: &mut Command, input: &[u8]) -> Result<Ran> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut stdin = child.stdin.take().context("it is piped")?;
    // A command that fails need not read all of its input.
    let feed = async move { drop(stdin.write_all(input).await) };
    let output =
        in_time("the command ends", async { tokio::join!(feed, child.wait_with_output()).1 })
            .await??;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(Ran {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    })
}

async fn run(cluster: &Cluster, words: &str) -> Result<Ran> {
    pipe(cluster, words, "").await
}

async fn pipe(cluster: &Cluster, words: &str, input: impl AsRef<[u8]>) -> Result<Ran> {
    finish(&mut command(cluster, words), input.as_ref()).await
}

async fn json(cluster: &Cluster, words: &str) -> Result<Value> {
    Ok(serde_json::from_str(&run(cluster, &format!("{words} --json")).await?.ok()?)?)
}

/// One node, with the one-queue topic `t`.
async fn start() -> Result<Cluster> {
    let cluster = Cluster::start(1).await?;
    run(&cluster, "topic create t --queues 1").await?.ok()?;
    Ok(cluster)
}

/// Lines with the numbers in this range.
fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| number.to_string() + "\n").collect()
}

/// Each message of a topic, as `consume --json` prints it, by queue and offset.
async fn contents(cluster: &Cluster, topic: &str) -> Result<Vec<Value>> {
    let printed = run(cluster, &format!("consume {topic} --until latest --json")).await?.ok()?;
    let mut all = printed.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    all.iter_mut().for_each(|it| drop(it["topic"].take()));
    all.sort_by_key(|it| (it["queue"].as_u64(), it["offset"].as_u64()));
    Ok(all)
}

fn column(list: &Value, key: &str) -> Vec<Value> {
    list.as_array().into_iter().flatten().map(|item| item[key].clone()).collect()
}

fn text<'a>(value: &'a Value, pointer: &str) -> Result<&'a str> {
    value
        .pointer(pointer)
        .and_then(Value::as_str)
        .with_context(|| format!("no text at {pointer} in {value}"))
}
