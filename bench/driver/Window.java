import java.util.concurrent.CountDownLatch;

/** The timing of a run: a warm-up, then the part that is measured. */
final class Window {
  private final Options options;
  final CountDownLatch toldToRead = new CountDownLatch(1);
  private volatile long opens = Long.MAX_VALUE;
  private volatile long closes = Long.MAX_VALUE;

  Window(Options options) {
    this.options = options;
  }

  /** Starts the warm-up, and returns the time. The phases are announced on standard error. */
  long start(String leader) {
    long now = System.nanoTime();
    opens = now + options.warmup().toNanos();
    closes = opens + options.duration().toNanos();
    new Thread(() -> announce(leader)).start();
    return now;
  }

  private void announce(String leader) {
    try {
      Thread.sleep(options.warmup().toMillis());
      System.err.println("measuring; the leader is " + leader);
    } catch (InterruptedException error) {
      Thread.currentThread().interrupt();
    }
  }

  void stop() {
    closes = Math.min(closes, System.nanoTime());
  }

  boolean sending() {
    return System.nanoTime() < closes;
  }

  boolean opened(long time) {
    return time >= opens;
  }

  boolean contains(long time) {
    return opened(time) && time < closes;
  }

  double seconds() {
    return (closes - opens) / 1e9;
  }
}
