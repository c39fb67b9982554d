//! `holdfast produce`

use std::{cell::Cell, ffi::OsString, io, os::unix::ffi::OsStringExt, thread};

use anyhow::{Context, Result, anyhow};
use holdfast_client::{
    Code, Pending, Producer, SendResult,
    proto::{OutgoingMessage, Transactional, outgoing_message::Visibility},
};
use holdfast_node::{json, parse};
use tokio::sync::mpsc;

use crate::{
    connection::Connection,
    input::{self, Format},
    output::{self, count},
};

/// The most lines that are sent and not yet answered.
const IN_FLIGHT: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topic, which is created if the cluster allows that
    topic: String,
    /// The message. Without it, each line of standard input that is not blank is sent as it comes
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// How to read the input. In jsonl, a message's own keys win over the flags
    #[arg(long, value_enum, default_value = "lines")]
    format: Format,
    #[command(flatten)]
    defaults: Defaults,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
struct Defaults {
    /// The queue [default: that of the order key, or else of the priority, or else each in turn]
    #[arg(long, allow_negative_numbers = true)]
    queue: Option<u32>,
    /// The tag, by which consumers can filter
    #[arg(long)]
    tag: Option<String>,
    /// A key to find the message by. May be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// A property, which SQL filters can test. May be repeated
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = property)]
    properties: Vec<(String, String)>,
    /// Keep the messages in order with the others of this key
    #[arg(long, value_name = "KEY")]
    order_key: Option<String>,
    /// The higher, the sooner a receive gets it. It picks the queue of that number, or the last
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<u32>,
    /// The message's id. A resend with the same id and content is stored once
    #[arg(long, requires = "body")]
    id: Option<String>,
    /// Deliver after this long
    #[arg(long, group = "visibility", value_name = "DURATION", value_parser = parse::millis)]
    delay: Option<u64>,
    /// Deliver at this time
    #[arg(long, group = "visibility", value_name = "TIME", value_parser = parse::time)]
    deliver_at: Option<u64>,
    /// Hide each message until `holdfast message commit`
    #[arg(long, group = "visibility")]
    transactional: bool,
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}

impl Defaults {
    fn apply(&self, mut outgoing: OutgoingMessage) -> holdfast_client::Message {
        let message = outgoing.message.get_or_insert_default();
        for (field, flag) in [
            (&mut message.id, &self.id),
            (&mut message.tag, &self.tag),
            (&mut message.order_key, &self.order_key),
        ] {
            if let (true, Some(flag)) = (field.is_empty(), flag) {
                field.clone_from(flag);
            }
        }
        if message.keys.is_empty() {
            message.keys.clone_from(&self.keys);
        }
        for (name, value) in self.properties.iter().rev() {
            message.properties.entry(name.clone()).or_insert_with(|| value.clone());
        }
        message.priority = message.priority.or(self.priority);
        outgoing.queue = outgoing.queue.or(self.queue);
        outgoing.visibility = (outgoing.visibility)
            .or(self.delay.map(Visibility::DelayMs))
            .or(self.deliver_at.map(Visibility::DeliverAtMs))
            .or(self.transactional.then(|| Visibility::Transactional(Transactional::default())));
        outgoing.into()
    }
}

impl Args {
    pub(crate) async fn run(mut self) -> Result<()> {
        let single =
            self.body.take().map(|body| self.format.message(body.into_vec())).transpose()?;
        let client = self.connection.connect().await?;
        let is_new = match client.topic(&self.topic).await {
            // A send would wait out the same timeout once more.
            Err(error) if error.code() == Code::Unavailable => return Err(error.into()),
            found => found.is_err_and(|error| error.code() == Code::TopicNotFound),
        };
        // A send creates a topic that is missing, so a typing error would otherwise pass for a success.
        let announcement = Cell::new(is_new.then(|| format!("created the topic {}", self.topic)));
        let on_stored = || announcement.take().into_iter().for_each(output::note);
        let producer = client.producer(&self.topic);
        match single {
            Some(message) => self.report(
                producer.send(self.defaults.apply(message)).await.inspect(|_| on_stored())?,
            ),
            None => self.send_lines(&producer, on_stored).await,
        }
    }

    /// Sends until the input ends or a line fails, and then waits for all that is in flight, so
    /// that the counts in its report are exact.
    async fn send_lines(&self, producer: &Producer, on_stored: impl Fn()) -> Result<()> {
        let (in_flight, mut outcomes) = mpsc::channel::<(u64, Result<Pending>)>(IN_FLIGHT);
        let failed = holdfast_client::CancellationToken::new();
        let mut lines = read_in_background(self.format);
        let send = async {
            let in_flight = in_flight;
            while let Ok(slot) = in_flight.reserve().await
                && let Some(Some((number, message))) =
                    failed.run_until_cancelled(lines.recv()).await
            {
                match message {
                    Ok(message) => slot
                        .send((number, Ok(producer.enqueue(self.defaults.apply(message)).await))),
                    Err(error) => return slot.send((number, Err(error))),
                }
            }
        };
        let mut tally = Tally::default();
        let collect = async {
            while let Some((number, pending)) = outcomes.recv().await {
                let stored = async {
                    let result = pending?.await?;
                    on_stored();
                    let is_repeat = result.duplicate;
                    self.report_line(result).map(|()| is_repeat)
                };
                match stored.await {
                    Ok(is_repeat) => {
                        tally.sent += 1;
                        tally.repeats += u64::from(is_repeat);
                    }
                    Err(error) => {
                        failed.cancel();
                        tally.fail(number, error);
                    }
                }
            }
        };
        tokio::join!(send, collect);
        let repeats = match tally.repeats {
            0 => String::new(),
            repeats => format!("; {} stored nothing new", count(repeats, "repeat")),
        };
        let sent = tally.into_result()?;
        match self.connection.json {
            true => Ok(()),
            false => self.connection.done(format_args!(
                "sent {} to {}{repeats}",
                count(sent, "message"),
                self.topic
            )),
        }
    }

    fn report_line(&self, result: SendResult) -> Result<()> {
        // People get a summary, and besides only what they need to recall or commit a message.
        if !self.connection.json && result.offset().is_some() {
            return Ok(());
        }
        // The input is sent in full even if nobody reads the results.
        self.report(result).or_else(|error| error.downcast::<output::Closed>().map(drop))
    }

    fn report(&self, result: SendResult) -> Result<()> {
        self.connection.show(result, json::SendResult::from, |result| {
            let place = match (result.recall_handle(), result.transaction_id()) {
                (Some(handle), _) => format!("delayed, recall handle {handle}"),
                (_, Some(id)) => format!("hidden, transaction {id}"),
                _ => format!("offset {}", output::optional(result.offset())),
            };
            let repeat = if result.duplicate { " (a repeat: nothing new was stored)" } else { "" };
            output::line(format_args!(
                "sent {} to {}: queue {}, {place}{repeat}",
                result.id, self.topic, result.queue
            ))
        })
    }
}

/// Reads on a thread of its own, which the end of the process does not wait for.
fn read_in_background(format: Format) -> mpsc::Receiver<(u64, Result<OutgoingMessage>)> {
    let (sender, receiver) = mpsc::channel(64);
    thread::spawn(move || {
        input::lines(io::stdin().lock()).try_for_each(|(number, line)| {
            sender.blocking_send((number, line.and_then(|line| format.message(line)))).ok()
        })
    });
    receiver
}

#[derive(Default)]
struct Tally {
    sent: u64,
    /// Those of `sent` that had the id and content of an earlier message.
    repeats: u64,
    first_failure: Option<Failure>,
    /// Lines after the first failure whose outcome is unknown.
    unknown: u64,
}

struct Failure {
    line: u64,
    error: anyhow::Error,
    sent_before: u64,
}

impl Tally {
    fn fail(&mut self, line: u64, error: anyhow::Error) {
        if self.first_failure.is_none() {
            self.first_failure = Some(Failure { line, error, sent_before: self.sent });
        } else if error.downcast_ref().is_some_and(holdfast_client::Error::is_outcome_unknown) {
            self.unknown += 1;
        }
    }

    fn into_result(self) -> Result<u64> {
        let Some(Failure { line, error, sent_before }) = self.first_failure else {
            return Ok(self.sent);
        };
        let mut report = format!("{error:#}; {} sent before it", count(sent_before, "message"));
        if self.sent > sent_before {
            report +=
                &format!(", and {} after it that had been on the way", self.sent - sent_before);
        }
        if self.unknown > 0 {
            report += &format!("; {} after it may have been stored", self.unknown);
        }
        Err(anyhow!(report)).context(format!("line {line}"))
    }
}
