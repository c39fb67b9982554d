import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Queue;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.body.ConsumerOffsetSerializeWrapper;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/**
 * An application that is moved from one cluster to another, by commands as in tests/stock/grpc/README.md. It notes what
 * was acked and what was delivered. The groups "shipping" and "audit" take topic "orders" in order, and "billing" takes "events".
 */
@SuppressWarnings("deprecation") // See Run.
final class Moving {
  private final Run run;
  private final Map<String, MovingSenders> senders = new HashMap<>();
  private final Map<String, DefaultMQPushConsumer> consumers = new HashMap<>();
  private final Queue<Map<String, Object>> acked = new ConcurrentLinkedQueue<>();
  private final Queue<Map<String, Object>> delivered = new ConcurrentLinkedQueue<>();

  private Moving(Run run) {
    this.run = run;
  }

  public static void obey(Run run) throws Exception {
    var moving = new Moving(run);
    try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
      input.lines().map(JSON::parseObject).forEach(command -> {
        Map<String, Object> reply = new HashMap<>(Map.of("call", command.get("call")));
        try {
          reply.put("result", moving.perform(command));
        } catch (Exception | AssertionError error) {
          reply.put("error", error + ", because " + error.getCause());
        }
        System.out.println(JSON.toJSONString(reply));
      });
    }
  }

  private Object perform(JSONObject command) throws Exception {
    String servers = command.getString("endpoints");
    switch (command.getString("op")) {
      case "create" -> create();
      case "producers" -> senders.put(servers, new MovingSenders(run, servers, acked));
      case "send" -> senders.get(servers).send(command.getString("tag"), command.getIntValue("count"));
      case "load" -> senders.get(servers).load(command.getJSONArray("tags").toJavaList(String.class));
      case "idle" -> senders.get(servers).idle();
      case "decide" -> senders.get(servers).decide();
      case "retire" -> senders.remove(servers).shutdown();
      case "consume" -> consume(servers, command.getString("group"), command.getLong("stuck_at"));
      case "stop" -> consumers.remove(command.getString("group")).shutdown();
      case "news" -> {
        return Map.of("delivered", take(delivered), "acked", take(acked));
      }
      case "catalog" -> {
        return catalog();
      }
      default -> throw new IllegalArgumentException("unknown op");
    }
    return Map.of();
  }

  private static <T> List<T> take(Queue<T> notes) {
    return Stream.generate(notes::poll).takeWhile(Objects::nonNull).toList();
  }

  private List<String> brokers() throws Exception {
    var brokers = run.client().getMQClientAPIImpl().getBrokerClusterInfo(Run.PATIENCE_MS).getBrokerAddrTable();
    return brokers.values().stream().map(broker -> broker.selectBrokerAddr()).sorted().toList();
  }

  private void create() throws Exception {
    var api = run.client().getMQClientAPIImpl();
    Run.await("both brokers are known", () -> brokers().size() == 2);
    for (String broker : brokers()) {
      for (String topic : List.of("orders", "events")) {
        api.createTopic(broker, "TBW102", new TopicConfig(topic, MovingSenders.QUEUES / 2, MovingSenders.QUEUES / 2), Run.PATIENCE_MS);
      }
      for (String group : List.of("shipping", "audit", "billing")) {
        var config = new SubscriptionGroupConfig();
        config.setGroupName(group);
        config.setRetryMaxTimes(1);
        api.createSubscriptionGroup(broker, config, Run.PATIENCE_MS);
      }
    }
    Run.await("the route is whole", () -> api.getTopicRouteInfoFromNameServer("events", Run.PATIENCE_MS).getQueueDatas().size() == 2);
  }

  /** The first cluster's topics, groups and offsets, without those that its brokers keep for their own work. */
  private Map<String, Object> catalog() throws Exception {
    var api = run.client().getMQClientAPIImpl();
    Map<String, Object> all = new TreeMap<>();
    Run.await("both brokers are known", () -> brokers().size() == 2);
    for (String broker : brokers()) {
      api.getAllTopicConfig(broker, Run.PATIENCE_MS).getTopicConfigTable()
          .forEach((name, it) -> all.put(broker + " topic " + name, it.toString()));
      api.getAllSubscriptionGroup(broker, Run.PATIENCE_MS).getSubscriptionGroupTable()
          .forEach((name, it) -> all.put(broker + " group " + name, it.toString()));
      var request = RemotingCommand.createRequestCommand(RequestCode.GET_ALL_CONSUMER_OFFSET, null);
      byte[] offsets = api.getRemotingClient().invokeSync(broker, request, Run.PATIENCE_MS).getBody();
      JSON.parseObject(new String(offsets, StandardCharsets.UTF_8), ConsumerOffsetSerializeWrapper.class).getOffsetTable()
          .forEach((name, it) -> all.put(broker + " offsets " + name, new TreeMap<>(it).toString()));
    }
    all.keySet().removeIf(name -> name.contains("RMQ_SYS_"));
    return all;
  }

  /** With `stuckAt`, an orderly consumer gets no further than that offset in any queue. */
  private void consume(String servers, String group, Long stuckAt) throws Exception {
    var consumer = new DefaultMQPushConsumer(group, run.signer);
    MovingSenders.pointAt(consumer, servers);
    consumer.setAwaitTerminationMillisWhenShutdown(Run.PATIENCE_MS);
    consumer.setConsumeThreadMin(4);
    if (group.equals("billing")) {
      consumer.subscribe("events", "*");
      consumer.setMaxReconsumeTimes(1);
      consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
        MessageExt message = messages.get(0);
        note(servers, group, message);
        String tag = message.getTags();
        context.setDelayLevelWhenNextConsume(tag.equals("slow-retry") ? 3 : 1);
        boolean fails = tag.equals("poison") || tag.endsWith("retry") && message.getReconsumeTimes() == 0;
        return fails ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
      });
    } else {
      consumer.subscribe("orders", "*");
      consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
        if (stuckAt != null && messages.get(0).getQueueOffset() >= stuckAt) {
          return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
        }
        note(servers, group, messages.get(0));
        return ConsumeOrderlyStatus.SUCCESS;
      });
    }
    consumer.start();
    consumers.put(group, consumer);
  }

  private void note(String servers, String group, MessageExt message) {
    Map<String, Object> seen = new HashMap<>(MovingSenders.describe(servers, message, message.getMsgId()));
    seen.putAll(Map.of("group", group, "retries", message.getReconsumeTimes(), "at_ms", System.currentTimeMillis()));
    seen.putAll(Map.of("queue", message.getQueueId(), "offset", message.getQueueOffset()));
    seen.putAll(Map.of("born_ms", message.getBornTimestamp(), "stored_ms", message.getStoreTimestamp()));
    delivered.add(seen);
  }
}
