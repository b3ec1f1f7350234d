# Alert rules for a site. The waits suit steps of five minutes: a single lost reading wakes nobody.
groups:
  - name: marl
    rules:
      - alert: MarlHostDown
        expr: up{job="marl"} == 0 or absent(up{job="marl"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The agents on {{ $labels.instance }} do not answer."
          description: >-
            Their last setpoints may still be in force. Start the host again, or run `marl release`.

      - alert: MarlZoneFault
        expr: marl_zone_reason{reason="fault"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has a fault."
          description: "A sensor or a device has failed, or a write did. `marl status` names it."

      - alert: MarlTrouble
        expr: marl_troubles > on (instance, agent) marl_zone_reason{reason="fault"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent of {{ $labels.agent }} needs a person."
          description: "It may be a full disk, a wrong clock or an old bundle. `marl status` says."

      - alert: MarlRoomOutsideBand
        expr: marl_zone_outside_band_kelvin > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.agent }} is {{ printf "%.1f" $value }} K outside its comfort band.'
          description: "The room is occupied. `marl pause` with its name hands it back."

      - alert: MarlLinkDown
        expr: marl_link_up == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} does not hear {{ $labels.peer }}."
          description: "They do not learn together. Check the network and both hosts."

      - alert: MarlZoneForgotten
        expr: marl_zone_reason{reason=~"override|disabled|paused"} == 1
        for: 7d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.agent }} has been left alone for a week: {{ $labels.reason }}."
          description: "It saves nothing meanwhile. End the override, enable it or `marl resume`."
