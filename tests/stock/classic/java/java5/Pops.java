import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;

/** Consumers that leave the sharing of queues to the broker. */
@SuppressWarnings("deprecation") // See Run.
final class Pops {
  private Pops() {}

  public static void theBrokerSharesOutQueues(Run run) throws Exception {
    run.createTopic(4);
    var assigned = consumer(run);
    var toAssigned = Run.collect(assigned);
    Run.await("one member has every queue", () -> run.assigned(assigned) == 4);
    var rebalancing = run.consumer(run.topic);
    var toRebalancing = Run.collect(rebalancing);
    Run.await("each has half", () -> run.assigned(assigned) == 2 && run.assigned(rebalancing) == 2);
    for (int queue = 0; queue < 4; queue++) {
      run.producer().send(run.message("q" + queue), run.queue(queue));
    }
    Run.await("each receives half", () -> toAssigned.size() == 2 && toRebalancing.size() == 2);
    Run.check(Run.bodies(toAssigned).stream().noneMatch(Run.bodies(toRebalancing)::contains), "they share a queue");
  }

  public static void popsAreFilteredRetriedAndAcked(Run run) throws Exception {
    run.createTopic(2);
    Settings.group(run, run.topic, group -> {});
    Settings.mode(run, MessageRequestMode.POP);
    for (String body : List.of("good", "flaky", "unwanted")) {
      Message message = run.message(body);
      message.setTags(body.equals("unwanted") ? "blue" : "red");
      run.producer().send(message);
    }
    List<MessageExt> received = new CopyOnWriteArrayList<>();
    var consumer = consumer(run);
    consumer.subscribe(run.topic, "red");
    // Ends before the retry is due, so a lost ack would show.
    consumer.setPopInvisibleTime(5000);
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      received.addAll(messages);
      boolean fails = Run.body(messages.get(0)).equals("flaky") && messages.get(0).getReconsumeTimes() == 0;
      return fails ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    Run.await("the retry arrives", () -> received.stream().anyMatch(message -> message.getReconsumeTimes() == 1));
    Run.expect(received, List.of("good", "flaky", "flaky"));
    for (MessageExt message : received) {
      Run.check(message.getTopic().equals(run.topic) && message.getProperty("POP_CK") != null, "not popped: " + message);
    }
  }

  public static void theHighestPriorityIsPoppedFirst(Run run) throws Exception {
    Settings.priorities(run, 4);
    Settings.group(run, run.topic, group -> {});
    Settings.mode(run, MessageRequestMode.POP);
    for (int priority : List.of(1, 0, 9, 2)) {
      Message message = run.message("" + priority);
      message.setPriority(priority);
      run.producer().send(message);
    }
    Run.await("all are readable", () -> run.producer().maxOffset(run.queue(2)) == 1);
    var consumer = consumer(run);
    consumer.setConsumeThreadMin(1);
    consumer.setConsumeThreadMax(1);
    var received = Run.collect(consumer);
    Run.await("all arrive", () -> received.size() == 4);
    Run.same(List.of("9", "2", "1", "0"), Run.bodies(received));
    Run.same(List.of(3, 9), List.of(received.get(0).getQueueId(), received.get(0).getPriority()));
  }

  private static DefaultMQPushConsumer consumer(Run run) throws Exception {
    var consumer = run.consumer(run.topic);
    consumer.setClientRebalance(false);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    return consumer;
  }
}
