//! Sends a message to Holdfast and receives it.

use std::time::Duration;

use rocketmq::{
    Producer, SimpleConsumer,
    conf::{ClientOption, ProducerOption, SimpleConsumerOption},
    error::ClientError,
    model::{
        common::{FilterExpression, FilterType},
        message::MessageBuilder,
    },
};

#[tokio::main]
async fn main() -> Result<(), ClientError> {
    let mut connection = ClientOption::default();
    connection.set_access_url("127.0.0.1:9876");
    connection.set_long_polling_timeout(Duration::from_secs(3));
    let mut options = SimpleConsumerOption::default();
    options.set_consumer_group("readers");
    let mut consumer = SimpleConsumer::new(options, connection.clone())?;
    let mut producer = Producer::new(ProducerOption::default(), connection)?;
    consumer.start().await?;
    producer.start().await?;
    // A new group gets what is sent after its first receive.
    let all = FilterExpression::new(FilterType::Tag, "*");
    consumer.receive("greetings", &all).await?;

    producer
        .send(MessageBuilder::builder().set_topic("greetings").set_body("hello".into()).build()?)
        .await?;
    for message in consumer.receive("greetings", &all).await? {
        println!("received {}", String::from_utf8_lossy(message.body()));
        consumer.ack(&message).await?;
    }
    Ok(())
}
