package shop;

import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;

/** A Spring Boot application that sends orders to the existing topic "orders" and ships or prices them. */
@SpringBootApplication(proxyBeanMethods = false)
public class Shop {
  private static final BlockingQueue<String> PAID = new LinkedBlockingQueue<>();

  /** Travels as JSON. */
  public static final class Order {
    public String item;

    static Order of(String item) {
      Order order = new Order();
      order.item = item;
      return order;
    }
  }

  @Component
  @RocketMQMessageListener(topic = "orders", consumerGroup = "shipping", selectorExpression = "paid")
  public static class Shipping implements RocketMQListener<Order> {
    @Override
    public void onMessage(Order order) {
      PAID.add(order.item);
    }
  }

  @Component
  @RocketMQMessageListener(topic = "orders", consumerGroup = "pricing", selectorExpression = "quote")
  public static class Pricing implements RocketMQReplyListener<Order, String> {
    @Override
    public String onMessage(Order order) {
      return order.item + " is free";
    }
  }

  public static void main(String[] arguments) throws InterruptedException {
    try (var application = SpringApplication.run(Shop.class, arguments)) {
      var template = application.getBean(RocketMQTemplate.class);
      template.convertAndSend("orders:unpaid", Order.of("piano"));
      template.convertAndSend("orders:paid", Order.of("tea"));
      template.syncSend("orders:paid", List.of(MessageBuilder.withPayload(Order.of("rice")).build()));
      var status = template.syncSendOrderly("orders:paid", Order.of("salt"), "customer-1").getSendStatus();
      var shipped = Set.of(next(), next(), next());
      if (status != SendStatus.SEND_OK || !shipped.equals(Set.of("tea", "rice", "salt"))) {
        throw new AssertionError(status + ", shipped " + shipped);
      }
      String quote = template.sendAndReceive("orders:quote", Order.of("water"), String.class, 90_000);
      if (!quote.equals("water is free")) {
        throw new AssertionError(quote);
      }
    }
  }

  private static String next() throws InterruptedException {
    return String.valueOf(PAID.poll(90, TimeUnit.SECONDS));
  }
}
