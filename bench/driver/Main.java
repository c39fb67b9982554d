import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/**
 * The twin of {@code holdfast bench} for the peers: the same flags, method and JSON.
 *
 * <p>It reads one command a line and answers each with one line of JSON, so that the JIT stays warm
 * from run to run. The line {@code stop} ends the sending early, as Ctrl-C does in the twin.
 * With {@code --reads-when told}, the reading waits for the line {@code read}.
 */
final class Main {
  private Main() {}

  public static void main(String[] args) throws IOException {
    var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    Window window = null;
    for (String line; (line = commands.readLine()) != null; ) {
      if (line.equals("read") && window != null) {
        window.toldToRead.countDown();
      } else if (!line.equals("stop")) {
        var options = Options.parse(line);
        var next = new Window(options);
        new Thread(() -> run(args[0], options, next)).start();
        window = next;
      } else if (window != null) {
        window.stop();
      }
    }
    System.exit(0);
  }

  private static void run(String system, Options options, Window window) {
    try {
      Map<String, Object> report;
      try (Broker broker = connect(system, options)) {
        report =
            options.paced()
                ? new Paced(broker, options, window).run()
                : new Produce(broker, options, window).run();
      }
      System.out.println(new Gson().toJson(report));
    } catch (Exception error) {
      // The harness quotes only the first lines.
      for (Throwable cause = error; cause != null; cause = cause.getCause()) {
        System.err.println(cause);
      }
      error.printStackTrace();
      System.exit(1);
    }
  }

  private static Broker connect(String system, Options options) throws Exception {
    return switch (system) {
      case "holdfast-classic" -> new RocketMq(options, 0);
      case "holdfast-grpc" -> new RocketMq5(options, 0, options.servers().get(0));
      case "kafka", "kafka-fsync" -> new Kafka(options);
      case "nats", "nats-fsync" -> new Nats(options);
      case "rabbitmq" -> new RabbitMq(options);
      case "rocketmq" -> new RocketMq(options, 2);
      case "rocketmq-alone" -> new RocketMq(options, 0);
      case "rocketmq-proxy" -> new RocketMq5(options, 2, "127.0.0.1:8081");
      default -> throw new IllegalArgumentException("no such system: " + system);
    };
  }
}
