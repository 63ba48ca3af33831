# Muster on one machine, with Apache Kafka and PostgreSQL. See docs/deploy.md.
#
# Only running commands takes a token, so every port is published on loopback only. To get that token:
#
#   export MUSTER_TOKEN=$(docker compose exec -T api /muster job-token)
name: muster

x-build: &build
  context: .
  dockerfile: infra/Dockerfile

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-logging: &logging
  driver: local # which rotates its files

x-service: &service
  <<: *confined
  restart: unless-stopped
  stop_grace_period: 30s
  logging: *logging
  healthcheck:
    test: [CMD, /muster, probe]
    interval: 5s
    timeout: 5s
    start_period: 1m

# Only roles that read can log in over TCP. See the pg_hba config below.
x-postgres-socket: &postgres-socket postgres-socket:/run/postgresql:ro

x-owner: &owner
  <<: *service
  volumes: [*postgres-socket]
  depends_on:
    kafka: {condition: service_healthy}
    database-setup: {condition: service_completed_successfully}

x-uses-kafka: &uses-kafka
  MUSTER_HTTP_ADDR: ":8081"
  MUSTER_KAFKA_BROKERS: kafka:19092
  MUSTER_RECORD_ENCODING: json # which Kafka's console tools can show

x-serves-grpc: &serves-grpc
  MUSTER_GRPC_ADDR: ":50051"
  MUSTER_ALLOW_UNAUTHENTICATED: "true"

# The first of these services to start makes the token.
x-job-token: &job-token job-token:/run/muster
x-guards-commands: &guards-commands
  MUSTER_JOB_TOKEN_FILE: /run/muster/job-token

services:
  gateway:
    <<: *service
    build: {<<: *build, args: {PROGRAM: muster-gateway}}
    depends_on:
      kafka: {condition: service_healthy}
    ports: ["127.0.0.1:${MUSTER_GATEWAY_PORT:-50051}:50051"]
    volumes: [*job-token]
    environment:
      <<: [*uses-kafka, *serves-grpc, *guards-commands]
      MUSTER_OSMO_HTTP_ADDR: ":8080" # for a proxy that you put in front
      MUSTER_NODE_STATE_ADDR: node-state:50051
      MUSTER_SCHEDULER_ADDR: scheduler:50051
      MUSTER_APPS_ADDR: apps:50051

  node-state:
    <<: *owner
    build: {<<: *build, args: {PROGRAM: muster-node-state}}
    environment:
      <<: [*uses-kafka, *serves-grpc]
      MUSTER_POSTGRES_URL: postgres://muster_nodestate@/muster?host=/run/postgresql
      PGPASSWORD: &nodestate-password ${MUSTER_NODESTATE_PASSWORD:-nodestate}

  usage:
    <<: *owner
    build: {<<: *build, args: {PROGRAM: muster-usage}}
    environment:
      <<: *uses-kafka
      MUSTER_NODE_STATE_ADDR: node-state:50051
      MUSTER_TASK_FAILURE_ADDR: task-failure:50051
      MUSTER_POSTGRES_URL: postgres://muster_usage@/muster?host=/run/postgresql
      PGPASSWORD: &usage-password ${MUSTER_USAGE_PASSWORD:-usage}

  task-failure:
    <<: *owner
    build: {<<: *build, args: {PROGRAM: muster-task-failure}}
    environment:
      <<: [*uses-kafka, *serves-grpc]
      MUSTER_NODE_STATE_ADDR: node-state:50051
      MUSTER_DEVICES_ADDR: devices:50051
      MUSTER_WEB_URL: ${MUSTER_WEB_URL:-http://127.0.0.1:${MUSTER_API_PORT:-8080}} # for links in webhooks' messages
      MUSTER_POSTGRES_URL: postgres://muster_taskfailure@/muster?host=/run/postgresql
      PGPASSWORD: &taskfailure-password ${MUSTER_TASKFAILURE_PASSWORD:-taskfailure}

  devices:
    <<: *owner
    build: {<<: *build, args: {PROGRAM: muster-devices}}
    environment:
      <<: [*uses-kafka, *serves-grpc]
      MUSTER_NODE_STATE_ADDR: node-state:50051
      MUSTER_POSTGRES_URL: postgres://muster_devices@/muster?host=/run/postgresql
      PGPASSWORD: &devices-password ${MUSTER_DEVICES_PASSWORD:-devices}

  scheduler:
    <<: *owner
    build: {<<: *build, args: {PROGRAM: muster-scheduler}}
    volumes: [*postgres-socket, *job-token]
    environment:
      <<: [*uses-kafka, *serves-grpc, *guards-commands]
      MUSTER_NODE_STATE_ADDR: node-state:50051
      MUSTER_TASK_FAILURE_ADDR: task-failure:50051
      MUSTER_POSTGRES_URL: postgres://muster_scheduler@/muster?host=/run/postgresql
      PGPASSWORD: &scheduler-password ${MUSTER_SCHEDULER_PASSWORD:-scheduler}

  apps:
    <<: *owner
    build: {<<: *build, args: {PROGRAM: muster-apps}}
    volumes: [*postgres-socket, *job-token]
    environment:
      <<: [*uses-kafka, *serves-grpc, *guards-commands]
      MUSTER_SCHEDULER_ADDR: scheduler:50051
      MUSTER_POSTGRES_URL: postgres://muster_apps@/muster?host=/run/postgresql
      PGPASSWORD: &apps-password ${MUSTER_APPS_PASSWORD:-apps}

  api:
    <<: *service
    build: {<<: *build, args: {PROGRAM: muster-api}}
    depends_on:
      database-setup: {condition: service_completed_successfully}
    ports:
      - 127.0.0.1:${MUSTER_API_PORT:-8080}:8080
      - 127.0.0.1:${MUSTER_API_GRPC_PORT:-9205}:50051
    volumes: [*job-token]
    environment:
      <<: [*serves-grpc, *guards-commands]
      MUSTER_HTTP_ADDR: ":8080"
      MUSTER_METRICS_ADDR: ":8081"
      MUSTER_ALLOWED_HOSTS: api # beside localhost and addresses; refusing other names stops DNS rebinding
      MUSTER_KAFKA_BROKERS: kafka:19092 # only for lag and dead letters
      MUSTER_GATEWAY_URL: http://127.0.0.1:${MUSTER_GATEWAY_PORT:-50051}
      MUSTER_NODE_STATE_ADDR: node-state:50051
      MUSTER_TASK_FAILURE_ADDR: task-failure:50051
      MUSTER_SCHEDULER_ADDR: scheduler:50051
      MUSTER_APPS_ADDR: apps:50051
      MUSTER_POSTGRES_URL: postgres://muster_api@postgres:5432/muster
      PGPASSWORD: &api-password ${MUSTER_API_PASSWORD:-api}

  database-setup:
    <<: *confined
    build: {<<: *build, args: {PROGRAM: muster}}
    command: [database, setup]
    depends_on:
      postgres: {condition: service_healthy}
    volumes: [*postgres-socket]
    environment:
      MUSTER_POSTGRES_URL: postgres://muster@/muster?host=/run/postgresql
      PGPASSWORD: &superuser-password ${MUSTER_SUPERUSER_PASSWORD:-muster}
      MUSTER_NODESTATE_PASSWORD: *nodestate-password
      MUSTER_USAGE_PASSWORD: *usage-password
      MUSTER_TASKFAILURE_PASSWORD: *taskfailure-password
      MUSTER_DEVICES_PASSWORD: *devices-password
      MUSTER_SCHEDULER_PASSWORD: *scheduler-password
      MUSTER_APPS_PASSWORD: *apps-password
      MUSTER_API_PASSWORD: *api-password

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    stop_grace_period: 30s
    logging: *logging
    ports: ["127.0.0.1:${MUSTER_KAFKA_PORT:-9092}:${MUSTER_KAFKA_PORT:-9092}"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      CLUSTER_ID: bXVzdGVyLWNvbXBvc2UtMQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # SERVICES is for other containers. CONSOLE has one address on the host and in this container.
      KAFKA_LISTENERS: SERVICES://:19092,CONSOLE://:${MUSTER_KAFKA_PORT:-9092},CONTROLLER://127.0.0.1:19093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:19092,CONSOLE://127.0.0.1:${MUSTER_KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,CONSOLE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 3
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 30s
      start_period: 2m

  postgres:
    image: postgres:18.1-alpine
    restart: unless-stopped
    stop_grace_period: 1m
    logging: *logging
    shm_size: 256m
    command: [postgres, -c, hba_file=/etc/pg_hba.conf]
    configs: [{source: pg_hba, target: /etc/pg_hba.conf}]
    # Not 5432, which a PostgreSQL on the host is likely to hold.
    ports: ["127.0.0.1:${MUSTER_POSTGRES_PORT:-15432}:5432"]
    volumes: ["postgres:/var/lib/postgresql", "postgres-socket:/var/run/postgresql"]
    environment:
      POSTGRES_USER: muster
      POSTGRES_DB: muster
      POSTGRES_PASSWORD: *superuser-password
      PGPASSWORD: *superuser-password # for psql and pg_dump in this container
    healthcheck:
      # Over TCP, since the image first runs a temporary server that listens on a socket only.
      # Without the password, as the server would log a failed login each time.
      test: [CMD, env, -u, PGPASSWORD, pg_isready, --host=127.0.0.1, --username=muster_api, --dbname=muster]
      interval: 5s
      start_period: 2m

  simulator:
    <<: *confined
    profiles: [demo]
    build: {<<: *build, args: {PROGRAM: muster}}
    command: [simulate]
    restart: unless-stopped
    logging: *logging
    depends_on:
      gateway: {condition: service_healthy}
      node-state: {condition: service_healthy}
    environment:
      MUSTER_GATEWAY: http://gateway:50051
      MUSTER_PATIENCE: "0"

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    logging: *logging
    command: [--config.file=/infra/monitoring/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:${MUSTER_PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./infra:/infra:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 1m

  grafana:
    image: grafana/grafana:12.3.1
    profiles: [monitoring]
    restart: unless-stopped
    logging: *logging
    depends_on:
      prometheus: {condition: service_healthy}
    ports: ["127.0.0.1:${MUSTER_GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./infra/monitoring/grafana-datasources.yaml:/etc/grafana/provisioning/datasources/muster.yaml:ro
      - ./infra/monitoring/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/muster.yaml:ro
      - ./infra/helm/muster/monitoring/dashboard.json:/etc/grafana/dashboards/muster.json:ro
      - grafana:/var/lib/grafana
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/muster.json
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 1m

configs:
  # Whoever can write the tables can run commands, and the default passwords are no secret. Unpublishing
  # the port would not be enough, since on Linux any local process can reach a container's own address.
  pg_hba:
    content: |
      local  all     all                             scram-sha-256
      host   all     muster                     all  reject
      host   muster  muster_api,+muster_reader  all  scram-sha-256

volumes:
  job-token:
  kafka:
  postgres:
  postgres-socket:
  prometheus:
  grafana:
