# Runs once inside the guest's new root.
echo guest >/etc/hostname
echo '127.0.0.1 localhost guest' >/etc/hosts
: >/etc/resolv.conf

mkdir -p /opt/writ
cat >/etc/fstab <<END
/dev/vda / ext4 defaults 0 0
/dev/vdb /opt/writ ext4 defaults 0 0
/dev/vdc /opt/writ/node_modules ext4 ro 0 0
END
ln -s /opt/writ/bin/node /opt/writ/bin/temporal /usr/local/bin/
ln -s /opt/writ/dist/cli/main.js /usr/local/bin/writ

# Emulation on a busy machine is slower than systemd's defaults allow for.
printf '[Manager]\nDefaultTimeoutStartSec=30min\nDefaultDeviceTimeoutSec=30min\n' >>/etc/systemd/system.conf
systemctl mask serial-getty@ttyS0.service getty.target apt-daily.timer apt-daily-upgrade.timer \
  e2scrub_reap.service e2scrub_all.timer fstrim.timer dpkg-db-backup.timer

# Root logs in as each user over SSH, on the guest's loopback.
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
printf 'StrictHostKeyChecking no\nLogLevel ERROR\nKexAlgorithms curve25519-sha256\n' >/root/.ssh/config
for user in alice bob carol; do
  useradd --create-home --shell /bin/sh "$user"
  install -d -o "$user" -m 700 "/home/$user/.ssh"
  install -o "$user" /root/.ssh/id_ed25519.pub "/home/$user/.ssh/authorized_keys"
done

# The shell through which guest.js gives commands.
cat >/etc/systemd/system/control.service <<END
[Unit]
After=ssh.service systemd-user-sessions.service systemd-logind.service
[Service]
ExecStart=/bin/sh -c 'exec <>/dev/virtio-ports/control >&0 2>&0; echo ready; exec sh'
Restart=always
RestartSec=2
OOMPolicy=continue
[Install]
WantedBy=multi-user.target
END
systemctl enable control.service
