//! Pipelines a thousand sends, and reads them back from every queue.

use futures::{StreamExt, TryStreamExt, future::try_join_all};
use holdfast_client::{Client, Filter, Message, Position, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::var("HOLDFAST_SERVERS").unwrap_or_else(|_| "127.0.0.1:9876".into());
    let client = Client::connect(servers.split(',')).await?;
    client.create_topic("readings", 4).await?;
    let readings =
        client.follow("readings", Position::LATEST, Filter::sql("celsius >= 39")).await?;

    let producer = client.producer("readings");
    let mut pending = Vec::new();
    for number in 0..1000 {
        let reading = Message::new(format!("reading {number}"))
            .property("celsius", (number % 40).to_string());
        pending.push(producer.enqueue(reading).await);
    }
    println!("stored {} readings", try_join_all(pending).await?.len());

    let hot: Vec<_> = readings.take(25).try_collect().await?;
    println!("{} of them are hot", hot.len());
    Ok(())
}
