//! Talks to a driver program, as `tests/stock/grpc/README.md` describes.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, PipeReader},
    os::fd::OwnedFd,
    path::Path,
    process::Command,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe,
    sync::{mpsc, oneshot},
};

use crate::{Process, in_time};

/// A running driver program.
pub struct Driver {
    commands: tokio::sync::Mutex<pipe::Sender>,
    listeners: Arc<Mutex<Listeners>>,
    numbers: AtomicU64,
    _process: Process,
    _home: TempDir,
}

#[derive(Default)]
struct Listeners {
    replies: HashMap<u64, oneshot::Sender<Value>>,
    questions: HashMap<String, mpsc::UnboundedSender<Value>>,
}

impl Driver {
    /// `program` is given the folder for its logs.
    pub(super) fn start(program: impl FnOnce(&Path) -> Command) -> Result<Self> {
        let home = TempDir::new()?;
        let ((input, commands), (lines, output)) = (io::pipe()?, io::pipe()?);
        let mut command = program(home.path());
        command.stdin(input).stdout(output.try_clone()?).stderr(output);
        let listeners = Arc::<Mutex<Listeners>>::default();
        thread::spawn({
            let listeners = Arc::clone(&listeners);
            move || hand_out(lines, &listeners)
        });
        Ok(Self {
            commands: pipe::Sender::from_owned_fd(OwnedFd::from(commands))?.into(),
            listeners,
            numbers: AtomicU64::default(),
            _process: Process::spawn(command)?,
            _home: home,
        })
    }

    /// A name for a new client, and the questions that the client will ask.
    pub(super) fn new_client(&self) -> (String, mpsc::UnboundedReceiver<Value>) {
        let name = format!("client-{}", self.numbers.fetch_add(1, Ordering::Relaxed));
        let (ask, questions) = mpsc::unbounded_channel();
        self.listeners.lock().unwrap().questions.insert(name.clone(), ask);
        (name, questions)
    }

    /// Runs a command whose other fields are empty. An error of the client's is an `Err`.
    pub(super) async fn call(&self, client: &str, op: &str, fields: Value) -> Result<Value> {
        let call = self.numbers.fetch_add(1, Ordering::Relaxed);
        let empty = json!({
            "call": call, "client": client, "op": op,
            "endpoints": "", "key": "", "secret": "", "topic": "", "group": "", "filter": "*", "sql": false,
            "wait_ms": 0, "body": "", "tag": "", "keys": [], "properties": {}, "order_key": "", "due_ms": 0,
            "transaction": "", "recall_handle": "", "invisible_ms": 0, "id": "", "question": 0, "yes": false,
        });
        let (listener, reply) = oneshot::channel();
        self.listeners.lock().unwrap().replies.insert(call, listener);
        let line = format!("{}\n", merged(empty, fields));
        self.commands.lock().await.write_all(line.as_bytes()).await?;
        let mut reply = in_time(&format!("{op} ends"), reply).await?.context("the driver died")?;
        if let Some(error) = reply.get("error") {
            bail!("{op} failed: {error}");
        }
        Ok(reply["result"].take())
    }
}

pub fn merged(mut base: Value, fields: Value) -> Value {
    if let (Value::Object(base), Value::Object(fields)) = (&mut base, fields) {
        base.extend(fields);
    }
    base
}

/// Anything else that the driver prints is its client's log.
fn hand_out(lines: PipeReader, listeners: &Mutex<Listeners>) {
    for line in BufReader::new(lines).lines().map_while(Result::ok) {
        // A reply can follow half a line of log.
        let start = line.find("{\"").unwrap_or_default();
        let parsed: Value = serde_json::from_str(&line[start..]).unwrap_or_default();
        let mut listeners = listeners.lock().unwrap();
        if let Some(reply) =
            parsed["call"].as_u64().and_then(|call| listeners.replies.remove(&call))
        {
            _ = reply.send(parsed);
        } else if let Some(ask) =
            parsed["client"].as_str().and_then(|name| listeners.questions.get(name))
        {
            _ = ask.send(parsed);
        } else {
            eprintln!("driver: {line}");
        }
    }
    *listeners.lock().unwrap() = Listeners::default();
}
