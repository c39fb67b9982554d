import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** What push consumers do. */
@SuppressWarnings("deprecation") // See Run.
final class Pushes {
  private Pushes() {}

  public static void membersShareQueues(Run run) throws Exception {
    run.createTopic(4);
    var one = run.consumer(run.topic);
    var two = run.consumer(run.topic);
    var toOne = Run.collect(one);
    Run.await("one member has every queue", () -> run.assigned(one) == 4);
    var toTwo = Run.collect(two);
    Run.await("each has half", () -> run.assigned(one) == 2 && run.assigned(two) == 2);
    for (int queue = 0; queue < 4; queue++) {
      run.producer().send(run.message("q" + queue), run.queue(queue));
    }
    Run.await("each receives half", () -> toOne.size() == 2 && toTwo.size() == 2);

    two.shutdown();
    Run.await("the survivor has every queue", () -> run.assigned(one) == 4);
    for (int queue = 0; queue < 4; queue++) {
      run.producer().send(run.message("later"), run.queue(queue));
    }
    Run.await("it receives from all", () -> Run.bodies(toOne).stream().filter("later"::equals).count() == 4);
  }

  public static void aGroupResumesWhereItStopped(Run run) throws Exception {
    run.createTopic(1);
    run.send(Run.numbered("old", 5));
    var first = run.consumer(run.topic);
    Run.expect(Run.collect(first), Run.numbered("old", 5));
    first.shutdown();
    var observer = Pulls.consumer(run);
    Run.await("the offset is stored", () -> observer.fetchConsumeOffset(run.queue(0), true) == 5);
    observer.shutdown();
    run.send(Run.numbered("new", 5));
    Run.expect(run.collect(), Run.numbered("new", 5));
  }

  public static void aMessageThatIsSentOnArrivesEveryTime(Run run) throws Exception {
    run.createTopic(1);
    var consumer = run.consumer(run.topic);
    var producer = run.producer();
    List<MessageExt> rounds = Run.collect(consumer);
    producer.send(run.message("job"));
    for (int round = 1; round < 5; round++) {
      int seen = round;
      Run.await("round " + seen + " runs", () -> rounds.size() == seen);
      rounds.get(seen - 1).setDelayTimeLevel(1);
      producer.send(rounds.get(seen - 1));
    }
    Run.await("the last round runs", () -> rounds.size() == 5);
  }

  public static void aBadTopicNameSilencesNoOther(Run run) throws Exception {
    run.createTopic(1);
    var consumer = run.consumer(run.topic);
    consumer.subscribe("old.orders", "*");
    run.send(List.of("hello"));
    Run.expect(Run.collect(consumer), List.of("hello"));
  }

  public static void orderly(Run run) throws Exception {
    run.createTopic(2);
    for (int number = 0; number < 20; number++) {
      run.producer().send(run.message("" + number), new SelectMessageQueueByHash(), number % 2);
    }
    List<MessageExt> received = new CopyOnWriteArrayList<>();
    var stumble = new AtomicBoolean(true);
    var consumer = run.consumer(run.topic);
    consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
      if (Run.body(messages.get(0)).equals("6") && stumble.getAndSet(false)) {
        return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
      }
      received.addAll(messages);
      return ConsumeOrderlyStatus.SUCCESS;
    });
    consumer.start();
    Run.expect(received, Run.numbered("", 20));
    var numbers = Run.bodies(received).stream().map(Integer::valueOf);
    for (var ofOneKey : numbers.collect(Collectors.groupingBy(number -> number % 2)).values()) {
      Run.same(ofOneKey.stream().sorted().toList(), ofOneKey);
    }
  }

  public static void broadcast(Run run) throws Exception {
    run.createTopic(2);
    List<List<MessageExt>> members = new ArrayList<>();
    for (String name : List.of("one", "two")) {
      var consumer = run.consumer(run.topic);
      // The two versions keep this enum in different packages.
      consumer.setMessageModel(Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
      consumer.setInstanceName(run.topic + name);
      members.add(Run.collect(consumer));
      Run.await("it has every queue", () -> run.assigned(consumer) == 2);
    }
    run.send(Run.numbered("m", 6));
    for (var received : members) {
      Run.expect(received, Run.numbered("m", 6));
    }
  }

  public static void filters(Run run) throws Exception {
    run.createTopic(1);
    var tags = List.of("red", "green", "blue");
    for (int number = 0; number < 6; number++) {
      Message message = run.message("m" + number);
      message.setTags(tags.get(number % 3));
      message.putUserProperty("size", "" + number);
      run.producer().send(message);
    }
    var byTag = run.consumer(run.topic + "-tag");
    byTag.subscribe(run.topic, "red || blue");
    Run.expect(Run.collect(byTag), List.of("m0", "m2", "m3", "m5"));

    var bySql = run.consumer(run.topic + "-sql");
    bySql.subscribe(run.topic, MessageSelector.bySql("size BETWEEN 1 AND 5 AND TAGS IN ('red', 'blue')"));
    Run.expect(Run.collect(bySql), List.of("m2", "m3", "m5"));

    Message keyed = run.message("keyed");
    keyed.putUserProperty("__SHARDINGKEY", "customer");
    run.producer().send(keyed);
    var byKey = run.consumer(run.topic + "-key");
    byKey.subscribe(run.topic, MessageSelector.bySql("__SHARDINGKEY = 'customer' OR TAGS CONTAINS ''"));
    Run.expect(Run.collect(byKey), List.of("keyed"));

    var broken = run.consumer(run.topic + "-broken");
    broken.subscribe(run.topic, MessageSelector.bySql("size >"));
    Run.refused("CODE: 23", () -> Run.collect(broken));
  }

  public static void retriesEndAsADeadLetter(Run run) throws Exception {
    run.createTopic(1);
    Message message = run.message("poison".repeat(1000));
    message.setTags("red");
    message.putUserProperty("size", "7");
    String id = run.producer().send(message).getMsgId();

    List<String> attempts = new CopyOnWriteArrayList<>();
    var consumer = run.consumer(run.topic);
    consumer.setMaxReconsumeTimes(2);
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      MessageExt got = messages.get(0);
      attempts.add(String.join(" ", "" + got.getReconsumeTimes(), got.getTopic(), got.getMsgId(), got.getTags()));
      context.setDelayLevelWhenNextConsume(1);
      return ConsumeConcurrentlyStatus.RECONSUME_LATER;
    });
    consumer.start();

    String deadLetters = "%DLQ%" + run.topic;
    var reader = Pulls.consumer(run, run.topic + "-reader");
    List<MessageExt> dead = new ArrayList<>();
    Run.await("there is a dead letter", () -> {
      var queue = reader.fetchSubscribeMessageQueues(deadLetters).iterator().next();
      return dead.addAll(reader.pull(queue, "*", 0, 32).getMsgFoundList());
    });
    Run.same(Run.numbered("", 3).stream().map(n -> String.join(" ", n, run.topic, id, "red")).toList(), attempts);
    Run.same(List.of(Run.body(message)), Run.bodies(dead));
    Run.same(List.of(run.topic, "7"), List.of(dead.get(0).getProperty("RETRY_TOPIC"), dead.get(0).getProperty("size")));
  }

  public static void anOrderlyConsumerGivesUp(Run run) throws Exception {
    run.createTopic(1);
    run.send(List.of("poison", "next"));
    List<MessageExt> received = new CopyOnWriteArrayList<>();
    var consumer = run.consumer(run.topic);
    consumer.setMaxReconsumeTimes(1);
    consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
      received.addAll(messages);
      boolean fails = Run.body(messages.get(0)).equals("poison");
      return fails ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT : ConsumeOrderlyStatus.SUCCESS;
    });
    consumer.start();
    Run.expect(received, List.of("poison", "poison", "next"));
    var reader = Pulls.consumer(run, run.topic + "-reader");
    var queue = reader.fetchSubscribeMessageQueues("%DLQ%" + run.topic).iterator().next();
    Run.same(List.of("poison"), Run.bodies(reader.pullBlockIfNotFound(queue, "*", 0, 32).getMsgFoundList()));
  }

  public static void startAtTheFirstOrLastOffset(Run run) throws Exception {
    run.createTopic(1);
    run.send(List.of("old"));
    // A young topic is read from its start under either setting.
    for (var where : List.of(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET, ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET)) {
      var consumer = run.consumer(run.topic + where);
      consumer.setConsumeFromWhere(where);
      Run.expect(Run.collect(consumer), List.of("old"));
    }
  }

  public static void startAtATime(Run run) throws Exception {
    run.createTopic(1);
    run.send(List.of("old"));
    // The setting has whole seconds.
    long start = (System.currentTimeMillis() / 1000 + 1) * 1000;
    Run.await("the time is well past", () -> System.currentTimeMillis() > start + 1000);
    run.send(List.of("new"));
    var consumer = run.consumer(run.topic);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
    consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(start));
    Run.expect(Run.collect(consumer), List.of("new"));
  }

  public static void namespaces(Run run) throws Exception {
    for (String space : List.of("north", "south")) {
      run.createTopic(space + "%" + run.topic, 1);
      run.start(new DefaultMQProducer(space, run.topic, run.signer)).send(run.message(space));
    }
    var consumer = new DefaultMQPushConsumer("south", run.topic, run.signer);
    run.atEnd(consumer::shutdown);
    consumer.subscribe(run.topic, "*");
    List<MessageExt> received = new CopyOnWriteArrayList<>();
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      received.addAll(messages);
      context.setDelayLevelWhenNextConsume(1);
      return received.size() == 1 ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    Run.await("the retry arrives", () -> received.size() == 2);
    Run.same(List.of("south", "south"), Run.bodies(received));
    Run.same(run.topic, received.get(1).getTopic());
  }

  public static void tracing(Run run) throws Exception {
    run.createTopic(1);
    String id = run.start(new DefaultMQProducer(run.topic, run.signer, true, null)).send(run.message("traced")).getMsgId();
    var consumer = new DefaultMQPushConsumer(run.topic, run.signer, new AllocateMessageQueueAveragely(), true, null);
    run.atEnd(consumer::shutdown);
    consumer.subscribe(run.topic, "*");
    Run.expect(Run.collect(consumer), List.of("traced"));
    Run.await("the send and the delivery are traced", () -> {
      var steps = new HashSet<String>();
      var found = run.producer().queryMessage("RMQ_SYS_TRACE_TOPIC", id, 32, 0, Long.MAX_VALUE);
      for (String body : Run.bodies(found.getMessageList())) {
        List.of(body.split("\2")).forEach(step -> steps.add(step.split("\1")[0]));
      }
      return steps.containsAll(List.of("Pub", "SubBefore", "SubAfter"));
    });
  }
}
