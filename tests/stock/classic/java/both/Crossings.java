import java.io.Closeable;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;

/** The gRPC client beside the classic one, which also sets up its topics and groups. */
final class Crossings {
  private static final ClientServiceProvider GRPC = ClientServiceProvider.loadService();
  private static final ClientConfiguration CONFIGURATION = ClientConfiguration.newBuilder()
      .setEndpoints(System.getenv("GRPC_ADDR")).setRequestTimeout(Duration.ofSeconds(20)).build();
  private static final Duration LEASE = Duration.ofMinutes(5);

  private Crossings() {}

  public static void aClassicDeadLetterIsSentAgain(Run run) throws Exception {
    String deadLetters = "%DLQ%" + run.topic;
    run.createTopic(1);
    run.createTopic(deadLetters, 1);
    Settings.group(run, run.topic + "-repair", group -> {});
    var tool = simple(run, run.topic + "-repair", deadLetters);
    var failing = run.consumer(run.topic);
    failing.setMaxReconsumeTimes(0);
    failing.registerMessageListener((MessageListenerConcurrently) (messages, context) -> ConsumeConcurrentlyStatus.RECONSUME_LATER);
    failing.start();
    var producer = producer(run);
    producer.send(message(run, "poison").addProperty("tenant", "seven").build());

    Map<String, String> properties = gather(tool, 1).get(0).getProperties();
    Run.same("seven", properties.get("tenant"));
    var copy = message(run, "again");
    properties.forEach(copy::addProperty);
    producer.send(copy.build());
  }

  public static void aGrpcMessageHasItsMarks(Run run) throws Exception {
    run.createTopic(1);
    long due = (System.currentTimeMillis() / 1000 + 2) * 1000;
    var producer = producer(run);
    String id = producer.send(message(run, "keyed").setMessageGroup("customer").build()).getMessageId().toString();
    producer.send(message(run, "timed").setDeliveryTimestamp(due).build());
    var received = run.collect();
    Run.expect(received, List.of("keyed", "timed"));
    for (var message : received) {
      Run.check(message.getProperties().keySet().containsAll(List.of("BORN_TIMESTAMP", "__BORNHOST", "PGROUP")), "" + message);
      if (Run.body(message).equals("keyed")) {
        Run.same(List.of(id, "customer"), List.of(message.getMsgId(), message.getProperty("__SHARDINGKEY")));
      } else {
        Run.same(due, message.getDeliverTimeMs());
      }
    }
  }

  public static void aClassicMessageHasItsFields(Run run) throws Exception {
    run.createTopic(1);
    Settings.group(run, run.topic, group -> {});
    var consumer = simple(run, run.topic, run.topic);
    long due = (System.currentTimeMillis() / 1000 + 2) * 1000;
    Message sent = run.message("timed");
    sent.setDeliverTimeMs(due);
    sent.putUserProperty("city", "杭州");
    String id = run.producer().send(sent).getMsgId();
    MessageView got = gather(consumer, 1).get(0);
    Run.same(List.of(id, Optional.of(due)), List.of(got.getMessageId().toString(), got.getDeliveryTimestamp()));
    Run.same("杭州", got.getProperties().get("city"));
  }

  public static void fourMebibytesArrive(Run run) throws Exception {
    run.createTopic(1);
    Settings.group(run, run.topic, group -> {});
    var consumer = simple(run, run.topic, run.topic);
    byte[] body = new byte[4 << 20];
    new Random(1).nextBytes(body);
    producer(run).send(message(run, "replaced").setBody(body).build());
    Run.check(gather(consumer, 1).get(0).getBody().equals(ByteBuffer.wrap(body)), "the body changed");
  }

  public static void aFifoReceiveTakesSeveralOfOneGroup(Run run) throws Exception {
    run.createTopic(1);
    Settings.group(run, run.topic, group -> group.setConsumeMessageOrderly(true));
    var consumer = simple(run, run.topic, run.topic);
    var producer = producer(run);
    for (String body : Run.numbered("m", 20)) {
      producer.send(message(run, body).setMessageGroup("customer").build());
    }
    List<MessageView> first = consumer.receive(3, LEASE);
    Run.same(List.of("m0", "m1", "m2"), bodies(first));
    Run.same(List.of(), consumer.receive(3, LEASE));
    for (MessageView message : first) {
      consumer.ack(message);
    }
    Run.same(List.of("m3", "m4", "m5"), bodies(consumer.receive(3, LEASE)));
  }

  public static void prioritiesOfBothProtocolsAreRanked(Run run) throws Exception {
    Settings.priorities(run, 4);
    Settings.group(run, run.topic, group -> {});
    var consumer = simple(run, run.topic, run.topic);
    var producer = producer(run);
    producer.send(message(run, "0").setPriority(0).build());
    producer.send(message(run, "3").setPriority(3).build());
    Message classic = run.message("2");
    classic.setPriority(2);
    run.producer().send(classic);
    producer.send(message(run, "1").setPriority(1).build());
    for (int priority = 3; priority >= 0; priority--) {
      Run.same(Optional.of(priority), consumer.receive(1, LEASE).get(0).getPriority());
    }
  }

  public static void aGroupsRetryPolicyIsFollowed(Run run) throws Exception {
    run.createTopic(1);
    Settings.group(run, run.topic, group -> {
      // RocketMQ's first retry has the third delay.
      group.getGroupRetryPolicy().setCustomizedRetryPolicy(new CustomizedRetryPolicy(new long[] {12_000, 12_000, 12_000}));
      group.setRetryMaxTimes(1);
    });
    List<Long> attempts = new CopyOnWriteArrayList<>();
    closeAtEnd(run, GRPC.newPushConsumerBuilder().setClientConfiguration(CONFIGURATION).setConsumerGroup(run.topic)
        .setSubscriptionExpressions(Map.of(run.topic, FilterExpression.SUB_ALL))
        .setMessageListener(message -> attempts.add(System.currentTimeMillis()) ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS)
        .build());
    run.send(List.of("poison"));
    Run.await("it is retried", () -> attempts.size() == 2);
    Run.check(attempts.get(1) - attempts.get(0) > 11_000, "it came again too soon: " + attempts);
  }

  private static Producer producer(Run run) throws Exception {
    return closeAtEnd(run, GRPC.newProducerBuilder().setClientConfiguration(CONFIGURATION).setTopics(run.topic).build());
  }

  private static SimpleConsumer simple(Run run, String group, String topic) throws Exception {
    return closeAtEnd(run, GRPC.newSimpleConsumerBuilder().setClientConfiguration(CONFIGURATION).setConsumerGroup(group)
        .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL)).setAwaitDuration(Duration.ofSeconds(5)).build());
  }

  private static <C extends Closeable> C closeAtEnd(Run run, C client) {
    run.atEnd(() -> {
      try {
        client.close();
      } catch (IOException failure) {
        throw new UncheckedIOException(failure);
      }
    });
    return client;
  }

  private static MessageBuilder message(Run run, String body) {
    return GRPC.newMessageBuilder().setTopic(run.topic).setBody(body.getBytes(StandardCharsets.UTF_8));
  }

  private static List<MessageView> gather(SimpleConsumer consumer, int count) throws Exception {
    List<MessageView> received = new ArrayList<>();
    Run.await(count + " messages arrive", () -> received.addAll(consumer.receive(count, LEASE)) && received.size() >= count);
    return received;
  }

  private static List<String> bodies(List<MessageView> messages) {
    return messages.stream().map(message -> StandardCharsets.UTF_8.decode(message.getBody()).toString()).toList();
  }
}
