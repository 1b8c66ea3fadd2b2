# The second tier for a fleet, for otelcol-contrib 0.166: it keeps the traces that
# AGENT_OTEL_RETAIN would keep. Leave that variable unset on agents that send here.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-localhost}:4317

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

  tail_sampling:
    # A turn's root arrives last and holds its outcome, so wait for it, up to the longest turn.
    decision_wait: ${env:LONGEST_TURN:-30m}
    decision_wait_after_root_received: 30s
    # At least the number of turns that start within decision_wait.
    num_traces: 100000
    # A late span, such as one of a resumed turn, follows the decision that its trace got.
    decision_cache:
      sampled_cache_size: 1000000
      non_sampled_cache_size: 1000000
    policies:
      - name: outcome
        type: string_attribute
        string_attribute:
          key: agent_otel.outcome
          values: [failed, partial, needs_review, suspended, cancelled]
      - name: risky-turn
        type: string_attribute
        string_attribute:
          key: agent_otel.risk
          values: [high, critical]
      - name: risky-call
        type: string_attribute
        string_attribute:
          key: agent_otel.permission.risk
          values: [high, critical]
      # The kind and the status must be one span's: a model call that was retried does not count.
      - name: failure
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span:
            - span.status.code == STATUS_CODE_ERROR and span.attributes["agent_otel.kind"] == "interaction"
            - span.status.code == STATUS_CODE_ERROR and span.attributes["agent_otel.kind"] == "subagent"
            - span.status.code == STATUS_CODE_ERROR and span.attributes["agent_otel.kind"] == "tool"
            - span.status.code == STATUS_CODE_ERROR and span.attributes["agent_otel.kind"] == "execution"
      - name: coverage-risk
        type: boolean_attribute
        boolean_attribute:
          key: agent_otel.coverage.risk
          value: true
      - name: unfinished
        type: boolean_attribute
        boolean_attribute:
          key: agent_otel.unfinished
          value: true
      - name: resumed
        type: boolean_attribute
        boolean_attribute:
          key: agent_otel.resumed
          value: true
      # A Collector knows no percentiles. Set this to what your costliest 1% of turns exceed.
      - name: costly
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span:
            - span.attributes["agent_otel.total.cost_usd"] >= ${env:COSTLY_TURN_USD:-1.0}
      - name: share-of-the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:RETAIN_PERCENT:-10}

exporters:
  otlp_http:
    endpoint: ${env:TRACES_ENDPOINT}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, tail_sampling]
      exporters: [otlp_http]
