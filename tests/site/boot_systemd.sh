#!/bin/sh
# Becomes systemd, as process 1 of fresh namespaces that see the machine read-only and have no
# network. Arguments: a folder with units/, etc/ and bin/, Python's prefix, its packages, the source.
set -eu
[ $$ = 1 ]
work=$1
mount --make-rprivate /
mount -t tmpfs tmpfs /opt
mkdir /opt/marl /opt/python /opt/packages /opt/source
mount --bind "$work" /opt/marl
mount --bind -o ro "$2" /opt/python
mount --bind -o ro "$3" /opt/packages
mount --bind -o ro "$4" /opt/source
mount -t overlay overlay -o "lowerdir=/opt/marl/etc:/etc" /etc
for folder in /run /tmp /var; do mount -t tmpfs -o mode=755 tmpfs $folder; done
mkdir /var/lib /var/tmp /run/dev
mount -t tmpfs -o mode=755 tmpfs /run/dev
for device in null zero full random urandom tty; do cp -a /dev/$device /run/dev/; done
mkdir /run/dev/shm /run/dev/pts
ln -s pts/ptmx /run/dev/ptmx
mount --move /run/dev /dev
mount -t proc proc /proc
mount --bind -o ro /proc/sys /proc/sys
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -o remount,bind,ro /
ip link set lo up
cd /
exec env -i container=marl-test SYSTEMD_UNIT_PATH=/opt/marl/units /lib/systemd/systemd --unit=sysinit.target
