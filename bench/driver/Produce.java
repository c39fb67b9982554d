import java.util.Collections;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;

/** Sends as fast as acks allow, then reads everything back. */
final class Produce {
  private final Broker broker;
  private final Options options;
  private final Window window;
  private final Ledger ledger;
  private final AtomicInteger next = new AtomicInteger();

  Produce(Broker broker, Options options, Window window) {
    this.broker = broker;
    this.options = options;
    this.window = window;
    this.ledger = new Ledger(window);
  }

  Map<String, Object> run() throws Exception {
    window.start(broker.leader());
    if (options.threads() > 0) {
      sendFromThreads();
    } else {
      sendPipelined();
    }
    // A run of so many messages ends before its time is up.
    window.stop();
    System.err.println("draining");
    if (options.readsWhenTold()) {
      window.toldToRead.await();
    }
    broker.subscribe(body -> ledger.read(Bodies.sequence(body)));
    ledger.awaitReads();
    return ledger.report(false);
  }

  private void sendPipelined() throws Exception {
    var room = new Semaphore(options.inFlight());
    while (window.sending() && next.get() < options.messages()) {
      room.acquire();
      int sequence = next.getAndIncrement();
      broker.send(
          sequence % options.queues(),
          Bodies.make(sequence, options.size()),
          acked -> {
            note(sequence, acked);
            room.release();
          });
    }
    room.acquire(options.inFlight());
  }

  private void sendFromThreads() throws Exception {
    Callable<Void> sender =
        () -> {
          while (window.sending()) {
            int sequence = next.getAndIncrement();
            byte[] body = Bodies.make(sequence, options.size());
            note(sequence, broker.sendAndWait(sequence % options.queues(), body));
          }
          return null;
        };
    var pool = Executors.newFixedThreadPool(options.threads());
    for (var ended : pool.invokeAll(Collections.nCopies(options.threads(), sender))) {
      ended.get();
    }
    pool.shutdown();
  }

  private void note(int sequence, boolean acked) {
    if (acked) {
      ledger.acked(sequence);
    } else {
      ledger.failed();
    }
  }
}
