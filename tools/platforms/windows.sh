#!/bin/bash
# windows.sh FOLDER makes FOLDER/python, which is CPython for Windows under Wine. It needs Debian 12 on x86-64,
# and micromamba. Wine is evidence about Windows, and not proof.
source "$(dirname "$0")/common.sh"

unpack root amd64 wine64
sed -i "s|=/usr/lib/wine|=$HERE/root/usr/lib/wine|" root/usr/lib/wine/wineserver
cp root/usr/x86_64-w64-mingw32/lib/zlib1.dll root/usr/lib/x86_64-linux-gnu/wine/x86_64-windows/
# Its last steps are Windows programs, which may fail here.
micromamba create --yes --quiet --root-prefix "$HERE/mamba" --prefix "$HERE/py" --platform win-64 \
  --channel conda-forge --no-pyc python=3.11 || test -f py/python.exe
# pip reads markers as for this machine, and so omits colorama. A later safetensors needs a DLL that Wine 8 lacks.
install_wheels py/Lib/site-packages --platform win_amd64 colorama safetensors==0.4.2
mkdir -p home

cat > python <<EOF
#!/bin/bash
set -o pipefail
export HOME="$HERE/home" XDG_RUNTIME_DIR="$HERE/home" WINEPREFIX="$HERE/prefix" WINEPATH="Z:$HERE/py/Library/bin"
export WINESERVER="$HERE/root/usr/lib/wine/wineserver64" WINELOADER="$HERE/root/usr/lib/wine/wine64" WINEDEBUG=-all
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml=;winemenubuilder.exe=d;winedbg.exe=d"
export LD_LIBRARY_PATH="$HERE/root/usr/lib/x86_64-linux-gnu"
export PYTHONPYCACHEPREFIX="Z:$HERE/bytecode"
# Python does not start unless its standard streams are pipes.
: | "\$WINELOADER" "$HERE/py/python.exe" "\$@" 2>&1 | cat
EOF
chmod +x python
