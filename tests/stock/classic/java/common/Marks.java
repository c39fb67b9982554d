import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

/** The system properties that a broker puts on messages. */
@SuppressWarnings("deprecation") // See Run.
final class Marks {
  private static final Set<String> ON_EVERY_MESSAGE =
      Set.of("CLUSTER", "CONSUME_START_TIME", "MAX_OFFSET", "MIN_OFFSET", "MSG_REGION", "TRACE_ON", "UNIQ_KEY", "WAIT");

  private Marks() {}

  public static void ofAPlainMessage(Run run) throws Exception {
    MessageExt got = roundTrip(run, message -> {});
    hasBesides(got);
    has(got, Map.of("CLUSTER", "DefaultCluster", "MSG_REGION", "DefaultRegion", "WAIT", "true"));
  }

  public static void ofADelayLevel(Run run) throws Exception {
    MessageExt got = roundTrip(run, message -> message.setDelayTimeLevel(1));
    hasBesides(got, "DELAY", "REAL_QID", "REAL_TOPIC");
    has(got, Map.of("REAL_TOPIC", run.topic, "REAL_QID", "0"));
    Run.same(1, got.getDelayTimeLevel());
  }

  public static void ofATimer(Run run) throws Exception {
    MessageExt got = roundTrip(run, message -> MessageAccessor.putProperty(message, "TIMER_DELAY_MS", "1500"));
    hasBesides(got, "REAL_QID", "REAL_TOPIC", "TIMER_DELAY_MS", "TIMER_DEQUEUE_MS", "TIMER_ENQUEUE_MS", "TIMER_OUT_MS");
    has(got, Map.of("REAL_TOPIC", run.topic, "TIMER_DELAY_MS", "1500"));
  }

  public static void ofATransaction(Run run) throws Exception {
    run.createTopic(1);
    List<MessageExt> checks = new CopyOnWriteArrayList<>();
    var producer = new TransactionMQProducer(run.topic + "-deciders", run.signer);
    producer.setTransactionListener(new TransactionListener() {
      @Override
      public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return LocalTransactionState.UNKNOW;
      }

      @Override
      public LocalTransactionState checkLocalTransaction(MessageExt message) {
        checks.add(message);
        return LocalTransactionState.COMMIT_MESSAGE;
      }
    });
    Message half = run.message("half");
    String id = run.start(producer).sendMessageInTransaction(half, null).getMsgId();
    var received = run.collect();
    Run.expect(received, List.of("half"));
    var marks = Map.of("TRANSACTION_CHECK_TIMES", "1", "TRAN_MSG", "true", "PGROUP", producer.getProducerGroup());
    for (MessageExt seen : List.of(checks.get(0), received.get(0))) {
      has(seen, marks);
      Run.same(id, seen.getTransactionId());
    }
  }

  public static void ofARetryAndADeadLetter(Run run) throws Exception {
    run.createTopic(1);
    String id = run.producer().send(run.message("poison")).getOffsetMsgId();
    List<MessageExt> attempts = new CopyOnWriteArrayList<>();
    var consumer = run.consumer(run.topic);
    consumer.setMaxReconsumeTimes(1);
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      attempts.addAll(messages);
      context.setDelayLevelWhenNextConsume(1);
      return ConsumeConcurrentlyStatus.RECONSUME_LATER;
    });
    consumer.start();
    var reader = Pulls.consumer(run, run.topic + "-reader");
    List<MessageExt> dead = new CopyOnWriteArrayList<>();
    Run.await("there is a dead letter", () -> {
      var queue = reader.fetchSubscribeMessageQueues("%DLQ%" + run.topic).iterator().next();
      return dead.addAll(reader.pull(queue, "*", 0, 32).getMsgFoundList());
    });
    hasBesides(attempts.get(1), "DELAY", "ORIGIN_MESSAGE_ID", "REAL_QID", "REAL_TOPIC", "RETRY_TOPIC");
    has(attempts.get(1), Map.of("DELAY", "1", "REAL_TOPIC", "%RETRY%" + run.topic));
    for (MessageExt copy : List.of(attempts.get(1), dead.get(0))) {
      has(copy, Map.of("RETRY_TOPIC", run.topic));
      // The first half of an id is the address of whichever node was asked.
      Run.same(id.substring(16), copy.getProperty("ORIGIN_MESSAGE_ID").substring(16));
    }
    Run.same(2, dead.get(0).getReconsumeTimes());
  }

  private static MessageExt roundTrip(Run run, Consumer<Message> prepare) throws Exception {
    run.createTopic(1);
    Message message = run.message("marked");
    prepare.accept(message);
    run.producer().send(message);
    var received = run.collect();
    Run.expect(received, List.of("marked"));
    return received.get(0);
  }

  private static void hasBesides(MessageExt message, String... names) {
    var wanted = new TreeSet<>(ON_EVERY_MESSAGE);
    wanted.addAll(List.of(names));
    Run.same(wanted, new TreeSet<>(message.getProperties().keySet()));
  }

  private static void has(MessageExt message, Map<String, String> properties) {
    Run.check(message.getProperties().entrySet().containsAll(properties.entrySet()), "wanted " + properties + " on " + message);
  }
}
