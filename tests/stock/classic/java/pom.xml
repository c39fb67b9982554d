<?xml version="1.0" encoding="UTF-8"?>
<!-- Pins the Java clients. `install` copies each profile's libraries to a folder of its own. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>holdfast</groupId>
  <artifactId>classic-clients</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.6.1</version>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>java4</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-client</artifactId>
          <version>4.9.8</version>
        </dependency>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-acl</artifactId>
          <version>4.9.8</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>java5</id>
      <dependencies>
        <!-- mqadmin, and with it rocketmq-client. -->
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-tools</artifactId>
          <version>5.5.0</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>spring</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-spring-boot-starter</artifactId>
          <version>2.3.6</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
