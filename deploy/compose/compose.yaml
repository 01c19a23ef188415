# Two gateways that share their budgets through Valkey, watched by Prometheus and Grafana.
# The secrets have no defaults: put them in .env beside this file (docs/deployment.md).
name: fuseline

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-gateway: &gateway
  <<: *confined
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  read_only: true
  environment:
    FUSELINE_SECRET: ${FUSELINE_SECRET:?the key that signs envelopes}
    FUSELINE_ADMIN_TOKEN: ${FUSELINE_ADMIN_TOKEN:?the token of the admin API}
    REDIS_URL: redis://:${VALKEY_PASSWORD:?}@valkey:6379
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
  volumes:
    # The folder, because a mounted file does not follow an editor that saves by renaming.
    - ./config:/etc/fuseline:ro
  networks: [default, store]
  # Longer than `drain`.
  stop_grace_period: 2m15s
  depends_on:
    valkey:
      condition: service_healthy

services:
  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:8800:8800", "127.0.0.1:8801:8801"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8810:8800", "127.0.0.1:8811:8801"]

  valkey:
    <<: *confined
    image: valkey/valkey:9.1.0-alpine
    user: valkey
    # An account that is lost, to a restart or to eviction, has its whole budget again.
    command:
      - valkey-server
      - --appendonly
      - "yes"
      - --maxmemory
      - 1gb
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${VALKEY_PASSWORD:?letters and digits, as it goes in a URL}
    environment:
      VALKEYCLI_AUTH: ${VALKEY_PASSWORD:?}
    healthcheck:
      test: [CMD, valkey-cli, -e, ping]
      interval: 2s
      retries: 30
    volumes: ["valkey:/data"]
    networks: [store]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?the password of Grafana's user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dashboard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

networks:
  store:
    internal: true

volumes:
  valkey:
  prometheus:
  grafana:
