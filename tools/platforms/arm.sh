#!/bin/bash
# arm.sh FOLDER makes FOLDER/python, which is CPython for AArch64 under QEMU. It needs Debian 12 on x86-64.
# QEMU_CPU picks the processor. Emulation is some 30 times slower, so it shows values, and not speed.
source "$(dirname "$0")/common.sh"

unpack qemu amd64 qemu-user-static
unpack root arm64 python3.11 libstdc++6 zlib1g
install_wheels root/usr/lib/python3/dist-packages --platform=manylinux{2014,_2_27,_2_28}_aarch64
"${PYTHON:-python3}" -m compileall -qq root/usr/lib/python3.11  # far quicker here than there

# With -0, sys.executable is this script, so that child processes are emulated too.
cat > python <<EOF
#!/bin/sh
exec "$HERE/qemu/usr/bin/qemu-aarch64-static" -cpu "\${QEMU_CPU:-neoverse-n1}" -L "$HERE/root" -0 "$HERE/python" \\
  -E PYTHONHOME="$HERE/root/usr" "$HERE/root/usr/bin/python3.11" "\$@"
EOF
chmod +x python
