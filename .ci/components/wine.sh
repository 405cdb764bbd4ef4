# Wine, and a Windows Python with the libraries, for tests/run-windows.
debian_package wine64
debian_package binutils
windows_home="${COMPONENTS:-${XDG_CACHE_HOME:-$HOME/.cache}/hostcore-components}/windows"
if [ ! -f "$windows_home/python/bcryptprimitives.dll" ]; then
  micromamba create -q -y -p "$windows_home/python" -c conda-forge --platform win-64 python=3.11
  rm -r "$windows_home/python/lib" # Laid out for Linux, and to Wine the same name as Lib.
  # Unlike pip, uv can choose the dependencies of another system.
  python3 -m venv "$windows_home/uv"
  "$windows_home/uv/bin/pip" install -q uv
  # Extensions written in Rust need this function, which Wine 8 has only under an older name.
  printf 'LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$windows_home/prng.def"
  ld -m i386pep --shared -e 0 -o "$windows_home/python/bcryptprimitives.dll" "$windows_home/prng.def"
fi
windows_libraries=(--quiet --python python3 --python-platform windows --python-version 3.11
  --only-binary :all: --target "$windows_home/python/Lib/site-packages" -r pyproject.toml)
"$windows_home/uv/bin/uv" pip install "${windows_libraries[@]}" pip hypothesis pytest pytest-asyncio pytest-xdist
