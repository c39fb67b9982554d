import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.Collection;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;

/** One scenario's names and clients. Clients keep their defaults, but for the send timeout. */
@SuppressWarnings("deprecation") // RocketMQ deprecates its admin calls, and applications still make them.
final class Run {
  interface Step {
    void run() throws Exception;
  }

  /** How long anything may take. The default of 3 s for a send is too little for a busy machine. */
  static final int PATIENCE_MS = 90_000;

  static final String NAME_SERVERS = System.getProperty("rocketmq.namesrv.addr");

  /** Also the name of the scenario's consumer group. */
  final String topic;

  RPCHook signer = signer(System.getenv("ACCESS_KEY"), System.getenv("SECRET"));
  private final Deque<Runnable> shutdowns = new ArrayDeque<>();
  private DefaultMQProducer producer;

  Run(String scenario) {
    topic = scenario + "-" + ProcessHandle.current().pid();
  }

  static RPCHook signer(String accessKey, String secret) {
    return accessKey == null ? null : new AclClientRPCHook(new SessionCredentials(accessKey, secret));
  }

  DefaultMQProducer producer() throws Exception {
    if (producer == null) {
      producer = start(new DefaultMQProducer(topic + "-senders", signer));
    }
    return producer;
  }

  <P extends DefaultMQProducer> P start(P producer) throws Exception {
    producer.setSendMsgTimeout(PATIENCE_MS);
    producer.start();
    atEnd(producer::shutdown);
    return producer;
  }

  void atEnd(Runnable shutdown) {
    shutdowns.push(shutdown);
  }

  void end() {
    shutdowns.forEach(Runnable::run);
  }

  void createTopic(int queues) throws Exception {
    createTopic(topic, queues);
  }

  void createTopic(String name, int queues) throws Exception {
    var admin = producer().getDefaultMQProducerImpl();
    await("the topic is created", () -> {
      admin.createTopic("TBW102", name, queues);
      return !admin.fetchPublishMessageQueues(name).isEmpty();
    });
  }

  /** A queue under the name that consumers know it by. */
  MessageQueue queue(int id) throws Exception {
    var queues = client().getMQAdminImpl().fetchSubscribeMessageQueues(topic).stream();
    return queues.filter(queue -> queue.getQueueId() == id).findFirst().orElseThrow();
  }

  MQClientInstance client() throws Exception {
    return producer().getDefaultMQProducerImpl().getMqClientFactory();
  }

  Message message(String body) {
    return new Message(topic, body.getBytes(StandardCharsets.UTF_8));
  }

  void send(List<String> bodies) throws Exception {
    for (String body : bodies) {
      producer().send(message(body));
    }
  }

  /** Waits for the callback. */
  static SendResult sendAsynchronously(DefaultMQProducer producer, Message message) throws Exception {
    var answered = new CompletableFuture<SendResult>();
    producer.send(message, new SendCallback() {
      @Override
      public void onSuccess(SendResult result) {
        answered.complete(result);
      }

      @Override
      public void onException(Throwable error) {
        answered.completeExceptionally(error);
      }
    });
    return answered.get();
  }

  /** A push consumer of the whole topic, not yet started. */
  DefaultMQPushConsumer consumer(String group) throws Exception {
    var consumer = new DefaultMQPushConsumer(group, signer, new AllocateMessageQueueAveragely());
    consumer.subscribe(topic, "*");
    // Lets a shutdown commit what the listener has just been given.
    consumer.setAwaitTerminationMillisWhenShutdown(PATIENCE_MS);
    atEnd(consumer::shutdown);
    return consumer;
  }

  /** Starts the consumer. The list grows as it receives. */
  static List<MessageExt> collect(DefaultMQPushConsumer consumer) throws Exception {
    List<MessageExt> received = new CopyOnWriteArrayList<>();
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      received.addAll(messages);
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    return received;
  }

  List<MessageExt> collect() throws Exception {
    return collect(consumer(topic));
  }

  /** How many queues of the topic the consumer works on. */
  long assigned(DefaultMQPushConsumer consumer) {
    var queues = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable();
    return queues.keySet().stream().filter(queue -> queue.getTopic().equals(topic)).count();
  }

  static List<String> numbered(String prefix, int count) {
    return IntStream.range(0, count).mapToObj(number -> prefix + number).toList();
  }

  static String body(Message message) {
    return new String(message.getBody(), StandardCharsets.UTF_8);
  }

  static List<String> bodies(Collection<MessageExt> messages) {
    return messages.stream().map(Run::body).toList();
  }

  /** Waits for these bodies, in any order, and fails if any other came. */
  static void expect(List<MessageExt> received, List<String> bodies) throws Exception {
    await("all of " + bodies.size() + " messages arrive",
        () -> received.size() >= bodies.size() && bodies(received).containsAll(bodies));
    same(bodies.stream().sorted().toList(), bodies(received).stream().sorted().toList());
  }

  static void await(String what, Callable<Boolean> condition) throws Exception {
    long deadline = System.nanoTime() + PATIENCE_MS * 1_000_000L;
    Exception last = null;
    while (System.nanoTime() < deadline) {
      try {
        if (condition.call()) {
          return;
        }
      } catch (Exception error) {
        last = error;
      }
      Thread.sleep(50);
    }
    throw new AssertionError("waited in vain until " + what, last);
  }

  static void same(Object wanted, Object got) {
    check(Objects.equals(wanted, got), "wanted " + wanted + ", got " + got);
  }

  static void check(boolean holds, String fault) {
    if (!holds) {
      throw new AssertionError(fault);
    }
  }

  /** The step must fail, with this text in the error or in one of its causes. */
  static void refused(String text, Step step) {
    try {
      step.run();
    } catch (Exception error) {
      for (Throwable cause = error; cause != null; cause = cause.getCause()) {
        if (cause.toString().contains(text)) {
          return;
        }
      }
      throw new AssertionError("wanted a refusal with: " + text, error);
    }
    throw new AssertionError("not refused: " + text);
  }
}
