# Each runbook is a section of muster's docs/runbooks.md.
groups:
  - name: muster
    rules:
      - alert: MusterEtcdNoQuorum
        expr: max(muster_etcd_quorum) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No etcd member answers a linearizable read.
          runbook: docs/runbooks.md#lost-quorum
      - alert: MusterEtcdSplitBrain
        expr: max(muster_findings{kind="SplitBrain"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The etcd cluster that a recovery replaced has quorum too, and its kube-apiservers serve it.
          runbook: docs/runbooks.md#two-clusters
      - alert: MusterEtcdNoFailureTolerance
        # One or two voters never have any, and some clusters are meant to be that small.
        expr: >-
          max(muster_etcd_failure_tolerance) == 0 and max(muster_etcd_quorum) == 1
          and (max(muster_etcd_voters) > 2 or max(muster_expected_voters) > 2)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: etcd stops if one more voter fails.
          runbook: docs/runbooks.md#no-failure-tolerance
      - alert: MusterDrainsBlocked
        # It fires at once, for kured to block on, and in every ordinary reboot. Do not page on it.
        expr: max(muster_drains_blocked) > 0
        labels: {severity: info}
        annotations:
          summary: etcd can spare no voter, so no other control-plane node should be drained or rebooted.
          runbook: docs/runbooks.md#patch-and-reboot
      - alert: MusterEtcdTooFewVoters
        expr: max(muster_findings{kind="TooFewVoters"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: etcd has fewer voters than expected.
          runbook: docs/runbooks.md#too-few-voters
      - alert: MusterEtcdJoinUnfinished
        expr: max(muster_etcd_learners) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: etcd has had a learner for 15 minutes, and it blocks other joins.
          runbook: docs/runbooks.md#a-failed-join
      - alert: MusterChangeStuck
        expr: max(muster_pending_changes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A promotion, an address update or a defragmentation has been pending for 10 minutes.
          runbook: docs/runbooks.md#change-stuck
      - alert: MusterRemovalNeedsApproval
        expr: max by (reason) (muster_holds{reason=~"MassDeletion|MinVoters|MemberAlive|OtherNode|Restored"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A deleted Node's member is held by {{ $labels.reason }} until someone approves or keeps it.
          runbook: docs/runbooks.md#removal-needs-approval
      - alert: MusterRemovalStuck
        expr: max(muster_pending_removal_age_seconds) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A removal that needs no approval has been pending for over 10 minutes.
          runbook: docs/runbooks.md#removal-stuck
      - alert: MusterEtcdLowSpace
        expr: max by (member, node) (muster_etcd_db_size_bytes / muster_etcd_db_quota_bytes) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: etcd member {{ $labels.member }} is at {{ $value | humanizePercentage }} of its quota, where writes stop.
          runbook: docs/runbooks.md#low-space
      - alert: MusterEtcdRanOutOfSpace
        # A recovery can be over between two scrapes, and MusterEtcdAlarm then never fires.
        expr: sum(increase(muster_space_recoveries_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: etcd ran out of space in the last hour, and muster has recovered it.
          runbook: docs/runbooks.md#low-space
      - alert: MusterEtcdAlarm
        expr: max by (alarm) (muster_etcd_alarms) > 0
        labels: {severity: critical}
        annotations:
          summary: etcd has raised {{ $labels.alarm }}, and takes no writes.
          runbook: docs/runbooks.md#etcd-alarm
      - alert: MusterEtcdDiverged
        expr: max(muster_findings{kind="Diverged"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An etcd member's data is not the others', and its kube-apiserver may serve wrong answers.
          runbook: docs/runbooks.md#members-have-diverged
      - alert: MusterEtcdSlowDisk
        expr: max(muster_findings{kind="SlowDisk"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An etcd member's disk is slow enough to risk elections.
          runbook: docs/runbooks.md#slow-disk
      - alert: MusterEtcdDiskFull
        expr: max(muster_findings{kind="DiskFull"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An etcd member needs defragmenting, and its disk has no room for that.
          runbook: docs/runbooks.md#disk-full
      - alert: MusterEtcdNoPeerLink
        expr: max(muster_findings{kind="NoPeerLink"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Two etcd voters cannot reach each other, so etcd may not survive the loss of a third.
          runbook: docs/runbooks.md#no-peer-link
      - alert: MusterEtcdCertificateExpiring
        expr: max(muster_findings{kind="MemberCertificateExpiring"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A certificate of etcd's, or one that muster uses, has expired or expires within 30 days.
          runbook: docs/runbooks.md#certificate-expiring
      - alert: MusterMembershipMismatch
        # Only the leader has the agents' reports.
        expr: >-
          max by (kind) (
            muster_findings{kind=~"Orphan|NotMember|Unbound|Conflict|AddressDrift|OtherCluster|Diverged|OtherInstall|AnnotationIgnored"}
            and ignoring (kind) muster_leader == 1
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes and etcd members do not match ({{ $labels.kind }}).
          runbook: docs/runbooks.md#membership-mismatch
      - alert: MusterNoRecentSnapshot
        # In observe mode only the leader has been told of the snapshots.
        expr: >-
          max by (kind) (
            muster_findings{kind=~"SnapshotOverdue|SnapshotStranded"} and ignoring (kind) muster_leader == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: There is no recent snapshot of etcd to go back to ({{ $labels.kind }}).
          runbook: docs/runbooks.md#no-recent-snapshot
      - alert: MusterBackupBehind
        # Recorders report only to the leader.
        expr: max(muster_findings{kind="BackupBehind"} and ignoring (kind) muster_leader == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The continuous backup of etcd is behind, or has failed its proof.
          runbook: docs/runbooks.md#backup-behind
      - alert: MusterNotWorking
        expr: >-
          absent(
            muster_leader == 1
            and max without (source) (muster_observation_age_seconds) < 60
            and max without (kind) (muster_findings{kind="UnreadableRecord"}) == 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No coordinator leads with a current view and readable records, so no member would be removed.
          runbook: docs/runbooks.md#muster-not-working
      - alert: MusterCertificateExpiring
        expr: >-
          min by (certificate) (muster_certificate_expiry_timestamp_seconds{certificate!="self_renewed"})
          - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate that muster uses expires within 14 days.
          runbook: docs/runbooks.md#certificate-expiring
