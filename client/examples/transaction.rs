//! Sends a message only if a local transaction commits, also when the sender forgets to say so.

use std::time::Duration;

use futures::TryStreamExt;
use holdfast_client::{Client, Filter, Message, Position, Result, Verdict};

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::var("HOLDFAST_SERVERS").unwrap_or_else(|_| "127.0.0.1:9876".into());
    let client = Client::connect(servers.split(',')).await?;
    client.create_topic("payments", 4).await?;
    let mut payments = client.follow("payments", Position::LATEST, Filter::ALL).await?;
    let transactions =
        client.transactions("payments", "checkout").first_check(Duration::from_secs(1));

    let declined = transactions.prepare(Message::new("declined").key("order-1")).await?;
    transactions.rollback(&declined).await?;
    // Left undecided, as if the process had died right after its own commit.
    transactions.prepare(Message::new("paid").key("order-2")).await?;

    let checks = transactions.answer_checks(|check| async move {
        // A real one looks the key up in its database.
        if check.message.keys == ["order-2"] { Verdict::Commit } else { Verdict::Rollback }
    });
    tokio::select! {
        Err(error) = checks => return Err(error),
        payment = payments.try_next() => println!("delivered {:?}", payment?.map(|it| it.body().clone())),
    }
    Ok(())
}
