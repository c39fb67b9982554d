//! A steady sender and a listener, which note what happens and when.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use anyhow::Result;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::client::{Client, Seen};

#[derive(Default)]
pub struct Sender {
    pub stop: Cell<bool>,
    pub acked: RefCell<Vec<(Instant, String)>>,
    pub failed: RefCell<Vec<String>>,
}

impl Sender {
    /// Sends one message after another, until it is stopped. `message` gives the body and the order key of each.
    pub async fn run(
        &self,
        producer: &Client<'_>,
        pause: Duration,
        message: impl Fn(usize) -> (String, String),
    ) {
        for (body, order_key) in (0..).take_while(|_| !self.stop.get()).map(message) {
            match producer.send(json!({"body": body, "order_key": order_key})).await {
                Ok(_) => self.acked.borrow_mut().push((Instant::now(), body)),
                Err(error) => self.failed.borrow_mut().push(format!("{body}: {error}")),
            }
            sleep(pause).await;
        }
    }
}

#[derive(Default)]
pub struct Listener {
    pub consumed: RefCell<Vec<(Instant, Seen)>>,
}

impl Listener {
    /// Accepts every message. Ends only if the driver does.
    pub async fn run(&self, consumer: &Client<'_>) -> Result<()> {
        loop {
            let question = consumer.question_at_any_time().await?;
            // Noted before the answer, whose ack can end the run.
            self.consumed.borrow_mut().push((Instant::now(), question.message.clone()));
            consumer.answer(question, true).await?;
        }
    }
}
