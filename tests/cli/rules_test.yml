# SPDX-License-Identifier: LGPL-2.1-or-later
# For `promtool test rules`. Each rule stays quiet, fires, and ends. A value is a minute.
rule_files:
  - ../../packaging/monitoring/famfs.rules.yml
evaluation_interval: 1m

tests:
  # Two hosts see it, and make one alert. Its namesake and a short stall make none.
  - interval: 1m
    input_series:
      - series: famfs_host_state{instance="x",uuid="u",host="b",slot="1",state="silent"}
        values: 0 1 0 0 1 1 1 1 0
      - series: famfs_host_state{instance="y",uuid="u",host="b",slot="1",state="silent"}
        values: 0 0 0 0 1 1 1 1 0
      - series: famfs_host_state{instance="x",uuid="u",host="b",slot="2",state="silent"}
        values: 0+0x8
      - series: famfs_host_state{instance="x",uuid="u",host="b",slot="2",state="joined"}
        values: 1+0x8
    alert_rule_test:
      - { eval_time: 1m, alertname: FamfsHostSilent }
      - eval_time: 6m
        alertname: FamfsHostSilent
        exp_alerts:
          - exp_labels: { severity: critical, uuid: u, host: b, slot: "1" }
            exp_annotations:
              summary: Host b is silent, and keeps its locks and space.
              description: Make it go on; or make sure that it is off, and run famfs hosts evict.
      - { eval_time: 8m, alertname: FamfsHostSilent }

  - interval: 1m
    input_series:
      - series: famfs_pool_problems{instance="x",uuid="u",pool="/p",kind="full"}
        values: 0 1+0x6 0
      - series: famfs_pool_problems{instance="y",uuid="u",pool="/q",kind="full"}
        values: 0 1+0x6 0
      - series: famfs_pool_problems{instance="x",uuid="v",pool="/r",kind="silent_host"}
        values: 1+0x8
    alert_rule_test:
      - { eval_time: 5m, alertname: FamfsPoolFull }
      - eval_time: 6m
        alertname: FamfsPoolFull
        exp_alerts:
          - exp_labels: { severity: warning, uuid: u }
            exp_annotations:
              summary: Less than a tenth of pool u is available.
              description: Remove files. famfs status shows who uses and who pins the space.
      - { eval_time: 8m, alertname: FamfsPoolFull }
      - { eval_time: 6m, alertname: FamfsDamage }

  - interval: 1m
    input_series:
      - series: famfs_pool_problems{uuid="u",pool="/p",kind="damage"}
        values: 0 1 0 0
      - series: famfs_pool_problems{uuid="u",pool="/p",kind="damaged_host"}
        values: 0 0 1 0
    alert_rule_test:
      - { eval_time: 0m, alertname: FamfsDamage }
      - eval_time: 1m
        alertname: FamfsDamage
        exp_alerts: &damage
          - exp_labels: { severity: critical, uuid: u, pool: /p }
            exp_annotations:
              summary: Metadata of /p is damaged.
              description: Run famfs fsck --repair.
      - { eval_time: 2m, alertname: FamfsDamage, exp_alerts: *damage }
      - { eval_time: 3m, alertname: FamfsDamage }

  - interval: 1m
    input_series:
      - series: famfs_pool_problems{uuid="u",pool="/p",kind="missing_device"}
        values: 0 1 0
      - series: famfs_pool_problems{uuid="u",pool="/p",kind="leaving_device"}
        values: 0 1+0x61 0
    alert_rule_test:
      - { eval_time: 0m, alertname: FamfsDeviceMissing }
      - eval_time: 1m
        alertname: FamfsDeviceMissing
        exp_alerts:
          - exp_labels: { severity: critical, uuid: u, pool: /p, kind: missing_device }
            exp_annotations:
              summary: A host lacks a device of /p, and the files there fail.
              description: famfs status on that host says which.
      - { eval_time: 2m, alertname: FamfsDeviceMissing }
      - { eval_time: 60m, alertname: FamfsRemovalUnfinished }
      - eval_time: 61m
        alertname: FamfsRemovalUnfinished
        exp_alerts:
          - exp_labels: { severity: warning, uuid: u }
            exp_annotations:
              summary: A device of pool u has been leaving for an hour.
              description: Run famfs device remove again. It names what it waits for.
      - { eval_time: 63m, alertname: FamfsRemovalUnfinished }

  # The count stays, and the alert does not.
  - interval: 1m
    input_series:
      - series: famfs_mount_damage_met_total{mountpoint="/m"}
        values: 0 0 3+0x70
    alert_rule_test:
      - { eval_time: 1m, alertname: FamfsDamageMet }
      - eval_time: 2m
        alertname: FamfsDamageMet
        exp_alerts:
          - exp_labels: { severity: critical, mountpoint: /m }
            exp_annotations:
              summary: Requests on /m have met damage in the last hour.
              description: Run famfs fsck and famfs scrub.
      - { eval_time: 70m, alertname: FamfsDamageMet }

  - interval: 1m
    input_series:
      - series: famfs_pool_up{pool="/p"}
        values: 1 0 0 0 1
      - series: famfs_pool_up{pool="/q"}
        values: 1+0x4
    alert_rule_test:
      - { eval_time: 2m, alertname: FamfsPoolUnreadable }
      - eval_time: 3m
        alertname: FamfsPoolUnreadable
        exp_alerts:
          - exp_labels: { severity: critical, pool: /p }
            exp_annotations:
              summary: /p can't be read.
              description: famfs status on that host gives the cause.
      - { eval_time: 4m, alertname: FamfsPoolUnreadable }

  # Each mount has one problem, and gets only that one's alert.
  - interval: 1m
    input_series:
      - series: famfs_mount_problems{mountpoint="/frozen",kind="no_answer"}
        values: 0 1 1 1 0
      - series: famfs_mount_problems{mountpoint="/evicted",kind="failed"}
        values: 0 1 1 1 0
      - series: famfs_mount_problems{mountpoint="/unkept",kind="no_keeper"}
        values: 0 1 1 1 0
    alert_rule_test:
      - { eval_time: 2m, alertname: FamfsServerNotAnswering }
      - eval_time: 3m
        alertname: FamfsServerNotAnswering
        exp_alerts:
          - exp_labels: { severity: critical, mountpoint: /frozen, kind: no_answer }
            exp_annotations:
              summary: The server of /frozen does not answer.
              description: famfs status on that host gives the next step.
      - { eval_time: 4m, alertname: FamfsServerNotAnswering }
      - { eval_time: 0m, alertname: FamfsMountFailed }
      - eval_time: 3m
        alertname: FamfsMountFailed
        exp_alerts:
          - exp_labels: { severity: critical, mountpoint: /evicted, kind: failed }
            exp_annotations:
              summary: /evicted has failed.
              description: Its host was evicted, or its pool reformatted or damaged. Mount it again.
      - { eval_time: 4m, alertname: FamfsMountFailed }
      - { eval_time: 2m, alertname: FamfsKeeperGone }
      - eval_time: 3m
        alertname: FamfsKeeperGone
        exp_alerts:
          - exp_labels: { severity: warning, mountpoint: /unkept, kind: no_keeper }
            exp_annotations:
              summary: Nothing would restart the server of /unkept.
              description: Mount it again when you can.
      - { eval_time: 4m, alertname: FamfsKeeperGone }

  # One timer stops for a while, one runs, and another program's file is old.
  - interval: 1m
    input_series:
      - series: node_textfile_mtime_seconds{instance="x",file="/dir/famfs.prom"}
        values: 0+0x9 600
      - series: node_textfile_mtime_seconds{instance="y",file="famfs.prom"}
        values: 0+60x10
      - series: node_textfile_mtime_seconds{instance="y",file="/dir/other.prom"}
        values: 0+0x10
    alert_rule_test:
      - { eval_time: 7m, alertname: FamfsMetricsStale }
      - eval_time: 9m
        alertname: FamfsMetricsStale
        exp_alerts:
          - exp_labels: { severity: warning, instance: x, file: /dir/famfs.prom }
            exp_annotations:
              summary: The metrics of famfs are more than five minutes old.
              description: See systemctl status famfs-metrics.timer famfs-metrics.service.
      - { eval_time: 10m, alertname: FamfsMetricsStale }
