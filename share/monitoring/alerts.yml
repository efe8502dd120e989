# Prometheus alert rules for Penstock. Name this file, or a copy with your own thresholds, under
# rule_files. Only PenstockDown assumes that the scrape job is called "penstock".
groups:
  - name: penstock
    rules:
      - alert: PenstockDown
        expr: up{job="penstock"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: PenstockExpiresSoon
        expr: (penstock_expiry_time_seconds - time()) / 86400 < 30 >= 7
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }}: the {{ $labels.of }} has {{ printf "%.0f" $value }} days left'

      - alert: PenstockExpires
        expr: (penstock_expiry_time_seconds - time()) / 86400 < 7
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }}: the {{ $labels.of }} has {{ printf "%.0f" $value }} days left'

      - alert: PenstockRevocationListUnusable
        expr: penstock_crl_usable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its revocation list, and lets nobody new in"

      - alert: PenstockPoolNearlyFull
        expr: penstock_pool_used_addresses / penstock_pool_addresses >= 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its pool"

      - alert: PenstockNearlyFull
        expr: penstock_clients / penstock_max_clients >= 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of max-clients"

      # The reasons that lie with the server.
      - alert: PenstockTurnsClientsAway
        expr: >
          increase(penstock_logins_refused_total{
            reason=~"ca_expired|crl_unusable|client_settings|name_lookup|server_full|pool_empty|script_failed|internal"
          }[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses logins for a fault of its own: {{ $labels.reason }}"

      # Without the reasons that any scanner or forged packet causes.
      - alert: PenstockMostLoginsFail
        expr: >
          sum without (reason) (increase(penstock_logins_refused_total{
            reason!~"wrong_key|no_cookie|rate_limit|overload|handshake_timeout|tls_error|protocol_error|connection_closed|reconnected|draining"
          }[15m])) > 10 > increase(penstock_login_duration_seconds_count[15m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses more logins than it accepts"

      - alert: PenstockLoginsSlow
        expr: histogram_quantile(0.9, rate(penstock_login_duration_seconds_bucket[15m])) > 10
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: a tenth of the logins take over 10 s"

      - alert: PenstockScriptsQueue
        expr: penstock_scripts_waiting > 0 and penstock_script_wait_seconds > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: logins queue behind scripts"

      - alert: PenstockProcessRestarted
        expr: increase(penstock_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has had to replace its {{ $labels.process }} process"

      - alert: PenstockPortDown
        expr: penstock_port_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: the link of {{ $labels.port }} is down"

      - alert: PenstockCoreSaturated
        expr: rate(penstock_core_busy_seconds_total[5m]) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: worker {{ $labels.core }} is saturated"
