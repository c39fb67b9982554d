import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Steady load, while the caller kills or stops a node. Every client has its default settings. */
@SuppressWarnings("deprecation") // See Run.
final class Failover {
  private static final int QUEUES = 4;
  private static final int SENDERS = 3;

  private Failover() {}

  /** A consumer group of one, which remembers where it found each body. */
  private static final class Reader {
    final Map<String, Set<String>> places = new ConcurrentHashMap<>();
    final AtomicLong deliveries = new AtomicLong();
    final AtomicLong longestWaitMs = new AtomicLong();

    void receive(MessageExt message) {
      places.computeIfAbsent(Run.body(message), body -> ConcurrentHashMap.newKeySet())
          .add(message.getQueueId() + "/" + message.getQueueOffset());
      deliveries.incrementAndGet();
      longestWaitMs.accumulateAndGet(System.currentTimeMillis() - message.getBornTimestamp(), Math::max);
    }
  }

  /** Prints "under load", and goes on until a little after its standard input ends. */
  public static void underLoad(Run run) throws Exception {
    run.createTopic(QUEUES);
    storeRetriesOnce(run.topic);
    List<Reader> readers = new ArrayList<>();
    for (String nameServer : Run.NAME_SERVERS.split(";")) {
      readers.add(read(run, run.topic + "-" + readers.size(), nameServer));
    }

    Set<String> acked = ConcurrentHashMap.newKeySet();
    var failures = new ConcurrentLinkedQueue<Exception>();
    var slowestSendMs = new AtomicLong();
    var sending = new AtomicBoolean(true);
    List<Thread> senders = new ArrayList<>();
    for (String sender : Run.numbered("sender", SENDERS)) {
      // Version 4 lets a send time out if another thread is the first to find their connection reset.
      var producer = new DefaultMQProducer(run.topic + sender, run.signer);
      producer.start();
      run.atEnd(producer::shutdown);
      senders.add(new Thread(() -> {
        for (int number = 0; sending.get(); number++) {
          long start = System.currentTimeMillis();
          try {
            Thread.sleep(10);
            send(producer, run.message(sender + "-" + number), sender.equals("sender0"));
            acked.add(sender + "-" + number);
          } catch (Exception failure) {
            failures.add(failure);
          }
          slowestSendMs.accumulateAndGet(System.currentTimeMillis() - start - 10, Math::max);
        }
      }));
    }
    senders.forEach(Thread::start);
    Run.await("every group is receiving", () -> readers.stream().allMatch(reader -> reader.places.size() > 200));
    failures.clear();
    slowestSendMs.set(0);
    readers.forEach(reader -> reader.longestWaitMs.set(0));
    System.out.println("under load");

    System.in.readAllBytes();
    int before = acked.size();
    Run.await("sends go on", () -> acked.size() > before + 500);
    sending.set(false);
    for (Thread sender : senders) {
      sender.join();
    }
    Run.await("every group has all", () -> readers.stream().allMatch(reader -> reader.places.keySet().containsAll(acked)));

    System.out.printf("acked %d, failed %d, slowest send %d ms%n", acked.size(), failures.size(), slowestSendMs.get());
    for (Reader reader : readers) {
      long twice = reader.deliveries.get() - reader.places.size();
      System.out.printf("a group waited up to %d ms and got %d again%n", reader.longestWaitMs.get(), twice);
    }
    if (!failures.isEmpty()) {
      throw failures.peek();
    }
    for (Reader reader : readers) {
      reader.places.forEach((body, places) -> Run.check(places.size() == 1, body + " is stored at " + places));
      Run.same((long) reader.places.size(), reader.deliveries.get());
    }
  }

  private static void send(DefaultMQProducer producer, Message message, boolean isAsynchronous) throws Exception {
    if (isAsynchronous) {
      Run.sendAsynchronously(producer, message);
    } else {
      producer.send(message);
    }
  }

  /** By default a send whose reply died with its node is stored again. */
  private static void storeRetriesOnce(String topic) throws Exception {
    var uri = URI.create("http://" + Run.NAME_SERVERS.split(";")[0] + "/v1/topics/" + topic);
    var request = HttpRequest.newBuilder(uri).PUT(HttpRequest.BodyPublishers.ofString("{\"dedup_classic\": true}"));
    var client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    Run.same(200, client.send(request.build(), HttpResponse.BodyHandlers.discarding()).statusCode());
  }

  /** A client picks a name server at random. This one starts on the given one, so that each node has a reader. */
  private static Reader read(Run run, String group, String nameServer) throws Exception {
    var reader = new Reader();
    DefaultMQPushConsumer consumer = run.consumer(group);
    consumer.setNamesrvAddr(nameServer);
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      messages.forEach(reader::receive);
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    Run.await("it has every queue", () -> run.assigned(consumer) == QUEUES);
    var client = consumer.getDefaultMQPushConsumerImpl().getmQClientFactory();
    client.getMQClientAPIImpl().updateNameServerAddressList(Run.NAME_SERVERS);
    return reader;
  }
}
