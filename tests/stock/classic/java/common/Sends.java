import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;

/** What producers do. */
@SuppressWarnings("deprecation") // See Run.
final class Sends {
  private Sends() {}

  public static void everyFieldArrives(Run run) throws Exception {
    run.createTopic(2);
    Message sent = run.message("héllo");
    sent.setTags("red");
    sent.setKeys(List.of("a", "b"));
    sent.setFlag(-7);
    sent.putUserProperty("city", "杭州 \"x\"");
    long before = System.currentTimeMillis();
    SendResult result = run.producer().send(sent);
    long after = System.currentTimeMillis();
    Run.same(SendStatus.SEND_OK, result.getSendStatus());

    var received = run.collect();
    Run.expect(received, List.of("héllo"));
    var got = (MessageClientExt) received.get(0);
    Run.same(List.of("red", "a b", -7), List.of(got.getTags(), got.getKeys(), got.getFlag()));
    Run.same("杭州 \"x\"", got.getUserProperty("city"));
    Run.same(result.getMsgId(), got.getMsgId());
    Run.same(result.getOffsetMsgId().substring(16), got.getOffsetMsgId().substring(16));
    Run.same(result.getMessageQueue().getQueueId(), got.getQueueId());
    Run.same(result.getQueueOffset(), got.getQueueOffset());
    Run.check(before <= got.getBornTimestamp() && got.getBornTimestamp() <= after, "the born time is off");
  }

  public static void everyKindOfSend(Run run) throws Exception {
    run.createTopic(4);
    var producer = run.producer();
    Run.same(SendStatus.SEND_OK, Run.sendAsynchronously(producer, run.message("async")).getSendStatus());
    producer.sendOneway(run.message("one-way"));
    Run.same(3, producer.send(run.message("fixed"), run.queue(3)).getMessageQueue().getQueueId());
    var selected = producer.send(run.message("selected"), new SelectMessageQueueByHash(), 6);
    Run.same(2, selected.getMessageQueue().getQueueId());
    Run.expect(run.collect(), List.of("async", "one-way", "fixed", "selected"));
  }

  public static void batch(Run run) throws Exception {
    run.createTopic(1);
    run.send(List.of("before"));
    List<Message> batch = Run.numbered("b", 3).stream().map(run::message).toList();
    batch.forEach(message -> message.setTags(Run.body(message)));
    SendResult result = run.producer().send(batch);
    Run.same(1L, result.getQueueOffset());
    Run.same(3L, Arrays.stream(result.getOffsetMsgId().split(",")).distinct().count());

    var received = run.collect();
    Run.expect(received, List.of("before", "b0", "b1", "b2"));
    var tagged = received.stream().filter(message -> message.getTags() != null);
    var offsets = tagged.collect(Collectors.toMap(MessageExt::getTags, MessageExt::getQueueOffset));
    Run.same(Map.of("b0", 1L, "b1", 2L, "b2", 3L), offsets);
  }

  public static void compressed(Run run) throws Exception {
    run.createTopic(1);
    List<String> bodies = new ArrayList<>();
    for (CompressionType type : CompressionType.values()) {
      // The only way in version 4, whose setter changes a message's flag but not its compression.
      System.setProperty("rocketmq.message.compressType", type.name());
      var producer = run.start(new DefaultMQProducer(run.topic + type, run.signer));
      bodies.add(type.name().repeat(20_000));
      producer.send(run.message(bodies.get(bodies.size() - 1)));
    }
    Run.expect(run.collect(), bodies);
  }

  public static void delayed(Run run) throws Exception {
    run.createTopic(1);
    var received = run.collect();
    long start = System.currentTimeMillis();
    var delays = Map.of("DELAY", 1L, "TIMER_DELAY_SEC", 2L, "TIMER_DELAY_MS", 2000L, "TIMER_DELIVER_MS", start + 2000);
    for (var delay : delays.entrySet()) {
      Message message = run.message(delay.getKey());
      MessageAccessor.putProperty(message, delay.getKey(), delay.getValue().toString());
      run.producer().send(message);
    }
    Run.expect(received, List.copyOf(delays.keySet()));
    for (MessageExt message : received) {
      // RocketMQ rounds a timer down to whole seconds, and a cluster's time trails the clock a little.
      Run.check(message.getStoreTimestamp() >= start + 500, Run.body(message) + " came early");
    }
  }

  public static void transactions(Run run) throws Exception {
    run.createTopic(1);
    var rollbackChecked = new CompletableFuture<Void>();
    var producer = new TransactionMQProducer(run.topic + "-deciders", run.signer);
    producer.setTransactionListener(new TransactionListener() {
      @Override
      public LocalTransactionState executeLocalTransaction(Message message, Object verdict) {
        return (LocalTransactionState) verdict;
      }

      @Override
      public LocalTransactionState checkLocalTransaction(MessageExt message) {
        if (Run.body(message).equals("rolled back late")) {
          rollbackChecked.complete(null);
        }
        boolean commit = Run.body(message).startsWith("committed") && message.getTopic().equals(run.topic);
        return commit ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.ROLLBACK_MESSAGE;
      }
    });
    run.start(producer);
    producer.sendMessageInTransaction(run.message("rolled back"), LocalTransactionState.ROLLBACK_MESSAGE);
    producer.sendMessageInTransaction(run.message("committed"), LocalTransactionState.COMMIT_MESSAGE);
    var received = run.collect();
    Run.expect(received, List.of("committed"));

    for (String body : List.of("rolled back late", "committed late")) {
      Message message = run.message(body);
      message.putUserProperty("CHECK_IMMUNITY_TIME_IN_SECONDS", "1");
      producer.sendMessageInTransaction(message, LocalTransactionState.UNKNOW);
    }
    Run.await("the producer is asked", rollbackChecked::isDone);
    Run.expect(received, List.of("committed", "committed late"));
  }

  public static void topicIsCreatedByASend(Run run) throws Exception {
    run.send(List.of("first"));
    Run.await("the topic has a route", () -> run.queue(3) != null);
    var consumer = run.consumer(run.topic);
    Run.expect(Run.collect(consumer), List.of("first"));
    Run.await("the consumer has four queues", () -> run.assigned(consumer) == 4);
  }

  public static void aTopicIsCreatedByTheNameOfItsCluster(Run run) throws Exception {
    var producer = run.producer().getDefaultMQProducerImpl();
    producer.createTopic("DefaultCluster", run.topic, 6);
    Run.await("the topic has a route", () -> producer.fetchPublishMessageQueues(run.topic).size() == 6);
    producer.createTopic(run.queue(0).getBrokerName(), run.topic + "-more", 2);
    Run.await("the other has one", () -> producer.fetchPublishMessageQueues(run.topic + "-more").size() == 2);
  }

  public static void eachQueueIsListedOnce(Run run) throws Exception {
    run.createTopic(8);
    var listed = run.producer().fetchPublishMessageQueues(run.topic);
    for (int place = 0; place < listed.size(); place++) {
      run.producer().send(run.message("" + place), listed.get(place));
    }
    run.producer().send(List.of(run.message("7")), listed.get(7));
    var received = run.collect();
    Run.expect(received, List.of("0", "1", "2", "3", "4", "5", "6", "7", "7"));
    received.forEach(message -> Run.same(Run.body(message), "" + message.getQueueId()));
    Run.await("the last queue has two", () -> run.producer().maxOffset(listed.get(7)) == 2);
  }

  public static void aDelayedMessageIsViewedBeforeItIsDue(Run run) throws Exception {
    run.createTopic(1);
    Message later = run.message("later");
    later.setDelayTimeLevel(10);
    MessageExt found = run.producer().viewMessage(run.topic, run.producer().send(later).getOffsetMsgId());
    Run.same(List.of("later", 10), List.of(Run.body(found), found.getDelayTimeLevel()));
    Run.same(run.topic, found.getProperty("REAL_TOPIC"));
  }

  public static void oversizedPropertiesAreRefused(Run run) throws Exception {
    run.createTopic(1);
    Message message = run.message("body");
    message.putUserProperty("large", "x".repeat(33_000));
    Run.refused("CODE: 13", () -> run.producer().send(message));
  }

  public static void viewAndQuery(Run run) throws Exception {
    run.createTopic(2);
    var producer = run.producer();
    SendResult last = null;
    for (String body : List.of("other", "wanted 1", "wanted 2")) {
      Message message = run.message(body);
      message.setKeys(body.split(" ")[0]);
      last = producer.send(message);
    }
    Run.await("the key is indexed", () -> find(run, "wanted").size() >= 2);
    Run.expect(find(run, "wanted"), List.of("wanted 1", "wanted 2"));
    Run.same("wanted 2", Run.body(producer.viewMessage(run.topic, last.getOffsetMsgId())));
    Run.same("wanted 2", Run.body(producer.viewMessage(run.topic, last.getMsgId())));
    Run.refused("no message", () -> find(run, "absent"));
    Run.refused("no message", () -> producer.queryMessage(run.topic, "wanted", 32, 0, 1));
  }

  private static List<MessageExt> find(Run run, String key) throws Exception {
    return run.producer().queryMessage(run.topic, key, 32, 0, Long.MAX_VALUE).getMessageList();
  }
}
