import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Drives rocketmq-client-java. The commands are described in ../README.md. */
final class Driver {
    private record Command(
            String op, long call, String client, String endpoints, String key, String secret,
            String topic, String group, String filter, boolean sql, long waitMs,
            String body, String tag, List<String> keys, Map<String, String> properties, String orderKey,
            long dueMs, String transaction, String recallHandle,
            long invisibleMs, String id, long question, boolean yes) {}

    private static final Gson JSON =
            new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();
    private static final PrintStream OUTPUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

    private final Map<String, Closeable> clients = new ConcurrentHashMap<>();
    private final Map<String, MessageView> received = new ConcurrentHashMap<>();
    private final Map<Long, CompletableFuture<Boolean>> answers = new ConcurrentHashMap<>();
    private final AtomicLong questions = new AtomicLong();

    public static void main(String[] args) throws IOException {
        Driver driver = new Driver();
        ExecutorService threads = Executors.newCachedThreadPool();
        try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            input.lines().forEach(line -> threads.execute(() -> driver.reply(JSON.fromJson(line, Command.class))));
        }
        Runtime.getRuntime().halt(0);
    }

    private void reply(Command command) {
        try {
            emit(Map.of("call", command.call, "result", run(command)));
        } catch (ClientException | IOException | RuntimeException error) {
            StringBuilder causes = new StringBuilder();
            for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                causes.append(cause).append(". ");
            }
            emit(Map.of("call", command.call, "error", causes.toString()));
        }
    }

    private Object run(Command command) throws ClientException, IOException {
        Closeable client = clients.get(command.client);
        MessageView view = received.get(command.client + "/" + command.id);
        Duration invisible = Duration.ofMillis(command.invisibleMs);
        switch (command.op) {
            case "producer", "simple", "push" -> clients.put(command.client, build(command));
            case "send" -> {
                return send((Producer) client, command);
            }
            case "recall" -> ((Producer) client).recallMessage(command.topic, command.recallHandle);
            case "receive" -> {
                List<MessageView> messages = ((SimpleConsumer) client).receive(32, invisible);
                messages.forEach(message -> received.put(command.client + "/" + message.getMessageId(), message));
                return messages.stream().map(Driver::describe).toList();
            }
            case "ack" -> ((SimpleConsumer) client).ack(view);
            case "hide" -> ((SimpleConsumer) client).changeInvisibleDuration(view, invisible);
            case "close" -> client.close();
            case "answer" -> answers.remove(command.question).complete(command.yes);
            default -> throw new IllegalArgumentException("unknown op " + command.op);
        }
        return Map.of();
    }

    private Closeable build(Command command) throws ClientException {
        var config = ClientConfiguration.newBuilder().setEndpoints(command.endpoints);
        if (!command.key.isEmpty()) {
            config.setCredentialProvider(new StaticSessionCredentialsProvider(command.key, command.secret));
        }
        if (command.op.equals("producer")) {
            return PROVIDER.newProducerBuilder()
                    .setClientConfiguration(config.build())
                    .setTopics(command.topic)
                    .setTransactionChecker(message ->
                            ask(command, message) ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK)
                    .build();
        }
        var type = command.sql ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
        var subscriptions = Map.of(command.topic, new FilterExpression(command.filter, type));
        if (command.op.equals("simple")) {
            return PROVIDER.newSimpleConsumerBuilder()
                    .setClientConfiguration(config.build())
                    .setConsumerGroup(command.group)
                    .setSubscriptionExpressions(subscriptions)
                    .setAwaitDuration(Duration.ofMillis(command.waitMs))
                    .build();
        }
        return PROVIDER.newPushConsumerBuilder()
                .setClientConfiguration(config.build())
                .setConsumerGroup(command.group)
                .setSubscriptionExpressions(subscriptions)
                .setMessageListener(message -> ask(command, message) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE)
                .build();
    }

    private static Object send(Producer producer, Command command) throws ClientException {
        var message = PROVIDER.newMessageBuilder()
                .setTopic(command.topic)
                .setBody(command.body.getBytes(StandardCharsets.UTF_8))
                .setKeys(command.keys.toArray(String[]::new));
        command.properties.forEach(message::addProperty);
        if (!command.tag.isEmpty()) {
            message.setTag(command.tag);
        }
        if (!command.orderKey.isEmpty()) {
            message.setMessageGroup(command.orderKey);
        }
        if (command.dueMs != 0) {
            message.setDeliveryTimestamp(command.dueMs);
        }
        Transaction transaction = command.transaction.isEmpty() ? null : producer.beginTransaction();
        SendReceipt receipt =
                transaction == null ? producer.send(message.build()) : producer.send(message.build(), transaction);
        if (command.transaction.equals("commit")) {
            transaction.commit();
        } else if (command.transaction.equals("rollback")) {
            transaction.rollback();
        }
        return Map.of("id", receipt.getMessageId().toString(), "recall_handle", receipt.getRecallHandle());
    }

    private boolean ask(Command command, MessageView message) {
        long question = questions.incrementAndGet();
        var answer = new CompletableFuture<Boolean>();
        answers.put(question, answer);
        emit(Map.of("question", question, "client", command.client, "message", describe(message)));
        return answer.join();
    }

    private static Map<String, Object> describe(MessageView message) {
        return Map.of(
                "id", message.getMessageId().toString(),
                "body", StandardCharsets.UTF_8.decode(message.getBody()).toString(),
                "tag", message.getTag().orElse(""),
                "keys", message.getKeys(),
                "properties", message.getProperties(),
                "order_key", message.getMessageGroup().orElse(""),
                "attempt", message.getDeliveryAttempt());
    }

    private static void emit(Map<String, Object> line) {
        OUTPUT.println(JSON.toJson(line));
    }
}
