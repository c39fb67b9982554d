# `promtool test rules`: every alert fires for a node in trouble, and none for a healthy one.
rule_files: [alerts.yml]
tests:
  - name: healthy
    interval: 1m
    input_series:
      - { series: 'up{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_raft_has_leader{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_raft_is_leader{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_raft_replica_reachable{job="holdfast", instance="a", node="2"}', values: 1x30 }
      - { series: 'holdfast_raft_replica_lag_entries{job="holdfast", instance="a", node="3"}', values: 20x30 }
      - { series: 'holdfast_raft_elections_total{job="holdfast", instance="a"}', values: 1x25 2x5 }
      - { series: 'holdfast_cluster_info{job="holdfast", instance="a", cluster_id="1"}', values: 1x30 }
      - { series: 'holdfast_cluster_info{job="holdfast", instance="b", cluster_id="1"}', values: 1x30 }
      - { series: 'holdfast_raft_parted_nodes{job="holdfast", instance="a"}', values: 0x30 }
      - { series: 'holdfast_raft_store_outdated{job="holdfast", instance="a"}', values: 0x30 }
      - { series: 'holdfast_disk_full{job="holdfast", instance="a"}', values: 0x30 }
      - { series: 'holdfast_disk_free_bytes{job="holdfast", instance="a"}', values: 9000-1x30 }
      - { series: 'holdfast_fsync_seconds_bucket{job="holdfast", instance="a", le="0.1"}', values: 0+100x30 }
      - { series: 'holdfast_fsync_seconds_bucket{job="holdfast", instance="a", le="1.0"}', values: 0+100x30 }
      - { series: 'holdfast_fsync_seconds_bucket{job="holdfast", instance="a", le="+Inf"}', values: 0+100x30 }
      - { series: 'holdfast_store_stalled{job="holdfast", instance="a"}', values: 0x29 1 }
      - { series: 'holdfast_hold_refusals_total{job="holdfast", instance="a"}', values: 7x30 }
      - { series: 'holdfast_memory_refusals_total{job="holdfast", instance="a", lane="uploads"}', values: 7x30 }
      - { series: 'holdfast_certificate_expiry_timestamp_seconds{job="holdfast", instance="a", certificate="client"}', values: 1296000x30 }
      - { series: 'holdfast_sweep_woken_pulls_total{job="holdfast", instance="a"}', values: 0x30 }
      - { series: 'holdfast_group_lag{job="holdfast", instance="a", group="g"}', values: 90000-100x30 }
      - { series: 'holdfast_group_lag_seconds{job="holdfast", instance="a", group="g"}', values: 600x30 }
      - { series: 'holdfast_group_lag_seconds{job="holdfast", instance="a", group="p"}', values: 3600x30 }
      - { series: 'holdfast_group_paused{job="holdfast", instance="a", group="p"}', values: 1x30 }
      - { series: 'holdfast_group_dead_letters{job="holdfast", instance="a", group="g"}', values: 0x30 }
      - { series: 'holdfast_group_missed_messages_total{job="holdfast", instance="a", group="g"}', values: 7x30 }
      - { series: 'holdfast_group_topics_held_back{job="holdfast", instance="a", group="g"}', values: 0x30 }
      - { series: 'holdfast_limits_reached{job="holdfast", instance="a", limit="unacked"}', values: 0x30 }
      - { series: 'holdfast_failed_logins_total{job="holdfast", instance="a"}', values: 0+1x30 }
      - { series: 'holdfast_mirror_lag_seconds{job="holdfast", instance="a", source="s"}', values: 1x30 }
      - { series: 'holdfast_mirror_problems{job="holdfast", instance="a", source="s"}', values: 0x30 }
      - { series: 'holdfast_shards_leaderless{job="holdfast", instance="a"}', values: 0x30 }
      - { series: 'holdfast_shards_leaderless{job="holdfast", instance="b"}', values: 12x30 }
      - { series: 'holdfast_shards_degraded{job="holdfast", instance="a"}', values: 0x15 4x15 }
      - { series: 'holdfast_node_draining{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_node_replicas{job="holdfast", instance="a"}', values: 40-1x30 }
      - { series: 'holdfast_shard_applied_index{job="holdfast", instance="a", shard="1"}', values: 900000+900000x30 }
      - { series: 'holdfast_shard_applied_index{job="holdfast", instance="b", shard="1"}', values: 1+900000x30 }
      - { series: 'holdfast_shard_applied_index{job="holdfast", instance="c", shard="1"}', values: 0x30 }
      - { series: 'holdfast_raft_shard_elections_total{job="holdfast", instance="a"}', values: 0+2x30 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: []
  - name: in trouble
    interval: 1m
    input_series:
      - { series: 'up{job="holdfast", instance="a"}', values: 0x30 }
      - { series: 'holdfast_raft_has_leader{job="holdfast", instance="a"}', values: 0x30 }
      - { series: 'holdfast_raft_is_leader{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_raft_replica_reachable{job="holdfast", instance="a", node="2"}', values: 0x30 }
      - { series: 'holdfast_raft_replica_lag_entries{job="holdfast", instance="a", node="3"}', values: 20000x30 }
      - { series: 'holdfast_raft_elections_total{job="holdfast", instance="a"}', values: 0+1x30 }
      - { series: 'holdfast_cluster_info{job="holdfast", instance="a", cluster_id="1"}', values: 1x30 }
      - { series: 'holdfast_cluster_info{job="holdfast", instance="b", cluster_id="2"}', values: 1x30 }
      - { series: 'holdfast_raft_parted_nodes{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_raft_store_outdated{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_disk_full{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_disk_free_bytes{job="holdfast", instance="a"}', values: 9000-100x30 }
      - { series: 'holdfast_fsync_seconds_bucket{job="holdfast", instance="a", le="0.1"}', values: 0+90x30 }
      - { series: 'holdfast_fsync_seconds_bucket{job="holdfast", instance="a", le="1.0"}', values: 0+100x30 }
      - { series: 'holdfast_fsync_seconds_bucket{job="holdfast", instance="a", le="+Inf"}', values: 0+100x30 }
      - { series: 'holdfast_store_stalled{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_hold_refusals_total{job="holdfast", instance="a"}', values: 0+1x30 }
      - { series: 'holdfast_memory_refusals_total{job="holdfast", instance="a", lane="uploads"}', values: 0+1x30 }
      - { series: 'holdfast_certificate_expiry_timestamp_seconds{job="holdfast", instance="a", certificate="client"}', values: 1123200x30 }
      - { series: 'holdfast_sweep_woken_pulls_total{job="holdfast", instance="a"}', values: 0x10 1x20 }
      - { series: 'holdfast_group_lag{job="holdfast", instance="a", group="g"}', values: 20000+100x30 }
      - { series: 'holdfast_group_lag_seconds{job="holdfast", instance="a", group="g"}', values: 0+60x30 }
      - { series: 'holdfast_group_lag_seconds{job="holdfast", instance="a", group="p"}', values: 20000x30 }
      - { series: 'holdfast_group_paused{job="holdfast", instance="a", group="p"}', values: 1x30 }
      - { series: 'holdfast_group_dead_letters{job="holdfast", instance="a", group="g"}', values: 3x30 }
      - { series: 'holdfast_group_missed_messages_total{job="holdfast", instance="a", group="g"}', values: 0x10 490x20 }
      - { series: 'holdfast_group_topics_held_back{job="holdfast", instance="a", group="g"}', values: 1x30 }
      - { series: 'holdfast_limits_reached{job="holdfast", instance="a", limit="unacked"}', values: 1x30 }
      - { series: 'holdfast_failed_logins_total{job="holdfast", instance="a"}', values: 0+60x30 }
      - { series: 'holdfast_mirror_lag_seconds{job="holdfast", instance="a", source="s"}', values: 0+60x30 }
      - { series: 'holdfast_mirror_problems{job="holdfast", instance="a", source="s"}', values: 1x30 }
      - { series: 'holdfast_shards_leaderless{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_shards_degraded{job="holdfast", instance="a"}', values: 4x30 }
      - { series: 'holdfast_node_draining{job="holdfast", instance="a"}', values: 1x30 }
      - { series: 'holdfast_node_replicas{job="holdfast", instance="a"}', values: 4x30 }
      - { series: 'holdfast_shard_applied_index{job="holdfast", instance="a", shard="1"}', values: 100+100x30 }
      - { series: 'holdfast_shard_applied_index{job="holdfast", instance="b", shard="1"}', values: 100+10x30 }
      - { series: 'holdfast_raft_shard_elections_total{job="holdfast", instance="a"}', values: 0+3x30 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: [{ labels: '{}', value: 31 }]
