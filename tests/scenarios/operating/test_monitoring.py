"""The alert rules and the dashboard in share/monitoring/."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from harness import PENSTOCK, STOCK, Roles
from harness.guest import CACHE

FOLDER = Path(__file__).resolve().parents[3] / "share/monitoring"
RULES = (FOLDER / "alerts.yml").read_text()
DAY = 86400
REFUSED = 'logins_refused_total{reason="%s"}'
BUCKET = 'login_duration_seconds_bucket{le="%s"}'

# An alert, its labels and summary, series that must set it off by minute 40, and like ones that
# must set off none. Values are as promtool takes them: the first, a step, and how many minutes.
CASES = [
    ("Down", {"severity": "critical"}, "vpn does not answer", {"up": "0x40"}, {"up": "1x38 0 0"}),
    ("ExpiresSoon", {"severity": "warning", "of": "ca"}, "vpn: the ca has 29 days left",
     {'expiry_time_seconds{of="ca"}': f"{29 * DAY}x40"},
     {'expiry_time_seconds{of="ca"}': f"{31 * DAY}x40"}),
    ("Expires", {"severity": "critical", "of": "crl"}, "vpn: the crl has 6 days left",
     {'expiry_time_seconds{of="crl"}': f"{6 * DAY}x40"},
     {'expiry_time_seconds{of="crl"}': f"{6 * DAY}x38 {180 * DAY} {180 * DAY}"}),
    ("RevocationListUnusable", {"severity": "critical"},
     "vpn cannot read its revocation list, and lets nobody new in",
     {"crl_usable": "0x40"}, {"crl_usable": "1x40"}),
    ("PoolNearlyFull", {"severity": "warning"}, "vpn uses 95% of its pool",
     {"pool_used_addresses": "95x40", "pool_addresses": "100x40"},
     {"pool_used_addresses": "89x40", "pool_addresses": "100x40"}),
    ("NearlyFull", {"severity": "warning"}, "vpn has 90% of max-clients",
     {"clients": "9x40", "max_clients": "10x40"}, {"clients": "8x40", "max_clients": "10x40"}),
    ("TurnsClientsAway", {"severity": "critical", "reason": "pool_empty"},
     "vpn refuses logins for a fault of its own: pool_empty",
     {REFUSED % "pool_empty": "0x37 1 1 1"},
     {REFUSED % "pool_empty": "5x40", REFUSED % "expired": "0x37 1 1 1"}),
    ("MostLoginsFail", {"severity": "warning"}, "vpn refuses more logins than it accepts",
     {REFUSED % "password": "0+3x40", "login_duration_seconds_count": "0+1x40"},
     {REFUSED % "password": "0+3x40", REFUSED % "wrong_key": "0+900x40",
      "login_duration_seconds_count": "0+4x40"}),
    ("LoginsSlow", {"severity": "warning"}, "vpn: a tenth of the logins take over 10 s",
     {BUCKET % 10: "0+8x40", BUCKET % 30: "0+10x40", BUCKET % "+Inf": "0+10x40"},
     {BUCKET % 10: "0+19x40", BUCKET % 30: "0+20x40", BUCKET % "+Inf": "0+20x40"}),
    ("ScriptsQueue", {"severity": "warning"}, "vpn: logins queue behind scripts",
     {"scripts_waiting": "3x40", "script_wait_seconds": "8x40"},
     {"scripts_waiting": "0x40", "script_wait_seconds": "8x40"}),
    ("ProcessRestarted", {"severity": "warning", "process": "control"},
     "vpn has had to replace its control process",
     {'restarts_total{process="control"}': "0x37 1 1 1"},
     {'restarts_total{process="control"}': "0 1x39"}),
    ("PortDown", {"severity": "warning", "port": "eth0"}, "vpn: the link of eth0 is down",
     {'port_up{port="eth0"}': "0x40"}, {'port_up{port="eth0"}': "1x40"}),
    ("CoreSaturated", {"severity": "warning", "core": "0"}, "vpn: worker 0 is saturated",
     {'core_busy_seconds_total{core="0"}': "0+57x40"},
     {'core_busy_seconds_total{core="0"}': "0+45x40"}),
]


def promtool(*words, **options):
    done = subprocess.run([shutil.which("promtool") or CACHE / "promtool", *words], text=True,
                          capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_when_it_should_and_not_otherwise(tmp_path):
    assert re.findall(r"alert: Penstock(\w+)", RULES) == [case[0] for case in CASES]
    series, checks = [], []
    for alert, labels, summary, bad, good in CASES:
        for instance, values_by_name in (alert, bad), (f"not-{alert}", good):
            for name, values in values_by_name.items():
                metric, _, own = name.rstrip("}").partition("{")
                metric = metric if metric == "up" else f"penstock_{metric}"
                series.append({"series": f'{metric}{{instance="{instance}",job="penstock",{own}}}',
                               "values": values})
        checks.append({"eval_time": "40m", "alertname": f"Penstock{alert}", "exp_alerts": [
            {"exp_labels": {"instance": alert, "job": "penstock", **labels},
             "exp_annotations": {"summary": summary.replace("vpn", alert)}}]})
    (tmp_path / "tests.yml").write_text(json.dumps({
        "rule_files": [str(FOLDER / "alerts.yml")],
        "tests": [{"interval": "1m", "input_series": series, "alert_rule_test": checks}]}))
    promtool("test", "rules", tmp_path / "tests.yml")


def test_every_query_names_what_a_running_daemon_has(lab):
    server = lab.tunnel(Roles(PENSTOCK, STOCK), "crl-verify keys/crl.pem").server
    page = server.ctl("metrics").stdout
    promtool("check", "metrics", input=page)
    labels = {name: {"instance", *re.findall(r'(\w+)="', rest)}
              for name, rest in re.findall(r"^(penstock_\w+)(.*)", page, re.M)}

    dashboard = json.loads((FOLDER / "dashboard.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    queries = [f"{target['expr']} {target['legendFormat']}" for target in targets]
    queries += [dashboard["templating"]["list"][1]["query"], *RULES.split("- alert:")[2:]]
    assert len(queries) > 25
    for query in queries:
        names = re.findall(r"\bpenstock_\w+", query)
        assert names and set(names) <= labels.keys(), query
        used = re.findall(r"(?:by \(|without \(|\$labels\.|\{\{(?=\w))(\w+)", query)
        used += re.findall(r"(\w+)[=!]~", query)
        assert set(used) <= {label for name in names for label in labels[name]}, query
    for reason in "|".join(re.findall(r'reason[=!]~"(.*?)"', RULES)).split("|"):
        assert f'penstock_logins_refused_total{{reason="{reason}"}}' in page

    as_rules = [{"record": f"query{number}",
                 "expr": target["expr"].replace("$__rate_interval", "5m")}
                for number, target in enumerate(targets)]
    promtool("check", "rules", lab.write("queries.yml", json.dumps(
        {"groups": [{"name": "dashboard", "rules": as_rules}]})))
