# Three nodes. See containers.md in the manual.
#   export CONEY_PASSWORD=... CONEY_SECRET=$(openssl rand -hex 32)
#   docker compose up --wait
name: coney

x-node: &node
  image: coney
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 30s
  environment:
    RABBITMQ_DEFAULT_USER: admin
    RABBITMQ_DEFAULT_PASS: ${CONEY_PASSWORD:?the password of the user admin}
    RABBITMQ_ERLANG_COOKIE: ${CONEY_SECRET:?the secret that the nodes share, of 16 characters or more}
  configs:
    - source: cluster
      target: /etc/rabbitmq/conf.d/20-cluster.conf
  healthcheck:
    test: [CMD, rabbitmq-diagnostics, -q, check_running]
    interval: 5s
    start_period: 60s

services:
  node1:
    <<: *node
    hostname: node1
    ports: ["5672:5672", "15672:15672"]
    volumes: ["node1:/var/lib/rabbitmq"]
  node2:
    <<: *node
    hostname: node2
    ports: ["5673:5672", "15673:15672"]
    volumes: ["node2:/var/lib/rabbitmq"]
  node3:
    <<: *node
    hostname: node3
    ports: ["5674:5672", "15674:15672"]
    volumes: ["node3:/var/lib/rabbitmq"]

configs:
  cluster:
    file: compose.conf

volumes:
  node1:
  node2:
  node3:
