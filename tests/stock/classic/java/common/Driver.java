import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.Executors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.RPCHook;

/** Obeys the commands of tests/stock/grpc/README.md. Every client has its default settings. */
final class Driver {
  private volatile DefaultMQProducer producer;

  public static void obey(Run run) throws Exception {
    var driver = new Driver();
    var threads = Executors.newCachedThreadPool();
    try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
      input.lines().forEach(line -> threads.execute(() -> driver.reply(JSON.parseObject(line))));
    }
  }

  private void reply(JSONObject command) {
    try {
      switch (command.getString("op")) {
        case "producer" -> {
          producer = new DefaultMQProducer("senders", signer(command));
          producer.start();
        }
        case "push" -> push(command);
        case "send" -> send(command);
        case "answer" -> {}
        default -> throw new IllegalArgumentException("unknown op");
      }
      emit(Map.of("call", command.get("call"), "result", Map.of()));
    } catch (Exception error) {
      emit(Map.of("call", command.get("call"), "error", error.toString()));
    }
  }

  private void send(JSONObject command) throws Exception {
    var message = new Message(command.getString("topic"), command.getString("body").getBytes(StandardCharsets.UTF_8));
    if (command.getString("order_key").isEmpty()) {
      producer.send(message);
    } else {
      producer.send(message, new SelectMessageQueueByHash(), command.getString("order_key"));
    }
  }

  private static void push(JSONObject command) throws Exception {
    var consumer = new DefaultMQPushConsumer(command.getString("group"), signer(command), new AllocateMessageQueueAveragely());
    consumer.subscribe(command.getString("topic"), "*");
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      for (String body : Run.bodies(messages)) {
        emit(Map.of("question", 0, "client", command.get("client"), "message", Map.of("body", body)));
      }
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
  }

  private static RPCHook signer(JSONObject command) {
    return command.getString("key").isEmpty() ? null : Run.signer(command.getString("key"), command.getString("secret"));
  }

  private static void emit(Map<String, Object> line) {
    System.out.println(JSON.toJSONString(line));
  }
}
