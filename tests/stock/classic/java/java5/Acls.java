import java.util.List;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** Needs access control, and an administrator's credentials. It cannot run beside Admin. */
final class Acls {
  private Acls() {}

  public static void mqadminManagesUsers(Run run) throws Exception {
    run.createTopic(1);
    run.send(List.of("first"));
    Admin.mqadmin(run, "createUser -c DefaultCluster -u clerk -p clerk-secret", "success");
    Admin.mqadmin(run, "listUser -c DefaultCluster", "(?m)^clerk +(?!clerk-secret)");
    var clerk = Run.signer("clerk", "clerk-secret");
    var producer = run.start(new DefaultMQProducer(run.topic, clerk));
    Run.refused("CODE: 16", () -> producer.send(run.message("refused")));

    Admin.mqadmin(run, "createAcl -c DefaultCluster -s User:clerk -r Topic:NAME,Group:NAME -a Pub,Sub -d Allow", "success");
    Admin.mqadmin(run, "getAcl -c DefaultCluster -s User:clerk", "Topic:NAME +.Pub, Sub");
    String denial = Admin.print(run, "createAcl -c DefaultCluster -s User:clerk -r Topic:x -a Pub -d Deny");
    Run.check(denial.contains("holdfast user grant"), denial);
    Run.await("the clerk may send", () -> producer.send(run.message("allowed")) != null);
    var administrator = run.signer;
    run.signer = clerk;
    Run.expect(run.collect(), List.of("first", "allowed"));

    run.signer = administrator;
    Admin.mqadmin(run, "deleteAcl -c DefaultCluster -s User:clerk -r Topic:NAME", "success");
    Run.refused("CODE: 16", () -> producer.send(run.message("refused again")));
    Admin.mqadmin(run, "deleteUser -c DefaultCluster -u clerk", "success");
    Run.check(!Admin.print(run, "listUser -c DefaultCluster").contains("clerk"), "the user is still there");
  }
}
