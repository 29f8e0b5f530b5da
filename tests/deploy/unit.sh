#!/usr/bin/env bash
# The package under a running systemd, as root in a throwaway machine that has /tidemill.deb and Mosquitto installed.
set -euo pipefail
trap 'echo "unit: failed at line $LINENO"; journalctl --no-pager -n 30 -u tidemill' ERR
[[ $(systemd-detect-virt --vm) == qemu && $0 == /unit.sh ]]
rm /usr/sbin/policy-rc.d

await_ready() {
  for _ in {1..300}; do
    [[ $(tidemill status --json 2>/dev/null) == *'"ready":true'* ]] && return
    sleep 0.1
  done
  return 1
}

systemd-analyze verify tidemill.service
systemd-analyze security --threshold=25 tidemill.service | tail -n 1
[[ $(systemctl is-enabled tidemill || true) == disabled ]]
systemctl start mosquitto
systemctl enable --now tidemill
await_ready
tidemill simulate --via mqtt --qos 1 --devices 10 --rate 100 --seconds 2
tidemill checkpoint

# A reload applies a sound file in the same process, and fails for a wrong one.
before=$(systemctl show --value -p MainPID tidemill)
sed -i 's|tidemill/boiler/|tidemill/moved/|' /etc/tidemill/tidemill.toml
systemctl reload tidemill
timeout 30 sh -c 'until tidemill status --json | grep -q tidemill/moved/; do sleep 0.1; done'
echo nonsense >>/etc/tidemill/tidemill.toml
systemctl reload tidemill && false
sed -i '$d' /etc/tidemill/tidemill.toml
[[ $(systemctl show --value -p MainPID tidemill) == "$before" ]]

# An upgrade restarts it, and keeps the model and the configuration.
first=$(systemctl show --value -p MainPID tidemill)
[[ $(stat -c %U "/proc/$first") == tidemill ]]
grep -q '^Seccomp:\s*2' "/proc/$first/status"
echo '# edited' >>/etc/tidemill/tidemill.toml
dpkg -i /tidemill.deb
await_ready
[[ $(systemctl show --value -p MainPID tidemill) != "$first" && $(tidemill status --json) == *'"samples":200,'* ]]
grep -qx '# edited' /etc/tidemill/tidemill.toml

dpkg --purge tidemill
[[ $(systemctl is-active tidemill || true) == inactive && -d /var/lib/tidemill/models/boiler && ! -e /etc/tidemill ]]
echo "unit: passed"
