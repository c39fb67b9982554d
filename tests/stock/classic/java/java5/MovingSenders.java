import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** The producers of Moving at one cluster. A message's tag says what kind it is. */
final class MovingSenders implements TransactionListener {
  static final int QUEUES = 4;
  private static final int KEYS = 7;
  private static final int PAUSE_MS = 10;
  private static final int SEND_TIMEOUT_MS = 20_000;
  private static final AtomicInteger NUMBERS = new AtomicInteger();

  private final String servers;
  private final Queue<Map<String, Object>> acked;
  private final DefaultMQProducer plain;
  private final TransactionMQProducer transactional;
  private final Set<String> committed = ConcurrentHashMap.newKeySet();
  private volatile boolean isLoading;
  private volatile boolean isDecided;
  private Future<?> load;

  MovingSenders(Run run, String servers, Queue<Map<String, Object>> acked) throws Exception {
    this.servers = servers;
    this.acked = acked;
    plain = new DefaultMQProducer("senders", run.signer);
    // So that each attempt is known here.
    plain.setRetryTimesWhenSendFailed(0);
    transactional = new TransactionMQProducer("payers", run.signer);
    transactional.setTransactionListener(this);
    for (var producer : List.of(plain, transactional)) {
      pointAt(producer, servers);
      run.start(producer);
    }
    // The client can miss that a killed broker's connection has closed, and then waits out this time.
    plain.setSendMsgTimeout(SEND_TIMEOUT_MS);
  }

  /** With short intervals, since the defaults of 30 s would be most of a test. */
  static void pointAt(ClientConfig client, String servers) {
    client.setNamesrvAddr(servers);
    client.setPollNameServerInterval(1000);
    client.setHeartbeatBrokerInterval(1000);
  }

  /** What must be the same wherever the message is seen. */
  static Map<String, Object> describe(String servers, Message message, String id) {
    String content = String.join(" ", message.getTopic(), id, message.getKeys(), message.getUserProperty("colour"),
        "" + message.getFlag(), "" + Arrays.hashCode(message.getBody()));
    return Map.of("servers", servers, "tag", message.getTags(), "content", content,
        "number", Integer.parseInt(message.getUserProperty("number")), "key", Integer.parseInt(message.getKeys()));
  }

  void load(List<String> tags) throws Exception {
    idle();
    isLoading = true;
    var thread = Executors.newSingleThreadExecutor();
    load = thread.submit(() -> {
      for (int turn = 0; isLoading; turn++) {
        int number = NUMBERS.getAndIncrement();
        String tag = tags.get(turn % tags.size());
        var attempts = new AtomicInteger();
        Run.await("a send is acked", () -> attempt(tag, number, attempts.incrementAndGet()));
        Thread.sleep(PAUSE_MS);
      }
      return null;
    });
    thread.shutdown();
  }

  void idle() throws Exception {
    isLoading = false;
    if (load != null) {
      load.get();
    }
  }

  void send(String tag, int count) throws Exception {
    for (int sent = 0; sent < count; sent++) {
      attempt(tag, NUMBERS.getAndIncrement(), 1);
    }
  }

  void decide() {
    isDecided = true;
  }

  void shutdown() {
    plain.shutdown();
    transactional.shutdown();
  }

  private boolean attempt(String tag, int number, int attempts) throws Exception {
    boolean isOrder = List.of("ordered", "forgotten").contains(tag);
    boolean isTransactional = List.of("committed", "rolled-back", "undecided").contains(tag);
    int key = tag.equals("forgotten") ? KEYS : number % KEYS;
    String body = ("é" + number).repeat(tag.equals("compressed") ? 2000 : 1);
    var message = new Message(isOrder ? "orders" : "events", tag, "" + key, body.getBytes(StandardCharsets.UTF_8));
    message.putUserProperty("number", "" + number);
    message.putUserProperty("colour", "grün " + number);
    // RocketMQ itself loses the flag of a half message that it has had to ask about.
    message.setFlag(isTransactional ? 0 : number % 3);
    switch (tag) {
      case "delayed" -> message.setDelayTimeLevel(1);
      case "long-delayed" -> message.setDelayTimeLevel(3);
      case "timer" -> message.setDelayTimeSec(10);
      default -> {}
    }
    SendResult result;
    if (isOrder) {
      result = plain.send(message, (queues, ignored, unused) -> {
        // While a broker is down, the key would go to another queue.
        if (queues.size() != QUEUES) {
          throw new IllegalStateException("the route has " + queues.size() + " queues");
        }
        return queues.get(key % QUEUES);
      }, null);
    } else if (isTransactional) {
      result = transactional.sendMessageInTransaction(message, null);
    } else {
      result = plain.send(message);
    }
    Map<String, Object> noted = new HashMap<>(describe(servers, message, result.getMsgId()));
    noted.put("retries", attempts - 1);
    return acked.add(noted);
  }

  @Override
  public LocalTransactionState executeLocalTransaction(Message message, Object unused) {
    return switch (message.getTags()) {
      case "rolled-back" -> LocalTransactionState.ROLLBACK_MESSAGE;
      case "undecided" -> isDecided ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.UNKNOW;
      default -> LocalTransactionState.COMMIT_MESSAGE;
    };
  }

  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt message) {
    // RocketMQ asks about a new copy each time, and would deliver each one that is committed.
    boolean isRepeat = isDecided && message.getTags().equals("undecided") && !committed.add(message.getUserProperty("number"));
    return isRepeat ? LocalTransactionState.ROLLBACK_MESSAGE : executeLocalTransaction(message, null);
  }
}
