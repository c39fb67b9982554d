import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.constant.PermName;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.topic.TopicValidator;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.remoting.protocol.header.UpdateConsumerOffsetRequestHeader;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** The classic client, for RocketMQ and for Holdfast alike. The servers are name servers. */
final class RocketMq implements Broker {
  private static final int TIMEOUT_MS = 10_000;

  private final Options options;
  private final DefaultMQProducer producer;
  private final DefaultMQPushConsumer consumer;
  private final MQClientAPIImpl api;
  private final String leader;
  private final List<MessageQueue> queues;

  RocketMq(Options options, int slaves) throws Exception {
    this.options = options;
    producer = configure(new DefaultMQProducer(options.topic()));
    consumer = configure(new DefaultMQPushConsumer(options.topic()));
    producer.setSendMsgTimeout(options.failover() ? 1000 : TIMEOUT_MS);
    if (!options.paced() && options.threads() == 0) {
      producer.setAutoBatch(true);
      producer.batchMaxDelayMs(options.inFlight() < 1024 ? 1 : 10);
      // Four batches in flight for each queue.
      producer.batchMaxBytes(options.inFlight() / 4L / options.queues() * options.size());
    }
    producer.start();
    api = MQClientManager.getInstance().getOrCreateMQClientInstance(producer).getMQClientAPIImpl();
    leader = eventually(() -> master(api, slaves));
    int permission = PermName.PERM_READ | PermName.PERM_WRITE;
    var topic = new TopicConfig(options.topic(), options.queues(), options.queues(), permission);
    // A proxy lets the RocketMQ 5 client send only to a topic that has a type.
    topic.setAttributes(Map.of("+message.type", "NORMAL"));
    api.createTopic(leader, TopicValidator.AUTO_CREATE_TOPIC_KEY_TOPIC, topic, TIMEOUT_MS);
    queues = eventually(() -> producer.fetchPublishMessageQueues(options.topic()));
    if (options.failover()) {
      // Slaves copy the master's topics every 10 s, and cannot take over one that they lack.
      for (String broker : addresses(api).values()) {
        eventually(() -> api.getTopicConfig(broker, options.topic(), TIMEOUT_MS));
      }
    }
  }

  private <C extends ClientConfig> C configure(C client) {
    client.setNamesrvAddr(String.join(";", options.servers()));
    client.setInstanceName(options.topic());
    // A consumer whose first heartbeat collides with the producer's is refused until the next.
    client.setHeartbeatBrokerInterval(500);
    if (options.failover()) {
      client.setPollNameServerInterval(250);
    }
    return client;
  }

  private static Map<Long, String> addresses(MQClientAPIImpl api) throws Exception {
    var brokers = api.getBrokerClusterInfo(TIMEOUT_MS).getBrokerAddrTable().values();
    return brokers.iterator().next().getBrokerAddrs();
  }

  /** The master's address. It fails until this many slaves are in sync. */
  private static String master(MQClientAPIImpl api, int slaves) throws Exception {
    String master = addresses(api).get(MixAll.MASTER_ID);
    if (slaves > 0 && api.getBrokerHAStatus(master, TIMEOUT_MS).getInSyncSlaveNums() < slaves) {
      throw new IllegalStateException("a slave is not in sync");
    }
    return master;
  }

  private static <T> T eventually(Callable<T> probe) throws Exception {
    for (int tries = 300; ; tries--) {
      try {
        return probe.call();
      } catch (Exception notYet) {
        if (tries == 0) {
          throw notYet;
        }
        Thread.sleep(100);
      }
    }
  }

  /** Creates a group that starts at each queue's first message. */
  void createGroup(String name) throws Exception {
    var group = new SubscriptionGroupConfig();
    group.setGroupName(name);
    api.createSubscriptionGroup(leader, group, TIMEOUT_MS);
    for (var queue : queues) {
      var start = new UpdateConsumerOffsetRequestHeader();
      start.setConsumerGroup(name);
      start.setTopic(queue.getTopic());
      start.setQueueId(queue.getQueueId());
      start.setCommitOffset(0L);
      api.updateConsumerOffset(leader, start, TIMEOUT_MS);
    }
  }

  @Override
  public String leader() {
    return leader;
  }

  @Override
  public void send(int queue, byte[] body, Consumer<Boolean> done) throws Exception {
    var callback =
        new SendCallback() {
          @Override
          public void onSuccess(SendResult result) {
            done.accept(result.getSendStatus() == SendStatus.SEND_OK);
          }

          @Override
          public void onException(Throwable error) {
            done.accept(false);
          }
        };
    producer.send(new Message(options.topic(), body), queues.get(queue), callback);
  }

  /** As an application would: the client picks the queue. */
  @Override
  public boolean sendAndWait(int queue, byte[] body) throws InterruptedException {
    try {
      return producer.send(new Message(options.topic(), body)).getSendStatus() == SendStatus.SEND_OK;
    } catch (MQClientException | MQBrokerException | RemotingException failed) {
      return false;
    }
  }

  @Override
  public void subscribe(Consumer<byte[]> handler) throws MQClientException {
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setPullBatchSize(1024);
    consumer.setPullBatchSizeInBytes(1 << 20);
    consumer.setConsumeMessageBatchMaxSize(1024);
    consumer.setPullThresholdForQueue(65535);
    consumer.setConsumeConcurrentlyMaxSpan(65535);
    if (options.failover()) {
      consumer.setPullTimeDelayMillsWhenException(100);
    }
    consumer.subscribe(options.topic(), "*");
    MessageListenerConcurrently listener =
        (messages, context) -> {
          messages.forEach(message -> handler.accept(message.getBody()));
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    consumer.registerMessageListener(listener);
    consumer.start();
  }

  @Override
  public void close() {
    // In the background, since signing off waits for a node that is frozen.
    new Thread(
            () -> {
              consumer.shutdown();
              producer.shutdown();
            })
        .start();
  }
}
