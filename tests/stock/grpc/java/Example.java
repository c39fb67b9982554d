import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;

/** Sends a message to Holdfast and receives it. */
final class Example {
    public static void main(String[] args) throws Exception {
        var provider = ClientServiceProvider.loadService();
        var config = ClientConfiguration.newBuilder().setEndpoints("127.0.0.1:9876").build();
        try (var consumer = provider.newSimpleConsumerBuilder()
                        .setClientConfiguration(config)
                        .setConsumerGroup("readers")
                        .setSubscriptionExpressions(Map.of("greetings", FilterExpression.SUB_ALL))
                        .setAwaitDuration(Duration.ofSeconds(10))
                        .build();
                var producer = provider.newProducerBuilder().setClientConfiguration(config).build()) {
            producer.send(provider.newMessageBuilder().setTopic("greetings").setBody("hello".getBytes(UTF_8)).build());
            for (var message : consumer.receive(16, Duration.ofSeconds(30))) {
                System.out.println("received " + UTF_8.decode(message.getBody()));
                consumer.ack(message);
            }
        }
    }
}
