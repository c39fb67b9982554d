//! Leases jobs one at a time: a delayed job, a failed first attempt, and an ack.

use std::time::Duration;

use holdfast_client::{Client, Message, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::var("HOLDFAST_SERVERS").unwrap_or_else(|_| "127.0.0.1:9876".into());
    let client = Client::connect(servers.split(',')).await?;
    let job = Message::new("resize cat.png").delay(Duration::from_millis(500));
    client.producer("jobs").send(job).await?;

    loop {
        for job in client.receive("workers", "jobs").max(1).lease(Duration::from_secs(60)).await? {
            println!("attempt {} at {:?}", job.attempt, job.message.body());
            if job.attempt > 1 {
                return client.ack("workers", [job]).await?.remove(0);
            }
            client.nack("workers", [job], Some(Duration::from_millis(200))).await?.remove(0)?;
        }
    }
}
