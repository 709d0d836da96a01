# SPDX-License-Identifier: LGPL-2.1-or-later
# Alerts on the metrics of `famfs status --prometheus`. Every host reports on the whole pool, so
# a pool's alerts are taken together by its UUID. Each `for` spans several runs of the timer.
groups:
  - name: famfs
    rules:
      - alert: FamfsHostSilent
        expr: max by (uuid, host, slot) (famfs_host_state{state="silent"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Host {{ $labels.host }} is silent, and keeps its locks and space.
          description: Make it go on; or make sure that it is off, and run famfs hosts evict.

      - alert: FamfsPoolFull
        expr: max by (uuid) (famfs_pool_problems{kind="full"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Less than a tenth of pool {{ $labels.uuid }} is available.
          description: Remove files. famfs status shows who uses and who pins the space.

      # A pool that no longer opens has no UUID, and then only its path names it.
      - alert: FamfsDamage
        expr: max by (uuid, pool) (famfs_pool_problems{kind=~"damage|damaged_host"}) > 0
        labels:
          severity: critical
        annotations:
          summary: Metadata of {{ $labels.pool }} is damaged.
          description: Run famfs fsck --repair.

      - alert: FamfsDeviceMissing
        expr: famfs_pool_problems{kind="missing_device"} > 0
        labels:
          severity: critical
        annotations:
          summary: A host lacks a device of {{ $labels.pool }}, and the files there fail.
          description: famfs status on that host says which.

      - alert: FamfsRemovalUnfinished
        expr: max by (uuid) (famfs_pool_problems{kind="leaving_device"}) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A device of pool {{ $labels.uuid }} has been leaving for an hour.
          description: Run famfs device remove again. It names what it waits for.

      - alert: FamfsDamageMet
        expr: increase(famfs_mount_damage_met_total[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: Requests on {{ $labels.mountpoint }} have met damage in the last hour.
          description: Run famfs fsck and famfs scrub.

      - alert: FamfsPoolUnreadable
        expr: famfs_pool_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.pool }} can't be read."
          description: famfs status on that host gives the cause.

      - alert: FamfsServerNotAnswering
        expr: famfs_mount_problems{kind="no_answer"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The server of {{ $labels.mountpoint }} does not answer.
          description: famfs status on that host gives the next step.

      - alert: FamfsMountFailed
        expr: famfs_mount_problems{kind="failed"} > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.mountpoint }} has failed."
          description: Its host was evicted, or its pool reformatted or damaged. Mount it again.

      - alert: FamfsKeeperGone
        expr: famfs_mount_problems{kind="no_keeper"} > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Nothing would restart the server of {{ $labels.mountpoint }}.
          description: Mount it again when you can.

      # The collector goes on serving an old file, so every other rule would stay quiet.
      - alert: FamfsMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?famfs\\.prom"} > 300
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The metrics of famfs are more than five minutes old.
          description: See systemctl status famfs-metrics.timer famfs-metrics.service.
