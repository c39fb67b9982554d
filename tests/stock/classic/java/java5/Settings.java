import java.util.Map;
import java.util.function.Consumer;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** Sets up a scenario's topic and group, with the requests that mqadmin makes. */
final class Settings {
  private Settings() {}

  static void topic(Run run, int readQueues, int writeQueues, int permission) throws Exception {
    topic(run, new TopicConfig(run.topic, readQueues, writeQueues, permission));
  }

  static void priorities(Run run, int queues) throws Exception {
    var config = new TopicConfig(run.topic, queues, queues);
    config.setAttributes(Map.of("+message.type", "PRIORITY"));
    topic(run, config);
  }

  private static void topic(Run run, TopicConfig config) throws Exception {
    api(run).createTopic(broker(run), "TBW102", config, Run.PATIENCE_MS);
    Run.await("the route shows it", () -> {
      var queues = api(run).getTopicRouteInfoFromNameServer(run.topic, Run.PATIENCE_MS).getQueueDatas();
      return queues.stream().mapToInt(data -> data.getWriteQueueNums()).sum() == config.getWriteQueueNums()
          && queues.stream().anyMatch(data -> data.getPerm() == config.getPerm() && data.getReadQueueNums() == config.getReadQueueNums());
    });
    run.client().updateTopicRouteInfoFromNameServer(run.topic);
  }

  static void group(Run run, String name, Consumer<SubscriptionGroupConfig> change) throws Exception {
    var config = new SubscriptionGroupConfig();
    config.setGroupName(name);
    change.accept(config);
    api(run).createSubscriptionGroup(broker(run), config, Run.PATIENCE_MS);
  }

  static void mode(Run run, MessageRequestMode mode) throws Exception {
    api(run).setMessageRequestMode(broker(run), run.topic, run.topic, mode, 8, Run.PATIENCE_MS);
  }

  private static String broker(Run run) throws Exception {
    return api(run).getTopicRouteInfoFromNameServer("DefaultCluster", Run.PATIENCE_MS).getBrokerDatas().get(0).selectBrokerAddr();
  }

  private static MQClientAPIImpl api(Run run) throws Exception {
    return run.client().getMQClientAPIImpl();
  }
}
