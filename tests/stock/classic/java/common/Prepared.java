import java.util.Arrays;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;

/** Scenarios that need something that only the calling test sets up. */
@SuppressWarnings("deprecation") // See Run.
final class Prepared {
  private Prepared() {}

  /** Copies the one message of the topic "inbound" to "outbound", with its body grown so that it is compressed. */
  public static void crossing(Run run) throws Exception {
    run.createTopic("outbound", 1);
    var consumer = run.consumer(run.topic);
    consumer.unsubscribe(run.topic);
    consumer.subscribe("inbound", "*");
    var received = Run.collect(consumer);
    Run.await("the message arrives", () -> !received.isEmpty());
    var got = received.get(0);
    Message copy = run.message(Run.body(got).repeat(1000));
    copy.setTopic("outbound");
    copy.setTags(got.getTags());
    copy.setKeys(got.getKeys());
    copy.putUserProperty("city", got.getUserProperty("city"));
    copy.putUserProperty("from", got.getMsgId());
    run.producer().send(copy);
  }

  /** Worth running as a user whose rights go by the namespace "eu". */
  public static void anOrderlyConsumerWithANamespaceGivesUp(Run run) throws Exception {
    run.createTopic("eu%" + run.topic, 1);
    run.start(new DefaultMQProducer("eu", run.topic, run.signer)).send(run.message("poison"));
    var consumer = new DefaultMQPushConsumer("eu", run.topic, run.signer);
    run.atEnd(consumer::shutdown);
    consumer.subscribe(run.topic, "*");
    consumer.setMaxReconsumeTimes(1);
    consumer.registerMessageListener(
        (MessageListenerOrderly) (messages, context) -> ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
    consumer.start();
    var reader = Pulls.consumer(run, "eu%" + run.topic + "-reader");
    Run.await("its user can read the dead letter", () -> {
      var queue = reader.fetchSubscribeMessageQueues("%DLQ%eu%" + run.topic).iterator().next();
      return Run.bodies(reader.pull(queue, "*", 0, 32).getMsgFoundList()).equals(List.of("poison"));
    });
  }

  /** Needs access control, and a user "reader", with the secret "reader-secret", who may only consume. */
  public static void accessIsChecked(Run run) throws Exception {
    run.createTopic(1);
    run.send(List.of("guarded"));
    var reader = Run.signer("reader", "reader-secret");
    var refused = Arrays.asList(null, Run.signer("reader", "wrong"), Run.signer("nobody", "x"), reader);
    for (var signer : refused) {
      var producer = run.start(new DefaultMQProducer(run.topic, signer));
      Run.refused("CODE: 16", () -> producer.send(run.message("refused")));
    }
    var queue = run.queue(0);
    run.signer = null;
    var stranger = Pulls.consumer(run);
    Run.refused("CODE: 16", () -> stranger.fetchSubscribeMessageQueues(run.topic));
    // The template's route is open, and a client fetches it by itself sooner or later. It names the broker.
    var client = stranger.getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory();
    client.updateTopicRouteInfoFromNameServer("TBW102");
    Run.refused("CODE: 16", () -> stranger.pull(queue, "*", 0, 32));
    run.signer = reader;
    Run.expect(run.collect(), List.of("guarded"));
  }
}
