# Backends for development, reachable from this machine only. See docs/backends.md.
#
#   docker compose up -d        Jaeger: traces
#   docker compose up -d lgtm   Grafana with Prometheus, Loki and Tempo: all three signals
#
# Nothing here has a fixed name, so each worktree gets its own containers. To run several at
# once, add `--env-file deploy/free-ports.env`.
services:
  jaeger:
    image: jaegertracing/jaeger:2.23.0
    ports:
      - 127.0.0.1:${JAEGER_UI_PORT:-16686}:16686
      - 127.0.0.1:${JAEGER_GRPC_PORT:-4317}:4317
      - 127.0.0.1:${JAEGER_HTTP_PORT:-4318}:4318

  lgtm:
    profiles: [lgtm]
    image: grafana/otel-lgtm:0.41.2
    ports:
      - 127.0.0.1:${LGTM_UI_PORT:-3000}:3000
      - 127.0.0.1:${LGTM_GRPC_PORT:-14317}:4317
      - 127.0.0.1:${LGTM_HTTP_PORT:-14318}:4318
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /otel-lgtm/agent-otel/agents.json
    volumes:
      - ./deploy/grafana/provider.yaml:/otel-lgtm/grafana/conf/provisioning/dashboards/agent-otel.yaml:ro
      - ./deploy/grafana/dashboards:/otel-lgtm/agent-otel:ro
