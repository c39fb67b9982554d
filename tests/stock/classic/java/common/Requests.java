import java.nio.charset.StandardCharsets;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;

/** Request and reply. */
final class Requests {
  private Requests() {}

  public static void eachRequestGetsItsOwnReply(Run run) throws Exception {
    run.createTopic(4);
    var replier = run.start(new DefaultMQProducer(run.topic + "-repliers", run.signer));
    var consumer = run.consumer(run.topic);
    consumer.registerMessageListener((MessageListenerConcurrently) (requests, context) -> {
      try {
        byte[] answer = ("re: " + Run.body(requests.get(0))).getBytes(StandardCharsets.UTF_8);
        replier.send(MessageUtil.createReplyMessage(requests.get(0), answer));
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
      } catch (Exception failure) {
        failure.printStackTrace();
        return ConsumeConcurrentlyStatus.RECONSUME_LATER;
      }
    });
    consumer.start();

    // Enough that requests and replies take every node.
    for (String question : Run.numbered("question ", 12)) {
      Run.same("re: " + question, Run.body(run.producer().request(run.message(question), Run.PATIENCE_MS)));
    }
    var answered = new CompletableFuture<Message>();
    run.producer().request(run.message("later"), new RequestCallback() {
      @Override
      public void onSuccess(Message reply) {
        // Some versions call once more, without a reply, when the request is sent.
        if (reply != null) {
          answered.complete(reply);
        }
      }

      @Override
      public void onException(Throwable error) {
        answered.completeExceptionally(error);
      }
    }, Run.PATIENCE_MS);
    Run.same("re: later", Run.body(answered.get()));
  }
}
