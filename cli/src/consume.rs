//! `holdfast consume`

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::StreamExt;
use holdfast_client::{CancellationToken, Client, Code, Consumer, Follow, Position, StoredMessage};
use holdfast_node::parse;
use parking_lot::Mutex;
use tokio::task::block_in_place;

use crate::{connection::Connection, output, pipe::Reader, pull::FilterFlags, shell::stop_signal};

/// The most messages in one write to standard output.
const WRITE_MESSAGES: usize = 256;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topic
    topic: String,
    /// Share the topic with this group's other members, and go on from where the group stopped
    #[arg(long)]
    group: Option<String>,
    /// Where to start: earliest, latest or a time. A group's stored offsets win over this
    #[arg(long, default_value = "earliest", value_name = "POSITION", value_parser = parse::position)]
    from: Position,
    /// Where to stop: latest, which is the topic's end now, or a time, which may be yet to come
    #[arg(long, value_name = "POSITION", value_parser = parse::position)]
    until: Option<Position>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let client = self.connection.connect().await?;
        let (count, json) = (self.count.unwrap_or(usize::MAX), self.connection.json);
        match &self.group {
            None => {
                let (topic, filter) = (&self.topic, self.filter.into());
                let messages = match self.until {
                    Some(until) => client.follow_until(topic, (self.from, until), filter).await?,
                    None => client.follow(topic, self.from, filter).await?,
                };
                follow(messages, count, json).await
            }
            Some(_) if count == 0 => Ok(()),
            Some(group) => {
                look_before(&client, group, &self.topic).await?;
                let consumer =
                    client.consumer(group, &self.topic).start(self.from).filter(self.filter.into());
                consume(self.until.into_iter().fold(consumer, Consumer::until), count, json).await
            }
        }
    }
}

/// Reading by offsets goes past a group's leases, and a pause looks like an empty topic.
async fn look_before(client: &Client, group: &str, topic: &str) -> Result<()> {
    let info = match client.group(group).await {
        Err(error) if error.code() == Code::GroupNotFound => return Ok(()),
        info => info?,
    };
    let settings = info.group.unwrap_or_default();
    let unacked = info.topics.iter().find(|it| it.topic == topic).map_or(0, |it| it.unacked);
    let messages = output::count(unacked, "unacked message");
    ensure!(
        unacked == 0 || !settings.fifo,
        "the FIFO group {group} has {messages}, which this would overtake: take them with `holdfast group receive`"
    );
    if unacked > 0 {
        output::note(format_args!(
            "the group {group} has {messages}, which this does not wait for"
        ));
    }
    if settings.paused {
        output::note(format_args!("the group {group} is paused: this waits until it is resumed"));
    }
    Ok(())
}

async fn follow(messages: Follow, count: usize, json: bool) -> Result<()> {
    let mut chunks = messages.take(count).ready_chunks(WRITE_MESSAGES);
    while let Some(chunk) = chunks.next().await {
        let mut text = Vec::new();
        let read = chunk
            .into_iter()
            .try_for_each(|message| output::append_message(&mut text, message?, json));
        output::write(&text).and(read)?;
    }
    Ok(())
}

/// One message at a time, so that exactly those that were read are committed.
async fn consume(consumer: Consumer, count: usize, json: bool) -> Result<()> {
    let stop = stop_signal()?;
    let consumer = consumer.concurrency(1).stop_on(&stop);
    let reader = Reader::of_stdout()?;
    let printer = Arc::new(Mutex::new(Printer { json, left: count, reader, stop, failure: None }));
    let shared = printer.clone();
    let handler = move |delivery: holdfast_client::Delivery| {
        let print = || shared.lock().print(delivery.message);
        std::future::ready(block_in_place(print))
    };
    consumer.run(handler).await?;
    printer.lock().failure.take().map_or(Ok(()), Err)
}

struct Printer {
    json: bool,
    left: usize,
    reader: Reader,
    stop: CancellationToken,
    failure: Option<anyhow::Error>,
}

impl Printer {
    fn print(&mut self, message: StoredMessage) -> Result<(), &'static str> {
        let mut text = Vec::new();
        self.failure = output::append_message(&mut text, message, self.json)
            .and_then(|()| output::write(&text))
            .and_then(|()| self.reader.catch_up(&self.stop))
            .err();
        self.left -= 1;
        if self.left == 0 || self.failure.is_some() {
            self.stop.cancel();
        }
        if self.failure.is_some() { Err("not printed") } else { Ok(()) }
    }
}
