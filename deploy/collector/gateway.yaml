# The first tier for a fleet, for otelcol-contrib 0.166. It keeps no state: run any number of
# these behind one address, and point the agents' OTEL_EXPORTER_OTLP_ENDPOINT at it.
#
# It sends all spans of a trace to the same sampler (sampler.yaml). Metrics and audit events go
# around the samplers, so totals stay exact and every turn's summary event arrives.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-localhost}:4317
      http:
        endpoint: ${env:LISTEN_HOST:-localhost}:4318

processors:
  # It refuses with a status that agents retry, and their journals keep what was refused.
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

exporters:
  load_balancing:
    routing_key: traceID
    resolver:
      dns:
        # A name with an address for each sampler, such as a headless Kubernetes service.
        hostname: ${env:SAMPLERS_HOSTNAME}
    protocol:
      otlp:
        tls:
          insecure: true
  otlp_http:
    endpoint: ${env:METRICS_AND_LOGS_ENDPOINT}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [load_balancing]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http]
