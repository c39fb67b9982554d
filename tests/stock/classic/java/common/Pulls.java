import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageExt;

/** What pull consumers do. */
@SuppressWarnings("deprecation") // See Run.
final class Pulls {
  private Pulls() {}

  static DefaultMQPullConsumer consumer(Run run) throws Exception {
    return consumer(run, run.topic);
  }

  static DefaultMQPullConsumer consumer(Run run, String group) throws Exception {
    var consumer = new DefaultMQPullConsumer(group, run.signer);
    consumer.start();
    run.atEnd(consumer::shutdown);
    return consumer;
  }

  public static void everyPullStatus(Run run) throws Exception {
    run.createTopic(1);
    run.send(Run.numbered("m", 5));
    var consumer = consumer(run);
    var queue = run.queue(0);
    Run.await("all are readable", () -> consumer.maxOffset(queue) == 5);
    PullResult found = consumer.pull(queue, "*", 1, 2);
    Run.same(List.of("m1", "m2"), Run.bodies(found.getMsgFoundList()));
    Run.same("FOUND, next 3 of 0..5", summary(found));
    Run.same("NO_NEW_MSG, next 5 of 0..5", summary(consumer.pull(queue, "*", 5, 32)));
    Run.same("NO_MATCHED_MSG, next 5 of 0..5", summary(consumer.pull(queue, "absent", 0, 32)));
    // Once it is known as a member, it would be sent back to its group's offset.
    consumer.getDefaultMQPullConsumerImpl().updateConsumeOffsetToBroker(queue, 5, false);
    Run.same("OFFSET_ILLEGAL, next 5 of 0..5", summary(consumer.pull(queue, "*", 9, 32)));

    long stored = consumer.pull(queue, "*", 0, 1).getMsgFoundList().get(0).getStoreTimestamp();
    Run.same(stored, consumer.earliestMsgStoreTime(queue));
    Run.same(0L, consumer.minOffset(queue));
    Run.same(0L, consumer.searchOffset(queue, stored));
    Run.same(5L, consumer.searchOffset(queue, stored + 3_600_000));
  }

  public static void aHeldPullWakesOrRunsOut(Run run) throws Exception {
    run.createTopic(1);
    var consumer = consumer(run);
    var queue = run.queue(0);
    var woken = new CompletableFuture<PullResult>();
    consumer.pullBlockIfNotFound(queue, "*", 0, 32, new PullCallback() {
      @Override
      public void onSuccess(PullResult result) {
        woken.complete(result);
      }

      @Override
      public void onException(Throwable error) {
        woken.completeExceptionally(error);
      }
    });

    // A second pull passes the first on their one connection.
    consumer.setBrokerSuspendMaxTimeMillis(500);
    long start = System.nanoTime();
    Run.same(PullStatus.NO_NEW_MSG, consumer.pullBlockIfNotFound(queue, "*", 0, 32).getPullStatus());
    Run.check(System.nanoTime() - start >= 500_000_000L, "the pull was not held");
    Run.check(!woken.isDone(), "the longer hold ended first");

    run.send(List.of("wake up"));
    Run.same(List.of("wake up"), Run.bodies(woken.get().getMsgFoundList()));
  }

  public static void litePullSubscribes(Run run) throws Exception {
    run.createTopic(2);
    run.send(Run.numbered("m", 8));
    var consumer = lite(run);
    consumer.subscribe(run.topic, "*");
    consumer.start();
    Run.expect(poll(consumer, 8), Run.numbered("m", 8));
  }

  public static void litePullSeeksAndCommits(Run run) throws Exception {
    run.createTopic(1);
    run.send(Run.numbered("m", 4));
    var queue = run.queue(0);
    var consumer = lite(run);
    consumer.setAutoCommit(false);
    consumer.start();
    consumer.assign(List.of(queue));
    Run.same(Run.numbered("m", 4), Run.bodies(poll(consumer, 4)));
    // A seek interrupts the client's pull, which can close the connection under the next. The client then forgets the seek.
    List<MessageExt> again = new ArrayList<>();
    Run.await("a seek takes effect", () -> {
      consumer.seek(queue, 2);
      return again.addAll(consumer.poll(5000));
    });
    Run.same(List.of("m2", "m3"), Run.bodies(again));
    consumer.commitSync();
    consumer.getOffsetStore().persistAll(Set.of(queue));
    var observer = consumer(run);
    Run.await("the offset is stored", () -> observer.fetchConsumeOffset(queue, true) == 4);
  }

  private static DefaultLitePullConsumer lite(Run run) {
    var consumer = new DefaultLitePullConsumer(run.topic, run.signer);
    run.atEnd(consumer::shutdown);
    return consumer;
  }

  private static List<MessageExt> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
    List<MessageExt> received = new ArrayList<>();
    Run.await(count + " messages are polled", () -> received.addAll(consumer.poll(100)) && received.size() >= count);
    return received;
  }

  private static String summary(PullResult result) {
    return "%s, next %d of %d..%d"
        .formatted(result.getPullStatus(), result.getNextBeginOffset(), result.getMinOffset(), result.getMaxOffset());
  }
}
