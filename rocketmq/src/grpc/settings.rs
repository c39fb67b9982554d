//! Completes the settings that a client proposes. It adopts them as they come back, zeros included.

use std::{slice, time::Duration};

use holdfast_broker::{Need, limits};
use holdfast_proto::rocketmq::{
    ClientType, Code, ExponentialBackoff, Metric, Publishing, Resource, RetryPolicy, Settings,
    Subscription, SubscriptionEntry, retry_policy::Strategy, settings::PubSub,
};

use super::{
    call::Call,
    consume,
    status::{Failure, Result, require},
    time::wire_duration,
};

const SEND_ATTEMPTS: i32 = 3;
const RECEIVE_BATCH: i32 = 32;
const PUSH_WAIT: Duration = Duration::from_secs(20);

pub(super) async fn complete(call: &Call, mut settings: Settings) -> Result<Settings> {
    let kind = settings.client_type();
    let is_lite = matches!(kind, ClientType::LitePushConsumer | ClientType::LiteSimpleConsumer);
    require(!is_lite, Code::Unsupported, "lite topics are not supported")?;
    let policy = match &mut settings.pub_sub {
        Some(PubSub::Publishing(publishing)) => producer(call, publishing).await?,
        Some(PubSub::Subscription(subscription)) => consumer(call, subscription).await?,
        None => {
            return Err(Failure::new(
                Code::UnrecognizedClientType,
                "the settings are neither a producer's nor a consumer's",
            ));
        }
    };
    Ok(Settings { backoff_policy: Some(policy), metric: Some(Metric::default()), ..settings })
}

async fn producer(call: &Call, publishing: &mut Publishing) -> Result<RetryPolicy> {
    call.session.authorize(Need::ANY).await?;
    publishing.max_body_size = limits::BODY_BYTES.try_into().expect("a few MiB");
    publishing.validate_message_type = true;
    // Producers know no other strategy.
    let backoff = ExponentialBackoff {
        initial: Some(wire_duration(Duration::from_millis(10))),
        max: Some(wire_duration(Duration::from_secs(1))),
        multiplier: 2.0,
    };
    Ok(RetryPolicy {
        max_attempts: SEND_ATTEMPTS,
        strategy: Some(Strategy::ExponentialBackoff(backoff)),
    })
}

async fn consumer(call: &Call, subscription: &mut Subscription) -> Result<RetryPolicy> {
    let group = subscription.group.as_ref();
    let settings = call.session.group_settings(&call.group(group)?).await?;
    // A new group takes its place now, so that it gets what is sent between its start and its first receive.
    for entry in subscription.subscriptions.iter().take(limits::SUBSCRIPTIONS) {
        call.report(group, entry.topic.as_ref(), &subscribe(call, group, entry).await);
    }
    subscription.fifo = Some(settings.fifo);
    subscription.receive_batch_size = Some(RECEIVE_BATCH);
    subscription.long_polling_timeout = Some(wire_duration(PUSH_WAIT));
    // A push consumer waits for a retry by extending its lease.
    let delays =
        settings.retry_delays_ms.iter().map(|ms| Duration::from_millis(*ms).min(limits::LEASE));
    Ok(RetryPolicy {
        max_attempts: settings.max_attempts.try_into().unwrap_or(i32::MAX),
        strategy: Some(call.quirks.backoff(&delays.collect::<Vec<_>>())),
    })
}

async fn subscribe(call: &Call, group: Option<&Resource>, entry: &SubscriptionEntry) -> Result<()> {
    let wanted =
        consume::subscription(call, group, entry.topic.as_ref(), entry.expression.as_ref())?;
    call.session.await_topics(&wanted.group, slice::from_ref(&wanted.topic)).await?;
    Ok(call.session.subscribe(&wanted).await?)
}
