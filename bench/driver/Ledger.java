import java.util.BitSet;
import java.util.LinkedHashMap;
import java.util.Map;

/** Which messages were acknowledged and which were read, by sequence number. */
final class Ledger {
  /** How long to wait with no ack and no delivery before calling the rest missing. */
  private static final long PATIENCE_NANOS = 45_000_000_000L;

  private final Window window;
  private final BitSet acked = new BitSet();
  private final BitSet read = new BitSet();
  private final Gap ackGap = new Gap();
  private final Gap deliveryGap = new Gap();
  private long ackedInWindow;
  private long ackedAndUnread;
  private long failed;
  private long duplicates;

  Ledger(Window window) {
    this.window = window;
  }

  synchronized void acked(int sequence) {
    long now = System.nanoTime();
    acked.set(sequence);
    ackGap.note(now);
    ackedInWindow += window.contains(now) ? 1 : 0;
    ackedAndUnread += read.get(sequence) ? 0 : 1;
  }

  synchronized void failed() {
    failed++;
  }

  /** Returns whether this is the message's first delivery. */
  synchronized boolean read(int sequence) {
    if (read.get(sequence)) {
      duplicates++;
      return false;
    }
    read.set(sequence);
    deliveryGap.note(System.nanoTime());
    if (acked.get(sequence) && --ackedAndUnread == 0) {
      notifyAll();
    }
    return true;
  }

  /** Waits until every acknowledged message has been read, or deliveries have stopped. */
  synchronized void awaitReads() throws InterruptedException {
    long began = System.nanoTime();
    while (ackedAndUnread > 0
        && System.nanoTime() - Math.max(began, deliveryGap.last) < PATIENCE_NANOS) {
      wait(100);
    }
  }

  synchronized Map<String, Object> report(boolean paced) {
    var report = new LinkedHashMap<String, Object>();
    report.put("seconds", window.seconds());
    report.put("messages_per_second", ackedInWindow / window.seconds());
    report.put("acked", acked.cardinality());
    report.put("failed", failed);
    report.put("missing", ackedAndUnread);
    report.put("duplicates", duplicates);
    if (paced) {
      report.put("longest_ack_gap_ms", ackGap.longest / 1e6);
      report.put("longest_delivery_gap_ms", deliveryGap.longest / 1e6);
    } else {
      // From the first delivery, so that the time to set up a consumer does not count.
      double seconds = Math.max(1, deliveryGap.last - deliveryGap.first) / 1e9;
      report.put("read_per_second", read.cardinality() / seconds);
    }
    return report;
  }

  /** The longest time between two events, of those that began after the warm-up. */
  private final class Gap {
    private long first = Long.MIN_VALUE;
    private long last = Long.MIN_VALUE;
    private long longest;

    void note(long now) {
      if (first == Long.MIN_VALUE) {
        first = now;
      } else if (window.opened(last)) {
        longest = Math.max(longest, now - last);
      }
      last = now;
    }
  }
}
