import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** A client of one peer. Making it creates the topic, and closing it deletes the topic. */
interface Broker extends AutoCloseable {
  /** The client address of the node that leads the first queue. */
  String leader();

  /** Starts a send, and later tells {@code done} whether it was acknowledged. */
  void send(int queue, byte[] body, Consumer<Boolean> done) throws Exception;

  /** Sends, and blocks until it is known whether the send was acknowledged. */
  default boolean sendAndWait(int queue, byte[] body) throws Exception {
    var acked = new CompletableFuture<Boolean>();
    send(queue, body, acked::complete);
    return acked.get();
  }

  /** Hands every body of every queue to {@code handler}, from the first, until closed. */
  void subscribe(Consumer<byte[]> handler) throws Exception;

  @Override
  void close() throws IOException;
}
