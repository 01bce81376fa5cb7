# Run with `promtool test rules`. Each alert has a time at which it is quiet, and one at which it fires.
rule_files: [chart/files/alerts.yaml]
tests:
  - name: one blind replica is not lost quorum
    input_series:
      - {series: 'muster_etcd_quorum{pod="a"}', values: 0x20}
      - {series: 'muster_etcd_quorum{pod="b"}', values: 1x9 0x10}
    promql_expr_test:
      - eval_time: 9m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdNoQuorum", alertstate="firing"})
        exp_samples: []
      - eval_time: 12m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdNoQuorum", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdNoQuorum"}', value: 1}]
  - name: the seconds until a fence is in place are no split brain
    input_series:
      - {series: 'muster_findings{kind="SplitBrain"}', values: 0 1 0x7 1x10}
    promql_expr_test:
      - eval_time: 2m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdSplitBrain", alertstate="firing"})
        exp_samples: []
      - eval_time: 12m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdSplitBrain", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdSplitBrain"}', value: 1}]
  - name: one or two voters have no tolerance on purpose, unless three are expected
    input_series:
      - {series: 'muster_etcd_quorum{pod="a"}', values: 1x20}
      - {series: 'muster_etcd_failure_tolerance{pod="a"}', values: 0x20}
      - {series: 'muster_etcd_voters{pod="a"}', values: 1 2x19}
      - {series: 'muster_expected_voters{pod="a"}', values: 0x9 3x10}
    promql_expr_test:
      - eval_time: 9m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdNoFailureTolerance", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdNoFailureTolerance", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdNoFailureTolerance"}', value: 1}]
  - name: three voters with one down have no tolerance, however few are expected
    input_series:
      - {series: 'muster_etcd_quorum{pod="a"}', values: 1x20}
      - {series: 'muster_etcd_failure_tolerance{pod="a"}', values: 0x20}
      - {series: 'muster_etcd_voters{pod="a"}', values: 3x20}
      - {series: 'muster_expected_voters{pod="a"}', values: 1x20}
    promql_expr_test:
      - eval_time: 6m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdNoFailureTolerance", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdNoFailureTolerance"}', value: 1}]
  - name: a replacement gets a quarter of an hour
    input_series:
      - {series: 'muster_findings{kind="Orphan"}', values: 1x30}
      - {series: 'muster_findings{kind="TooFewVoters"}', values: 0x4 1x25}
    promql_expr_test:
      - eval_time: 19m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdTooFewVoters", alertstate="firing"})
        exp_samples: []
      - eval_time: 21m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdTooFewVoters", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdTooFewVoters"}', value: 1}]
  - name: a join gets a quarter of an hour
    input_series:
      - {series: 'muster_etcd_learners{pod="a"}', values: 1x3 0 1x25}
    promql_expr_test:
      - eval_time: 19m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdJoinUnfinished", alertstate="firing"})
        exp_samples: []
      - eval_time: 21m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdJoinUnfinished", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdJoinUnfinished"}', value: 1}]
  - name: a promotion gets ten minutes
    input_series:
      - {series: 'muster_pending_changes{pod="a"}', values: 1x20}
    promql_expr_test:
      - eval_time: 9m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterChangeStuck", alertstate="firing"})
        exp_samples: []
      - eval_time: 11m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterChangeStuck", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterChangeStuck"}', value: 1}]
  - name: kured is told at once
    input_series:
      - {series: 'muster_drains_blocked{pod="a"}', values: 0x4 1x5}
    promql_expr_test:
      - eval_time: 4m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterDrainsBlocked", alertstate="firing"})
        exp_samples: []
      - eval_time: 6m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterDrainsBlocked", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterDrainsBlocked"}', value: 1}]
  - name: a safety hold needs no approval
    input_series:
      - {series: 'muster_holds{reason="QuorumRisk"}', values: 1x20}
      - {series: 'muster_holds{reason="MassDeletion"}', values: 0x9 3x10}
    promql_expr_test:
      - eval_time: 9m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterRemovalNeedsApproval", alertstate="firing"})
        exp_samples: []
      - eval_time: 12m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterRemovalNeedsApproval", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterRemovalNeedsApproval", reason="MassDeletion"}', value: 1}]
  - name: a removal gets ten minutes
    input_series:
      - {series: 'muster_pending_removal_age_seconds{pod="a"}', values: 0+60x20}
    promql_expr_test:
      - eval_time: 10m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterRemovalStuck", alertstate="firing"})
        exp_samples: []
      - eval_time: 13m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterRemovalStuck", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterRemovalStuck"}', value: 1}]
  - name: an alarm fires at once
    input_series:
      - {series: 'muster_etcd_alarms{alarm="NOSPACE"}', values: 0x4 1x4}
    promql_expr_test:
      - eval_time: 4m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdAlarm", alertstate="firing"})
        exp_samples: []
      - eval_time: 5m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdAlarm", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdAlarm", alarm="NOSPACE"}', value: 1}]
  - name: only the leader's findings count
    input_series:
      - {series: 'muster_findings{pod="a", kind="Orphan"}', values: 1x60}
      - {series: 'muster_findings{pod="a", kind="Diverged"}', values: 1x60}
      - {series: 'muster_leader{pod="a"}', values: 0x19 1x40}
    promql_expr_test:
      - eval_time: 30m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterMembershipMismatch", alertstate="firing"})
        exp_samples: []
      - eval_time: 36m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterMembershipMismatch", alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MusterMembershipMismatch", kind="Orphan"}', value: 1}
          - {labels: '{alertname="MusterMembershipMismatch", kind="Diverged"}', value: 1}
  - name: muster stops working in each of four ways
    input_series:
      - {series: 'muster_leader{pod="a"}', values: 1x9 0x9 1x49}
      - {series: 'muster_observation_age_seconds{pod="a", source="nodes"}', values: 0x29 90x9 0x29}
      - {series: 'muster_findings{pod="a", kind="UnreadableRecord"}', values: 0x49 1x9 0x9}
    promql_expr_test:
      - eval_time: 9m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterNotWorking", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterNotWorking", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterNotWorking"}', value: 1}]
      - eval_time: 29m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterNotWorking", alertstate="firing"})
        exp_samples: []
      - eval_time: 36m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterNotWorking", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterNotWorking"}', value: 1}]
      - eval_time: 56m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterNotWorking", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterNotWorking"}', value: 1}]
      - eval_time: 69m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterNotWorking", alertstate="firing"})
        exp_samples: []
      - eval_time: 85m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterNotWorking", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterNotWorking"}', value: 1}]
  - name: a certificate that muster renews by itself is left out
    input_series:
      - {series: 'muster_certificate_expiry_timestamp_seconds{certificate="self_renewed"}', values: 86400x60}
      - {series: 'muster_certificate_expiry_timestamp_seconds{certificate="etcd_client"}', values: 1210800x60}
    promql_expr_test:
      - eval_time: 30m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterCertificateExpiring", alertstate="firing"})
        exp_samples: []
      - eval_time: 40m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterCertificateExpiring", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterCertificateExpiring", certificate="etcd_client"}', value: 1}]
  - name: a file is held against its own quota
    input_series:
      - {series: 'muster_etcd_db_size_bytes{member="a1",node="a"}', values: 79x9 80x10}
      - {series: 'muster_etcd_db_quota_bytes{member="a1",node="a"}', values: 100x20}
      - {series: 'muster_etcd_db_size_bytes{member="b2",node="b"}', values: 150x20}
      - {series: 'muster_etcd_db_quota_bytes{member="b2",node="b"}', values: 200x20}
    promql_expr_test:
      - eval_time: 14m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdLowSpace", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdLowSpace", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdLowSpace", member="a1", node="a"}', value: 1}]
  - name: a recovery does not pass unnoticed
    input_series:
      - {series: 'muster_space_recoveries_total{pod="a"}', values: 0x9 1x10}
    promql_expr_test:
      - eval_time: 9m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdRanOutOfSpace", alertstate="firing"})
        exp_samples: []
      - eval_time: 11m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdRanOutOfSpace", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdRanOutOfSpace"}', value: 1}]
  - name: only the leader's word on snapshots counts
    input_series:
      - {series: 'muster_leader{pod="a"}', values: 1x20}
      - {series: 'muster_leader{pod="b"}', values: 0x20}
      - {series: 'muster_findings{pod="a",kind="SnapshotStranded"}', values: 0x9 1x10}
      - {series: 'muster_findings{pod="b",kind="SnapshotOverdue"}', values: 1x20}
    promql_expr_test:
      - eval_time: 14m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterNoRecentSnapshot", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterNoRecentSnapshot", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterNoRecentSnapshot", kind="SnapshotStranded"}', value: 1}]
  - name: a backup that is behind calls for a person after 5 minutes
    input_series:
      - {series: 'muster_leader{pod="a"}', values: 1x20}
      - {series: 'muster_findings{pod="a",kind="BackupBehind"}', values: 0x9 1x10}
    promql_expr_test:
      - eval_time: 14m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterBackupBehind", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterBackupBehind", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterBackupBehind"}', value: 1}]
  - name: Diverged fires once it has lasted, on either replica
    input_series:
      - {series: 'muster_findings{kind="Diverged", pod="a"}', values: 0x20}
      - {series: 'muster_findings{kind="Diverged", pod="b"}', values: 0 1 0x7 1x10}
    promql_expr_test:
      - eval_time: 2m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdDiverged", alertstate="firing"})
        exp_samples: []
      - eval_time: 12m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdDiverged", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdDiverged"}', value: 1}]
  - name: SlowDisk fires once it has lasted, on either replica
    input_series:
      - {series: 'muster_findings{kind="SlowDisk", pod="a"}', values: 0x20}
      - {series: 'muster_findings{kind="SlowDisk", pod="b"}', values: 0 1 0x7 1x10}
    promql_expr_test:
      - eval_time: 2m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdSlowDisk", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdSlowDisk", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdSlowDisk"}', value: 1}]
  - name: DiskFull fires once it has lasted, on either replica
    input_series:
      - {series: 'muster_findings{kind="DiskFull", pod="a"}', values: 0x20}
      - {series: 'muster_findings{kind="DiskFull", pod="b"}', values: 0 1 0x7 1x10}
    promql_expr_test:
      - eval_time: 2m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdDiskFull", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdDiskFull", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdDiskFull"}', value: 1}]
  - name: NoPeerLink fires once it has lasted, on either replica
    input_series:
      - {series: 'muster_findings{kind="NoPeerLink", pod="a"}', values: 0x20}
      - {series: 'muster_findings{kind="NoPeerLink", pod="b"}', values: 0 1 0x7 1x10}
    promql_expr_test:
      - eval_time: 2m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdNoPeerLink", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdNoPeerLink", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdNoPeerLink"}', value: 1}]
  - name: MemberCertificateExpiring fires once it has lasted, on either replica
    input_series:
      - {series: 'muster_findings{kind="MemberCertificateExpiring", pod="a"}', values: 0x20}
      - {series: 'muster_findings{kind="MemberCertificateExpiring", pod="b"}', values: 0 1 0x7 1x10}
    promql_expr_test:
      - eval_time: 2m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdCertificateExpiring", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertstate, severity) (ALERTS{alertname="MusterEtcdCertificateExpiring", alertstate="firing"})
        exp_samples: [{labels: '{alertname="MusterEtcdCertificateExpiring"}', value: 1}]
