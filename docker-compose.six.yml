# Six nodes in three zones, with three copies of each shard, so that each node stores half of the messages:
# `docker compose --file docker-compose.six.yml up`.
#
# From the host:        127.0.0.1:9876, 127.0.0.1:9886, and so on to 127.0.0.1:9926
# From other services:  node1:9876 to node6:9876
#
# The rest is as in docker-compose.yml, whose ports these include. Its volumes are left alone.
name: holdfast-six

x-image: &image
  image: holdfast:local
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *image
  restart: unless-stopped
  mem_limit: 256m
  depends_on:
    cluster-key:
      condition: service_completed_successfully

x-settings: &settings
  HOLDFAST_LISTEN: 0.0.0.0:9876,0.0.0.0:9875
  HOLDFAST_PEERS: 1=node1:9877,2=node2:9877,3=node3:9877,4=node4:9877,5=node5:9877,6=node6:9877
  HOLDFAST_REPLICAS: 3
  HOLDFAST_PEER_LISTEN: 0.0.0.0:9877
  HOLDFAST_CLUSTER_KEY_FILE: /etc/holdfast/cluster.key
  # The ports are published on 127.0.0.1 alone. Before opening them, add HOLDFAST_ADMIN_SECRET_FILE.
  HOLDFAST_ALLOW_ANONYMOUS: "true"
  # For `docker compose --file docker-compose.six.yml exec node1 holdfast ...`.
  HOLDFAST_SERVERS: node1:9876,node2:9876,node3:9876,node4:9876,node5:9876,node6:9876

services:
  # Makes the key by which the nodes know each other, on the first start.
  cluster-key:
    <<: *image
    build: .
    network_mode: none
    healthcheck:
      disable: true
    working_dir: /etc/holdfast
    entrypoint: [sh, -c]
    command:
      - test -s cluster.key || { umask 077 && head -c 32 /dev/urandom | base64 >new.key && mv new.key cluster.key; }
    volumes: ["cluster-key:/etc/holdfast"]

  node1:
    <<: *node
    environment:
      <<: *settings
      HOLDFAST_ID: 1
      HOLDFAST_ZONE: a
      HOLDFAST_ADVERTISE: node1:9876,127.0.0.1:9876
    ports: ["127.0.0.1:9876:9875"]
    volumes: ["node1:/var/lib/holdfast", "cluster-key:/etc/holdfast:ro"]

  node2:
    <<: *node
    environment:
      <<: *settings
      HOLDFAST_ID: 2
      HOLDFAST_ZONE: b
      HOLDFAST_ADVERTISE: node2:9876,127.0.0.1:9886
    ports: ["127.0.0.1:9886:9875"]
    volumes: ["node2:/var/lib/holdfast", "cluster-key:/etc/holdfast:ro"]

  node3:
    <<: *node
    environment:
      <<: *settings
      HOLDFAST_ID: 3
      HOLDFAST_ZONE: c
      HOLDFAST_ADVERTISE: node3:9876,127.0.0.1:9896
    ports: ["127.0.0.1:9896:9875"]
    volumes: ["node3:/var/lib/holdfast", "cluster-key:/etc/holdfast:ro"]

  node4:
    <<: *node
    environment:
      <<: *settings
      HOLDFAST_ID: 4
      HOLDFAST_ZONE: a
      HOLDFAST_ADVERTISE: node4:9876,127.0.0.1:9906
    ports: ["127.0.0.1:9906:9875"]
    volumes: ["node4:/var/lib/holdfast", "cluster-key:/etc/holdfast:ro"]

  node5:
    <<: *node
    environment:
      <<: *settings
      HOLDFAST_ID: 5
      HOLDFAST_ZONE: b
      HOLDFAST_ADVERTISE: node5:9876,127.0.0.1:9916
    ports: ["127.0.0.1:9916:9875"]
    volumes: ["node5:/var/lib/holdfast", "cluster-key:/etc/holdfast:ro"]

  node6:
    <<: *node
    environment:
      <<: *settings
      HOLDFAST_ID: 6
      HOLDFAST_ZONE: c
      HOLDFAST_ADVERTISE: node6:9876,127.0.0.1:9926
    ports: ["127.0.0.1:9926:9875"]
    volumes: ["node6:/var/lib/holdfast", "cluster-key:/etc/holdfast:ro"]

volumes:
  cluster-key:
  node1:
  node2:
  node3:
  node4:
  node5:
  node6:
