import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.MessageProperties;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.Consumer;

/** Quorum queues with publisher confirms. Reading acknowledges, a batch at a time. */
final class RabbitMq implements Broker {
  private static final int PREFETCH = 2000;
  private static final int ACK_EVERY = 200;

  private final Options options;
  private final List<Connection> connections = new ArrayList<>();
  private final Channel publisher;
  private final ConcurrentSkipListMap<Long, Consumer<Boolean>> unconfirmed =
      new ConcurrentSkipListMap<>();

  RabbitMq(Options options) throws Exception {
    this.options = options;
    // A quorum queue is first led by the node on which it was declared.
    Channel declarer = connect(leader()).createChannel();
    var quorum = Map.<String, Object>of("x-queue-type", "quorum");
    for (int queue = 0; queue < options.queues(); queue++) {
      declarer.queueDeclare(name(queue), true, false, false, quorum);
    }
    connections.remove(0).close();

    publisher = connect(server()).createChannel();
    publisher.confirmSelect();
    publisher.addConfirmListener(
        (tag, multiple) -> confirmed(tag, multiple, true),
        (tag, multiple) -> confirmed(tag, multiple, false));
  }

  /** The leader, which saves a hop; in a failover a survivor, which saves reconnecting. */
  private String server() {
    return options.servers().get(options.failover() ? 1 : 0);
  }

  private Connection connect(String server) throws Exception {
    var factory = new ConnectionFactory();
    factory.setUri("amqp://" + server);
    // Unlike blocking I/O, this writes many publishes in one system call.
    factory.netty();
    Connection connection = factory.newConnection();
    connections.add(connection);
    return connection;
  }

  private String name(int queue) {
    return options.topic() + "-" + queue;
  }

  private void confirmed(long tag, boolean multiple, boolean acked) {
    var settled = unconfirmed.subMap(multiple ? 0 : tag, true, tag, true);
    for (Map.Entry<Long, Consumer<Boolean>> entry; (entry = settled.pollFirstEntry()) != null; ) {
      entry.getValue().accept(acked);
    }
  }

  @Override
  public String leader() {
    return options.servers().get(0);
  }

  @Override
  public synchronized void send(int queue, byte[] body, Consumer<Boolean> done) throws IOException {
    unconfirmed.put(publisher.getNextPublishSeqNo(), done);
    publisher.basicPublish("", name(queue), MessageProperties.MINIMAL_PERSISTENT_BASIC, body);
  }

  @Override
  public void subscribe(Consumer<byte[]> handler) throws Exception {
    Connection connection = connect(server());
    for (int queue = 0; queue < options.queues(); queue++) {
      Channel channel = connection.createChannel();
      channel.basicQos(PREFETCH);
      channel.basicConsume(
          name(queue),
          (consumer, delivery) -> {
            handler.accept(delivery.getBody());
            long tag = delivery.getEnvelope().getDeliveryTag();
            if (tag % ACK_EVERY == 0) {
              channel.basicAck(tag, true);
            }
          },
          cancelled -> {});
    }
  }

  @Override
  public void close() throws IOException {
    // Deleting would wait for the node that has failed.
    for (int queue = 0; queue < options.queues() && !options.failover(); queue++) {
      publisher.queueDelete(name(queue));
    }
    connections.forEach(connection -> connection.abort(500));
  }
}
