# A broker, Tidemill, a simulated fleet, Prometheus and Grafana. From the repository's root:
#   docker compose -f docker/compose.yaml up --build
# The console is then at http://localhost:9464 and the dashboard at http://localhost:3000.
#
# Nothing here has a password, so every port is published on loopback only. docs/how-to/install.md says how to go further.

name: tidemill

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # which rotates

x-tidemill: &tidemill
  <<: *confined
  # With no `image`, nothing of this name can be pulled from a registry in its place.
  build:
    context: ..
    dockerfile: docker/Dockerfile
    target: cpu
    args:
      TIDEMILL_COMMIT: ${TIDEMILL_COMMIT:-}
      JOBS: ${JOBS:-}
  read_only: true

services:
  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2.0.22
    user: "1883:1883"
    command: [mosquitto, -c, /mosquitto/config/mosquitto.conf]
    read_only: true
    ports: ["127.0.0.1:11883:1883"] # 1883 is left to a broker that the machine may have
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data

  tidemill:
    <<: *tidemill
    depends_on: [mosquitto]
    stop_grace_period: 5m # for the last checkpoint
    ports: ["127.0.0.1:9464:9464", "127.0.0.1:50051:50051"]
    volumes:
      - ./tidemill.toml:/etc/tidemill/tidemill.toml:ro
      - tidemill:/var/lib/tidemill

  fleet:
    <<: *tidemill
    command: [simulate, --server, "tidemill:50051", --via, mqtt, --devices, "200", --rate, "200", --seconds, "1e9"]
    init: true # as process 1 it would ignore SIGTERM
    depends_on:
      tidemill:
        condition: service_healthy
    healthcheck:
      disable: true

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    user: "65534:65534"
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=1GB
    read_only: true
    volumes:
      - ../deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  # Only with `--profile postgres`. The end of tidemill.toml has the sink that writes to it.
  postgres:
    <<: *confined
    profiles: [postgres]
    image: postgres:15.14
    user: "999:999"
    environment:
      POSTGRES_DB: tidemill
      POSTGRES_HOST_AUTH_METHOD: trust # no port of it is published
    read_only: true
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    volumes:
      - ./postgres.sql:/docker-entrypoint-initdb.d/tidemill.sql:ro
      - postgres:/var/lib/postgresql/data

  grafana:
    <<: *confined
    image: grafana/grafana:11.6.5
    depends_on: [prometheus]
    environment:
      # Anyone who reaches it may look. There is no account, so no default password either.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_SERVER_ENFORCE_DOMAIN: "true" # answers only as localhost, against DNS rebinding
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true" # or it downloads the latest of several at each start
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tidemill.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ../deploy/grafana/tidemill.json:/etc/grafana/dashboards/tidemill.json:ro
      - ../deploy/grafana/forecasts.json:/etc/grafana/dashboards/forecasts.json:ro

volumes:
  mosquitto:
  postgres:
  prometheus:
  tidemill:
