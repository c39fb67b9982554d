import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.concurrent.ThreadLocalRandom;

/** Incompressible bodies that start with their sequence number. */
final class Bodies {
  private static final byte[] NOISE = new byte[8 << 20];

  static {
    ThreadLocalRandom.current().nextBytes(NOISE);
  }

  private Bodies() {}

  static byte[] make(long sequence, int size) {
    int start = (int) (sequence * size % (NOISE.length - size));
    byte[] body = Arrays.copyOfRange(NOISE, start, start + size);
    ByteBuffer.wrap(body).putLong(sequence);
    return body;
  }

  static int sequence(byte[] body) {
    return Math.toIntExact(ByteBuffer.wrap(body).getLong());
  }
}
