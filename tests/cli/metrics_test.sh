#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# The file that the timer writes, and the alert rules.
. "$(dirname "$0")/lib.sh"
need promtool
write_metrics=$TOP/packaging/monitoring/write-metrics
rules=$TOP/packaging/monitoring/famfs.rules.yml

promtool check rules "$rules"
promtool test rules "$TOP/tests/cli/rules_test.yml"
same "$(sed -n 's/.*- alert: //p' "$rules" | sort)" \
	"$(sed -n 's/.*alertname: \([A-Za-z]*\).*/\1/p' "$TOP/tests/cli/rules_test.yml" | sort -u)"

new_pool 32M
mkdir out
(umask 077 && "$write_metrics" out/famfs.prom pool)
same "$(stat -c %a out/famfs.prom)" 644
grep -q '^famfs_pool_up{.*} 1$' out/famfs.prom

# A problem is news to publish, and a reader of the old file keeps all of it.
cp out/famfs.prom first
exec {reader}<out/famfs.prom
"$write_metrics" out/famfs.prom absent
grep -q '^famfs_pool_up{.*} 0$' out/famfs.prom
cmp first - <&$reader

# Output that is cut short is not.
cp out/famfs.prom second
exits 1 'did not finish' bash -c 'ulimit -f 1 && "$@"' - "$write_metrics" out/famfs.prom pool
exits 1 'did not finish' "$write_metrics" out/famfs.prom --bogus
cmp second out/famfs.prom
same "$(ls -A out)" famfs.prom
