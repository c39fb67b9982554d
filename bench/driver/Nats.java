import io.nats.client.Connection;
import io.nats.client.ErrorListener;
import io.nats.client.JetStream;
import io.nats.client.JetStreamApiException;
import io.nats.client.JetStreamOptions;
import io.nats.client.PushSubscribeOptions;
import io.nats.client.api.AckPolicy;
import io.nats.client.api.ConsumerConfiguration;
import io.nats.client.api.StorageType;
import io.nats.client.api.StreamConfiguration;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** A queue is a JetStream stream on disk with three replicas. Servers are named by their port. */
final class Nats implements Broker {
  /** A server that is delivering one backlog is slow to answer the subscription to the next. */
  private static final Duration PATIENCE = Duration.ofSeconds(60);

  private final Options options;
  private final String leader;
  private final Connection connection;
  private final JetStream streams;
  /** One for each queue but the first. On a shared one, backlogs crowd out the server's answers. */
  private final List<Connection> readers = new ArrayList<>();

  Nats(Options options) throws Exception {
    this.options = options;
    Connection admin = connect(options.servers().get(0));
    for (int queue = 0; queue < options.queues(); queue++) {
      var stream = StreamConfiguration.builder().name(name(queue)).subjects(name(queue));
      admin.jetStreamManagement().addStream(stream.storageType(StorageType.File).replicas(3).build());
    }
    String port = admin.jetStreamManagement().getStreamInfo(name(0)).getClusterInfo().getLeader();
    admin.close();
    leader = "127.0.0.1:" + port;

    // The leader, which saves a hop; in a failover a survivor, which saves reconnecting.
    var servers = options.servers().stream().filter(s -> s.equals(leader) != options.failover());
    connection = connect(servers.findFirst().orElseThrow());
    streams = streamsOf(connection);
  }

  private static JetStream streamsOf(Connection connection) throws IOException {
    return connection.jetStream(JetStreamOptions.builder().requestTimeout(PATIENCE).build());
  }

  private static Connection connect(String server) throws Exception {
    var settings = io.nats.client.Options.builder().server(server);
    settings.errorListener(new ErrorListener() {}).maxMessagesInOutgoingQueue(1 << 16);
    return io.nats.client.Nats.connect(settings.build());
  }

  private String name(int queue) {
    return options.topic() + "-" + queue;
  }

  @Override
  public String leader() {
    return leader;
  }

  @Override
  public void send(int queue, byte[] body, Consumer<Boolean> done) {
    var ack = streams.publishAsync(name(queue), body);
    if (options.failover()) {
      ack = ack.orTimeout(250, TimeUnit.MILLISECONDS);
    }
    ack.whenComplete((stored, error) -> done.accept(error == null));
  }

  @Override
  public void subscribe(Consumer<byte[]> handler) throws Exception {
    // An ordered consumer is the fastest, but only a replicated one has a successor standing by.
    var replicated =
        ConsumerConfiguration.builder()
            .durable("bench")
            .ackPolicy(AckPolicy.Explicit)
            .ackWait(Duration.ofSeconds(1));
    var kind =
        options.failover()
            ? replicated.buildPushSubscribeOptions()
            : PushSubscribeOptions.builder().ordered(true).build();
    for (int queue = 0; queue < options.queues(); queue++) {
      Connection reader = connection;
      if (queue > 0) {
        reader = connect(connection.getConnectedUrl());
        readers.add(reader);
      }
      var dispatcher = reader.createDispatcher();
      streamsOf(reader).subscribe(
          name(queue), dispatcher, m -> handler.accept(m.getData()), options.failover(), kind);
    }
  }

  @Override
  public void close() throws IOException {
    try {
      for (Connection reader : readers) {
        reader.close();
      }
      // Deleting would wait for the node that has failed.
      for (int queue = 0; queue < options.queues() && !options.failover(); queue++) {
        connection.jetStreamManagement().deleteStream(name(queue));
      }
      connection.close();
    } catch (JetStreamApiException | InterruptedException error) {
      throw new IOException(error);
    }
  }
}
