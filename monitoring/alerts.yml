# Prometheus alert rules. They expect one scrape job for each cluster; the first names it `holdfast`.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastNodeDown
        expr: up{job="holdfast"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: HoldfastNoLeader
        expr: holdfast_raft_has_leader == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no leader, and serves no client."
      - alert: HoldfastShardWithoutLeader
        expr: min by (job) (holdfast_shards_leaderless) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} shards have no majority; `holdfast cluster health` names them and their topics."
      - alert: HoldfastShardsDegraded
        expr: min by (job) (holdfast_shards_degraded) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} shards still lack a copy; bring the node back, or add one to take its place."
      - alert: HoldfastDrainStuck
        expr: holdfast_node_draining == 1 and changes(holdfast_node_replicas[15m]) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No replica has left the draining {{ $labels.instance }} for 15 minutes; see `holdfast cluster status`."
      - alert: HoldfastReplicaUnreachable
        expr: holdfast_raft_replica_reachable == 0 and on (job, instance) holdfast_raft_is_leader == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The leader cannot reach node {{ $labels.node }}."
      - alert: HoldfastReplicaLagging
        expr: holdfast_raft_replica_lag_entries > 10000 and on (job, instance) holdfast_raft_is_leader == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.node }} is {{ $value }} entries behind."
      - alert: HoldfastFrequentElections
        expr: increase(holdfast_raft_elections_total[10m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "Leaders keep changing; look at disks, CPU and the network, or raise --heartbeat."
      - alert: HoldfastShardLagging
        expr: (holdfast_shard_applied_index > 0) < on (job, shard) group_left max by (job, shard) (holdfast_shard_applied_index offset 5m)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is over five minutes behind in shard {{ $labels.shard }}."
      - alert: HoldfastFrequentShardElections
        expr: increase(holdfast_raft_shard_elections_total[10m]) > 5 * (holdfast_node_replicas > 0)
        labels: { severity: warning }
        annotations:
          summary: "The leaders of the shards on {{ $labels.instance }} keep changing; look at disks, CPU and the network."
      - alert: HoldfastTwoClusters
        expr: count by (job) (count by (job, cluster_id) (holdfast_cluster_info)) > 1
        labels: { severity: critical }
        annotations:
          summary: "The nodes of {{ $labels.job }} belong to different clusters; look for one that started empty and alone."
      - alert: HoldfastHistoriesParted
        expr: holdfast_raft_parted_nodes > 0
        labels: { severity: critical }
        annotations:
          summary: "Two nodes hold different acknowledged writes; `holdfast cluster health` names them."
      - alert: HoldfastStoreOutdated
        expr: holdfast_raft_store_outdated == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} runs on an old copy of its store, and cannot be refilled."
      - alert: HoldfastDiskFull
        expr: holdfast_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "Sends are refused; free space or shorten retention."
      - alert: HoldfastDiskFilling
        expr: predict_linear(holdfast_disk_free_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within 4 hours."
      - alert: HoldfastSlowFsync
        expr: histogram_quantile(0.99, rate(holdfast_fsync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "More than 1% of the fsyncs on {{ $labels.instance }} take over 100 ms."
      - alert: HoldfastWritesStalled
        expr: avg_over_time(holdfast_store_stalled[5m]) > 0.5
        labels: { severity: warning }
        annotations:
          summary: "Compaction on {{ $labels.instance }} does not keep up."
      - alert: HoldfastHoldsRefused
        expr: increase(holdfast_hold_refusals_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses pulls; raise --max-held-pulls or --memory."
      - alert: HoldfastOutOfMemory
        expr: increase(holdfast_memory_refusals_total{lane!="holds"}[5m]) > 0 or increase(holdfast_dropped_connections_total{cause="no_room"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses requests or connections for lack of memory; raise --memory."
      - alert: HoldfastCertificateExpiring
        expr: holdfast_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.instance }} has under 14 days left."
      - alert: HoldfastLostWakeUp
        expr: increase(holdfast_sweep_woken_pulls_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A held pull was woken late. This is a bug; please report it."
      - alert: HoldfastGroupFallingBehind
        expr: max by (job, group) (holdfast_group_lag) > 10000 and max by (job, group) (delta(holdfast_group_lag[10m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} messages behind, and losing ground."
      - alert: HoldfastGroupStuck
        expr: max by (job, group) (holdfast_group_lag_seconds) > 900 unless max by (job, group) (holdfast_group_paused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} has not finished a message from {{ $value | humanizeDuration }} ago; `holdfast group info` names it."
      - alert: HoldfastGroupLeftPaused
        expr: max by (job, group) (holdfast_group_paused) == 1 and max by (job, group) (holdfast_group_lag_seconds) > 14400
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is paused, with messages that have waited for over four hours."
      - alert: HoldfastDeadLetters
        expr: max by (job, group) (holdfast_group_dead_letters) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} has {{ $value }} dead letters."
      - alert: HoldfastMessagesMissed
        expr: max by (job, group) (increase(holdfast_group_missed_messages_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Retention has deleted messages that group {{ $labels.group }} had not read."
      - alert: HoldfastTopicHeldBack
        expr: max by (job, group) (holdfast_group_topics_held_back) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} has left messages unread for over 72 hours, which keeps them on the disks."
      - alert: HoldfastMirrorLag
        expr: min by (job, source) (holdfast_mirror_lag_seconds) > 60
        labels: { severity: warning }
        annotations:
          summary: "The copy of {{ $labels.source }} has not been whole for {{ $value | humanizeDuration }}."
      - alert: HoldfastMirrorProblems
        expr: max by (job, source) (holdfast_mirror_problems) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Not all of {{ $labels.source }} is being copied; `holdfast mirror status` tells why."
      - alert: HoldfastLimitReached
        expr: max by (job, limit) (holdfast_limits_reached) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Something is at its limit of {{ $labels.limit }}; `holdfast cluster health` names it."
      - alert: HoldfastFailedLogins
        expr: sum by (job) (increase(holdfast_failed_logins_total[10m])) > 100
        labels: { severity: warning }
        annotations:
          summary: "Logins keep failing; the nodes' logs name the address."
