# The MCP reference servers, the official TypeScript client and the conformance suite. The suite
# needs Node 24, and the PyPI servers get a virtual environment apart from the project's SDK.
mcp_home="${COMPONENTS:-${XDG_CACHE_HOME:-$HOME/.cache}/hostcore-components}/mcp"
[ -x "$mcp_home/node/bin/node" ] || micromamba create -q -y -p "$mcp_home/node" -c conda-forge nodejs=24
PATH="$mcp_home/node/bin:$mcp_home/npm/node_modules/.bin:$PATH:$mcp_home/venv/bin"
export PATH
[ -x "$mcp_home/npm/node_modules/.bin/conformance" ] ||
  npm install --silent --no-audit --no-fund --prefix "$mcp_home/npm" \
    @modelcontextprotocol/server-everything @modelcontextprotocol/server-filesystem \
    @modelcontextprotocol/conformance@0.2.0-alpha.12
[ -d "$mcp_home/npm/node_modules/@modelcontextprotocol/sdk" ] ||
  npm install --silent --no-audit --no-fund --prefix "$mcp_home/npm" @modelcontextprotocol/sdk
[ -x "$mcp_home/venv/bin/mcp-server-git" ] || {
  python3 -m venv "$mcp_home/venv"
  "$mcp_home/venv/bin/pip" install -q mcp-server-time mcp-server-git
}
# `ip` brings up loopback in the suite's own network namespace.
command -v ip >/dev/null || debian_package iproute2
