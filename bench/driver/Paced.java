import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;
import org.HdrHistogram.Histogram;
import org.HdrHistogram.SynchronizedHistogram;

/**
 * Sends at a fixed rate to a live consumer. Latency counts from the time at which a message should
 * have been sent, so a stall is charged to every message that it held up.
 */
final class Paced {
  /** Message 0 shows that the consumer is attached, and is not timed. */
  private static final int PROBE = 0;

  private static final Executor SOON =
      CompletableFuture.delayedExecutor(
          50, TimeUnit.MILLISECONDS, Executors.newSingleThreadExecutor());

  private final Broker broker;
  private final Options options;
  private final Window window;
  private final Ledger ledger;
  private final Semaphore room;
  private final CountDownLatch attached = new CountDownLatch(1);
  private final Histogram micros = new SynchronizedHistogram(3);
  private volatile long began;

  Paced(Broker broker, Options options, Window window) {
    this.broker = broker;
    this.options = options;
    this.window = window;
    this.ledger = new Ledger(window);
    this.room = new Semaphore(options.inFlight());
  }

  Map<String, Object> run() throws Exception {
    broker.subscribe(this::received);
    room.acquire();
    sendUntilAcked(PROBE);
    if (!attached.await(60, TimeUnit.SECONDS)) {
      throw new TimeoutException("the first message was not delivered");
    }
    began = window.start(broker.leader());
    for (int sequence = PROBE + 1; window.sending(); sequence++) {
      for (long early; (early = due(sequence) - System.nanoTime()) > 0; ) {
        LockSupport.parkNanos(early);
      }
      room.acquire();
      sendUntilAcked(sequence);
    }
    System.err.println("draining");
    room.acquire(options.inFlight());
    ledger.awaitReads();

    var report = ledger.report(true);
    report.put("p50_ms", micros.getValueAtPercentile(50) / 1e3);
    report.put("p99_ms", micros.getValueAtPercentile(99) / 1e3);
    report.put("p999_ms", micros.getValueAtPercentile(99.9) / 1e3);
    report.put("max_ms", micros.getMaxValue() / 1e3);
    return report;
  }

  private long due(int sequence) {
    return began + sequence * 1_000_000_000L / options.rate();
  }

  private void sendUntilAcked(int sequence) {
    try {
      broker.send(0, Bodies.make(sequence, options.size()), acked -> answered(sequence, acked));
    } catch (Exception refused) {
      answered(sequence, false);
    }
  }

  private void answered(int sequence, boolean acked) {
    if (acked) {
      ledger.acked(sequence);
      room.release();
    } else {
      ledger.failed();
      SOON.execute(() -> sendUntilAcked(sequence));
    }
  }

  private void received(byte[] body) {
    long now = System.nanoTime();
    int sequence = Bodies.sequence(body);
    if (ledger.read(sequence) && sequence != PROBE && window.opened(due(sequence))) {
      micros.recordValue((now - due(sequence)) / 1000);
    }
    attached.countDown();
  }
}
