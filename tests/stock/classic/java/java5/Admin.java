import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.regex.Pattern;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** The mqadmin tool. It prints to the standard streams, so its commands run one after another. */
final class Admin {
  private Admin() {}

  public static void mqadmin(Run run) throws Exception {
    String name = run.topic;
    // A JVM that has just started on a busy machine can spend the tool's whole timeout on loading classes.
    Run.await("the tool gets an answer", () -> !print(run, "clusterList").contains("RemotingTimeoutException"));
    mqadmin(run, "clusterList", "DefaultCluster +\\S+ +0 +[0-9.]+:[0-9]+ ");
    mqadmin(run, "updateTopic -c DefaultCluster -t NAME -r 2 -w 2", "create topic to .* success");
    Run.await("the topic has a route", () -> run.queue(1) != null);
    mqadmin(run, "updateSubGroup -c DefaultCluster -g NAME -r 3", "create subscription group to .* success");
    mqadmin(run, "topicList", "(?m)^NAME$");
    mqadmin(run, "topicRoute -t NAME", "\"readQueueNums\":2");
    mqadmin(run, "topicRoute -t NAME -l", "Total: +\\d +2 +2");
    mqadmin(run, "topicClusterList -t NAME", "DefaultCluster");
    mqadmin(run, "getBrokerConfig -c DefaultCluster", "maxMessageSize += +4194304");
    String policy = "{\"type\":\"CUSTOMIZED\",\"customizedRetryPolicy\":{\"next\":[1500,2500]}}";
    mqadmin(run, "updateSubGroup -c DefaultCluster -g NAME -r 3 -p " + policy, "success");
    mqadmin(run, "getConsumerConfig -g NAME", "(?s)retryMaxTimes += +3.*1500, 2500");
    String sent = mqadmin(run, "sendMessage -t NAME -p first -k order-1 -c red -i 1 -b " + run.queue(1).getBrokerName(), "SEND_OK");
    String id = sent.strip().replaceAll("(?s).*\\s", "");

    var consumer = run.consumer(name);
    var received = Run.collect(consumer);
    Run.expect(received, List.of("first"));
    mqadmin(run, "topicStatus -t NAME", "(?m)^\\S+ +0 +0 +0 +\\n\\S+ +1 +0 +1 +20.*\\n(?!\\S+ +\\d)");
    once(mqadmin(run, "queryMsgByKey -t NAME -k order-1", id + " +1 +0"), "\n" + id);
    once(mqadmin(run, "queryMsgByUniqueKey -t NAME -i " + id, "Tags: +\\[red\\]"), "Tags:");
    mqadmin(run, "consumerConnection -g NAME", "(?s)" + Pattern.quote(consumer.buildMQClientId()) + ".*NAME +\\*.*CLUSTERING");
    Run.await("the offset is stored", () -> print(run, "consumerProgress -g NAME").matches("(?s).*\\n" + name + " +\\S+ +1 +1 +1 +0 .*"));
    mqadmin(run, "consumerProgress", "NAME +1 ");
    mqadmin(run, "consumerStatus -g NAME -i " + consumer.buildMQClientId(), "PROP_CONSUME_TYPE");
    mqadmin(run, "statsAll -t NAME", "(?m)^NAME +NAME +0 ");
    mqadmin(run, "brokerStatus -c DefaultCluster", "msgPutTotalTodayNow *: [1-9]");
    run.client().updateTopicRouteInfoFromNameServer(name);
    run.client().sendHeartbeatToAllBrokerWithLock();
    mqadmin(run, "producerConnection -g NAME-senders -t NAME", Pattern.quote(run.client().getClientId()));
    mqadmin(run, "topicList -c", "DefaultCluster +NAME +NAME");

    mqadmin(run, "resetOffsetByTime -g NAME -t NAME -s 0", "\\S+ +1 +0");
    Run.await("the running consumer starts again", () -> received.size() >= 2);
    Run.same("first", Run.body(received.get(1)));
    consumer.shutdown();

    mqadmin(run, "updateTopicPerm -c DefaultCluster -t NAME -p 4", "success");
    Run.await("the topic is read-only", () -> print(run, "topicRoute -t NAME").contains("\"perm\":4"));
    mqadmin(run, "deleteSubGroup -c DefaultCluster -g NAME", "delete subscription group .* success");
    mqadmin(run, "deleteTopic -c DefaultCluster -t NAME", "from NameServer success");
    Run.await("the topic is gone", () -> print(run, "topicList").lines().noneMatch(name::equals));
  }

  /** Runs a command, which must print something that matches. NAME stands for the topic and the group. */
  static String mqadmin(Run run, String command, String pattern) {
    String printed = print(run, command);
    boolean found = Pattern.compile(pattern.replace("NAME", run.topic)).matcher(printed).find();
    Run.check(found, "mqadmin " + command + " printed nothing like " + pattern + ":\n" + printed);
    Run.check(!printed.contains("Exception:"), "mqadmin " + command + " failed in part:\n" + printed);
    return printed;
  }

  private static void once(String printed, String text) {
    Run.check(printed.indexOf(text) == printed.lastIndexOf(text), text + " is printed twice:\n" + printed);
  }

  static String print(Run run, String command) {
    PrintStream out = System.out;
    PrintStream err = System.err;
    var printed = new ByteArrayOutputStream();
    System.setOut(new PrintStream(printed, true, StandardCharsets.UTF_8));
    System.setErr(System.out);
    try {
      MQAdminStartup.main0(command.replace("NAME", run.topic).split(" "), run.signer);
    } finally {
      System.setOut(out);
      System.setErr(err);
    }
    return printed.toString(StandardCharsets.UTF_8);
  }
}
