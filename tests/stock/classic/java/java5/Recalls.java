import java.util.List;
import org.apache.rocketmq.common.message.Message;

/** What only version 5 can do. */
final class Recalls {
  private Recalls() {}

  public static void aDelayedMessageIsRecalled(Run run) throws Exception {
    run.createTopic(1);
    long due = System.currentTimeMillis() + 10_000;
    Message recalled = run.message("recalled");
    recalled.setDeliverTimeMs(due);
    var sent = run.producer().send(recalled);
    Run.same(sent.getMsgId(), run.producer().recallMessage(run.topic, sent.getRecallHandle()));
    Message kept = run.message("kept");
    kept.setDeliverTimeMs(due + 1000);
    run.producer().send(kept);
    Run.expect(run.collect(), List.of("kept"));
  }
}
