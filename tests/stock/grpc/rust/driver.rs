//! Drives the `rocketmq` crate, as far as it has the features. The commands are described in ../README.md.

use std::{
    collections::HashMap,
    error::Error,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use rocketmq::{
    Producer, SimpleConsumer,
    conf::{ClientOption, ProducerOption, SimpleConsumerOption},
    model::{
        common::{FilterExpression, FilterType},
        message::{MessageBuilder, MessageView},
        transaction::{Transaction, TransactionResolution},
    },
};
use serde_json::{Value, from_value, json};

type Result<T = Value> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Default)]
struct Driver {
    producers: Mutex<HashMap<String, Arc<Producer>>>,
    consumers: Mutex<HashMap<String, Arc<Consumer>>>,
    answers: Mutex<Vec<mpsc::Sender<bool>>>,
}

struct Consumer {
    client: SimpleConsumer,
    topic: String,
    filter: FilterExpression,
    received: Mutex<HashMap<String, Arc<MessageView>>>,
}

struct Command(Value);

impl Command {
    fn text(&self, field: &str) -> &str {
        self.0[field].as_str().expect("every field is present")
    }

    fn number(&self, field: &str) -> u64 {
        self.0[field].as_u64().expect("every field is present")
    }

    fn options(&self) -> ClientOption {
        let mut options = ClientOption::default();
        options.set_access_url(self.text("endpoints"));
        if !self.text("key").is_empty() {
            options.set_access_key(self.text("key"));
            options.set_secret_key(self.text("secret"));
        }
        options
    }
}

impl Driver {
    async fn run(&'static self, command: &Command) -> Result {
        let name = command.text("client").to_owned();
        let producer = || self.producers.lock().unwrap()[&name].clone();
        let consumer = || self.consumers.lock().unwrap()[&name].clone();
        match command.text("op") {
            "producer" => {
                let started = self.start_producer(command).await?;
                self.producers.lock().unwrap().insert(name, Arc::new(started));
            }
            "simple" => {
                let started = Consumer::start(command).await?;
                self.consumers.lock().unwrap().insert(name, Arc::new(started));
            }
            "send" => return send(&producer(), command).await,
            "receive" => return consumer().receive(command).await,
            "ack" => {
                let message = consumer().received.lock().unwrap()[command.text("id")].clone();
                consumer().client.ack(&*message).await?;
            }
            "answer" => {
                self.answers.lock().unwrap()[command.number("question") as usize]
                    .send(command.0["yes"] == true)?;
            }
            unknown => return Err(format!("unknown op {unknown}").into()),
        }
        Ok(Value::Null)
    }

    async fn start_producer(&'static self, command: &Command) -> Result<Producer> {
        let mut options = ProducerOption::default();
        options.set_topics(vec![command.text("topic")]);
        let name = command.text("client").to_owned();
        let check = move |_, message: MessageView| match self.ask(&name, &message) {
            true => TransactionResolution::COMMIT,
            false => TransactionResolution::ROLLBACK,
        };
        let mut producer =
            Producer::new_transaction_producer(options, command.options(), Box::new(check))?;
        producer.start().await?;
        Ok(producer)
    }

    fn ask(&self, client: &str, message: &MessageView) -> bool {
        let (sender, answer) = mpsc::channel();
        let mut answers = self.answers.lock().unwrap();
        println!(
            "{}",
            json!({"question": answers.len(), "client": client, "message": describe(message)})
        );
        answers.push(sender);
        drop(answers);
        tokio::task::block_in_place(|| answer.recv()).expect("the sender is kept")
    }
}

impl Consumer {
    async fn start(command: &Command) -> Result<Self> {
        let mut options = SimpleConsumerOption::default();
        options.set_consumer_group(command.text("group"));
        options.set_topics(vec![command.text("topic")]);
        let mut connection = command.options();
        connection.set_long_polling_timeout(Duration::from_millis(command.number("wait_ms")));
        let mut client = SimpleConsumer::new(options, connection)?;
        client.start().await?;
        let kind = if command.0["sql"] == true { FilterType::Sql } else { FilterType::Tag };
        let filter = FilterExpression::new(kind, command.text("filter"));
        Ok(Self { client, topic: command.text("topic").into(), filter, received: Mutex::default() })
    }

    async fn receive(&self, command: &Command) -> Result {
        let invisible = Duration::from_millis(command.number("invisible_ms"));
        let messages = self.client.receive_with(&self.topic, &self.filter, 32, invisible).await?;
        let described = messages.iter().map(describe).collect();
        let by_id =
            messages.into_iter().map(|message| (message.message_id().into(), Arc::new(message)));
        self.received.lock().unwrap().extend(by_id);
        Ok(described)
    }
}

async fn send(producer: &Producer, command: &Command) -> Result {
    let mut message = MessageBuilder::builder()
        .set_topic(command.text("topic"))
        .set_body(command.text("body").into())
        .set_keys(from_value::<Vec<String>>(command.0["keys"].clone())?)
        .set_properties(from_value::<HashMap<String, String>>(command.0["properties"].clone())?);
    if !command.text("tag").is_empty() {
        message = message.set_tag(command.text("tag"));
    }
    if !command.text("order_key").is_empty() {
        message = message.set_message_group(command.text("order_key"));
    }
    if command.number("due_ms") != 0 {
        message = message.set_delivery_timestamp((command.number("due_ms") / 1000).try_into()?);
    }
    if command.text("transaction").is_empty() {
        return Ok(json!({"id": producer.send(message.build()?).await?.message_id()}));
    }
    let transaction =
        producer.send_transaction_message(message.enable_transaction().build()?).await?;
    let sent = json!({"id": transaction.message_id()});
    match command.text("transaction") {
        "commit" => transaction.commit().await?,
        "rollback" => transaction.rollback().await?,
        _ => {}
    }
    Ok(sent)
}

fn describe(message: &MessageView) -> Value {
    json!({
        "id": message.message_id(),
        "body": String::from_utf8_lossy(message.body()),
        "tag": message.tag().unwrap_or_default(),
        "keys": message.keys(),
        "properties": message.properties(),
        "order_key": message.message_group().unwrap_or_default(),
        "attempt": message.delivery_attempt(),
    })
}

#[tokio::main]
async fn main() -> Result<()> {
    let driver: &Driver = Box::leak(Box::default());
    for line in std::io::stdin().lines() {
        let command = Command(serde_json::from_str(&line?)?);
        tokio::spawn(async move {
            match driver.run(&command).await {
                Ok(result) => println!("{}", json!({"call": command.0["call"], "result": result})),
                Err(error) => {
                    println!("{}", json!({"call": command.0["call"], "error": error.to_string()}))
                }
            }
        });
    }
    std::process::exit(0)
}
