import java.time.Duration;
import java.util.HashMap;
import java.util.List;

/** One command: a workload and its flags. */
record Options(
    String workload,
    List<String> servers,
    String topic,
    int queues,
    int size,
    int inFlight,
    int threads,
    int rate,
    int messages,
    Duration warmup,
    Duration duration,
    boolean readsWhenTold) {

  static Options parse(String line) {
    String[] words = line.split(" ");
    var flags = new HashMap<String, String>();
    for (int i = 1; i < words.length; i += 2) {
      flags.put(words[i], words[i + 1]);
    }
    // More would only bury a cluster that is recovering under resends.
    String inFlight = words[0].equals("failover") ? "16" : "4096";
    return new Options(
        words[0],
        List.of(flags.get("--servers").split(",")),
        flags.get("--topic"),
        Integer.parseInt(flags.getOrDefault("--queues", "1")),
        Integer.parseInt(flags.getOrDefault("--size", "1024")),
        Integer.parseInt(flags.getOrDefault("--in-flight", inFlight)),
        Integer.parseInt(flags.getOrDefault("--threads", "0")),
        Integer.parseInt(flags.getOrDefault("--rate", "200")),
        Integer.parseInt(flags.getOrDefault("--messages", "" + Integer.MAX_VALUE)),
        milliseconds(flags.get("--warmup")),
        milliseconds(flags.get("--duration")),
        "told".equals(flags.get("--reads-when")));
  }

  private static Duration milliseconds(String text) {
    return Duration.ofMillis(Long.parseLong(text.replace("ms", "")));
  }

  /** Sends at a fixed rate, so a client should not linger to fill a batch. */
  boolean paced() {
    return !workload.equals("produce");
  }

  /** The leader will fail, so a client should give up on a silent server early. */
  boolean failover() {
    return workload.equals("failover");
  }
}
