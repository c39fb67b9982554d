import java.util.List;
import org.apache.rocketmq.common.constant.PermName;

/** Topics that cannot be written, or read, in every queue. */
@SuppressWarnings("deprecation") // See Run.
final class Layouts {
  private static final int READ_AND_WRITE = PermName.PERM_READ | PermName.PERM_WRITE;

  private Layouts() {}

  public static void aTopicIsNarrowedWithoutLoss(Run run) throws Exception {
    Settings.topic(run, 4, 4, READ_AND_WRITE);
    run.producer().send(run.message("old"), run.queue(3));
    Settings.topic(run, 4, 2, READ_AND_WRITE);
    Run.same(2, run.producer().fetchPublishMessageQueues(run.topic).size());
    run.send(Run.numbered("new", 4));
    var received = run.collect();
    Run.expect(received, List.of("old", "new0", "new1", "new2", "new3"));
    received.forEach(message -> Run.same(Run.body(message).equals("old"), message.getQueueId() >= 2));
    Run.await("the group's offsets allow fewer read queues", () -> {
      Settings.topic(run, 2, 2, READ_AND_WRITE);
      return true;
    });
    Run.same(2, Pulls.consumer(run, run.topic + "-reader").fetchSubscribeMessageQueues(run.topic).size());
  }

  public static void aReadOnlyTopicIsDrained(Run run) throws Exception {
    Settings.topic(run, 1, 1, READ_AND_WRITE);
    run.send(List.of("old"));
    Settings.topic(run, 1, 1, PermName.PERM_READ);
    Run.refused("Can not find Message Queue", () -> run.producer().fetchPublishMessageQueues(run.topic));
    Run.expect(run.collect(), List.of("old"));
  }

  public static void aWriteOnlyTopicKeepsItsMessagesBack(Run run) throws Exception {
    Settings.topic(run, 1, 1, READ_AND_WRITE);
    var queue = run.queue(0);
    Settings.topic(run, 1, 1, PermName.PERM_WRITE);
    run.send(List.of("kept"));
    var reader = Pulls.consumer(run, run.topic + "-reader");
    Run.refused("CODE: 16", () -> reader.pull(queue, "*", 0, 32));
    Settings.topic(run, 1, 1, READ_AND_WRITE);
    Run.expect(run.collect(), List.of("kept"));
  }
}
