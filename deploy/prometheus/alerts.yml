# Every gateway reports figures for the whole installation, so these rules use `max` instead of `sum`.
groups:
  - name: writ
    rules:
      - alert: WritOutcomeUnknown
        expr: max(writ_unknown_oldest_seconds) > 900
        labels: { severity: page }
        annotations:
          summary: An operation has been unknown for over 15 minutes. Run `writ report --all-tenants`, and see docs/operating.md.
      - alert: WritArtifactsUnsaved
        expr: max(writ_unsaved_oldest_seconds) > 600
        labels: { severity: page }
        annotations:
          summary: Files have waited over 10 minutes for the artifact store. Fix the store. Their sandboxes are kept until then.
      - alert: WritResidualResources
        expr: max(writ_residual_oldest_seconds) > 600 or max(writ_stray_sandboxes) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: A sandbox was not cleaned up. Run `writ sweep`.
      - alert: WritHostSilent
        expr: max(writ_hosts{state!="up"}) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: A host is not responding. See `writ host ls`.
      - alert: WritNotScraped
        expr: absent(writ_unknown)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Prometheus gets no metrics from any gateway, so no other alert can fire.
