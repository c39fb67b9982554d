import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.producer.Producer;

/**
 * The RocketMQ 5 client: its threads send, or it receives and acks. The classic client does the other
 * half of each run, since a proxy would take minutes over it.
 */
final class RocketMq5 implements Broker {
  /** The most that a broker gives to one receive. */
  private static final int MESSAGES_PER_RECEIVE = 32;

  private static final int RECEIVERS = 16;
  private static final Duration LEASE = Duration.ofSeconds(30);
  private static final ClientServiceProvider CLIENTS = ClientServiceProvider.loadService();

  private final Options options;
  private final RocketMq classic;
  private Producer producer;
  private SimpleConsumer consumer;
  private volatile boolean closed;

  RocketMq5(Options options, int slaves, String endpoint) throws Exception {
    this.options = options;
    classic = new RocketMq(options, slaves);
    var plain = ClientConfiguration.newBuilder().setEndpoints(endpoint).enableSsl(false);
    var connection = plain.setRequestTimeout(LEASE).build();
    if (options.threads() > 0) {
      var builder = CLIENTS.newProducerBuilder().setClientConfiguration(connection);
      producer = builder.setTopics(options.topic()).build();
      return;
    }
    classic.createGroup(options.topic());
    consumer =
        CLIENTS
            .newSimpleConsumerBuilder()
            .setClientConfiguration(connection)
            .setConsumerGroup(options.topic())
            .setAwaitDuration(Duration.ofSeconds(5))
            .setSubscriptionExpressions(Map.of(options.topic(), FilterExpression.SUB_ALL))
            .build();
  }

  @Override
  public String leader() {
    return classic.leader();
  }

  @Override
  public void send(int queue, byte[] body, Consumer<Boolean> done) throws Exception {
    classic.send(queue, body, done);
  }

  @Override
  public boolean sendAndWait(int queue, byte[] body) {
    try {
      producer.send(CLIENTS.newMessageBuilder().setTopic(options.topic()).setBody(body).build());
      return true;
    } catch (ClientException failed) {
      return false;
    }
  }

  @Override
  public void subscribe(Consumer<byte[]> handler) throws Exception {
    if (consumer == null) {
      classic.subscribe(handler);
      return;
    }
    for (int i = 0; i < RECEIVERS; i++) {
      new Thread(() -> receive(handler)).start();
    }
  }

  private void receive(Consumer<byte[]> handler) {
    while (!closed) {
      List<CompletableFuture<Void>> acks = new ArrayList<>();
      try {
        for (var message : consumer.receive(MESSAGES_PER_RECEIVE, LEASE)) {
          byte[] body = new byte[message.getBody().remaining()];
          message.getBody().get(body);
          acks.add(consumer.ackAsync(message).thenRun(() -> handler.accept(body)));
        }
      } catch (ClientException | IllegalStateException failed) {
        // What is never delivered shows as missing.
      }
      acks.forEach(ack -> ack.exceptionally(comesBack -> null).join());
    }
  }

  @Override
  public void close() throws IOException {
    closed = true;
    (consumer == null ? producer : consumer).close();
    classic.close();
  }
}
