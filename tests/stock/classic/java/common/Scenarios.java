import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

/**
 * Runs scenarios side by side, against the name servers in the property rocketmq.namesrv.addr. An
 * argument is a class, for all of its public methods, or Class.method.
 */
public final class Scenarios {
  /** Each starts several clients, and more at once would starve their timeouts on two cores. */
  private static final int AT_ONCE = 6;

  /** Kept, since one scenario redirects System.err. */
  private static final PrintStream REPORT = System.err;

  private Scenarios() {}

  public static void main(String[] arguments) throws Exception {
    List<Callable<Boolean>> scenarios = new ArrayList<>();
    for (String argument : arguments) {
      String[] parts = argument.split("\\.");
      for (Method method : Class.forName(parts[0]).getDeclaredMethods()) {
        if (Modifier.isPublic(method.getModifiers()) && (parts.length == 1 || parts[1].equals(method.getName()))) {
          scenarios.add(() -> passes(method));
        }
      }
    }
    int failed = 0;
    for (var passed : Executors.newFixedThreadPool(AT_ONCE).invokeAll(scenarios)) {
      failed += passed.get() ? 0 : 1;
    }
    REPORT.printf("%d of %d scenarios failed%n", failed, scenarios.size());
    Runtime.getRuntime().halt(failed == 0 && !scenarios.isEmpty() ? 0 : 1);
  }

  private static boolean passes(Method scenario) throws IllegalAccessException {
    long start = System.nanoTime();
    Run run = new Run(scenario.getName());
    try {
      scenario.invoke(null, run);
      REPORT.printf("ok %s (%.1f s)%n", scenario.getName(), (System.nanoTime() - start) / 1e9);
      return true;
    } catch (InvocationTargetException failure) {
      REPORT.println("FAILED " + scenario.getName());
      failure.getCause().printStackTrace(REPORT);
      return false;
    } finally {
      run.end();
    }
  }
}
