#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Prometheus scrapes the metrics through node_exporter, and real trouble raises its alerts.
top=$(realpath "$(dirname "$0")/../..")
# With a loopback of its own, its ports are free and nothing else can be reached.
if [[ $EUID = 0 && -z ${ISOLATED:-} ]]; then
	"$top/scripts/deps" curl iproute2 jq prometheus prometheus-node-exporter || exit
	ISOLATED=1 exec unshare --net "$0"
fi
. "$(dirname "$0")/../cli/lib.sh"
. "$TOP/tests/cli/status_lib.sh"
need_root 'for a network namespace'
need curl ip prometheus prometheus-node-exporter
ip link set lo up

query() { # EXPRESSION FILTER
	curl -sf --noproxy '*' http://127.0.0.1:9090/api/v1/query --data-urlencode "query=$1" |
		jq -r "[.data.result[] | $2] | unique | join(\" \")"
}

value_is() { # EXPRESSION VALUE
	[ "$(query "$1" '.value[1]' || true)" = "$2" ]
}

firing() { # ALERTS
	[ "$(query 'ALERTS{alertstate="firing"}' .metric.alertname)" = "$1" ]
}

publish() {
	alone "$TOP/packaging/monitoring/write-metrics" "$T/textfiles/famfs.prom"
}

# Two mounts of one pool, and a second pool whose names are no text.
two_hosts 64M
odd=$'odd "\\\xff\nname'
famfs mkfs -q -s 32M -L "$odd" "$odd.pool"
mkdir "$odd" textfiles
on "$odd" famfs mount --fuse "$odd.pool" "$T/$odd" >/dev/null
echo data >a/a-name-to-find
publish

# The rules as they are shipped, with seconds for minutes.
sed -E 's/^( +for: [0-9]+)m$/\1s/' "$TOP/packaging/monitoring/famfs.rules.yml" >rules.yml
cat >prometheus.yml <<'END'
global: { scrape_interval: 1s, evaluation_interval: 1s }
rule_files: [rules.yml]
scrape_configs:
  - job_name: node
    static_configs: [{ targets: ["127.0.0.1:9100"] }]
END
prometheus-node-exporter --web.listen-address=127.0.0.1:9100 --collector.disable-defaults \
	--collector.textfile --collector.textfile.directory="$T/textfiles" 2>exporter.log &
prometheus --web.listen-address=127.0.0.1:9090 --config.file=prometheus.yml \
	--storage.tsdb.path=tsdb 2>prometheus.log &

eventually value_is 'sum(famfs_mount_up)' 3
value_is 'sum(famfs_pool_up)' 2
value_is node_textfile_scrape_error 0
value_is 'count({__name__=~"famfs_.*"})' "$(grep -c ^famfs_ textfiles/famfs.prom)"
value_is "famfs_pool_used_bytes{pool=\"$T/pool\"}" "$(df_of used)"
value_is "histogram_quantile(0.5, famfs_mount_commit_duration_seconds_bucket{mountpoint=\"$T/a\"})
	> bool 0" 1
firing ''

freeze "$(famfs status --json b | jq .server_pid)"
publish
eventually firing 'FamfsHostSilent FamfsServerNotAnswering'
same "$(query 'ALERTS{alertname="FamfsHostSilent"}' .metric.host)" b
famfs hosts evict pool b >/dev/null
thaw
eventually eval '! ls b &>/dev/null'
publish
eventually firing FamfsMountFailed
famfs umount b

famfs creat -s $(($(df_of free) - (4 << 20))) a/large
scribble "$(grep -abo a-name-to-find pool | sed -n '$s/:.*//p')"
publish
eventually firing 'FamfsDamage FamfsPoolFull'
rm a/large
exits 1 repaired famfs fsck --repair pool
publish
eventually firing ''

touch -d '6 minutes ago' textfiles/famfs.prom
eventually firing FamfsMetricsStale
same "$(grep level=error exporter.log || true)" ''
