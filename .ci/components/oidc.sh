# A real OpenID provider, for the gateway's tests. It runs on the Node that mcp.sh installs.
oidc_home="${COMPONENTS:-${XDG_CACHE_HOME:-$HOME/.cache}/hostcore-components}/oidc"
[ -d "$oidc_home/node_modules/oidc-provider" ] ||
  npm install --silent --no-audit --no-fund --prefix "$oidc_home" oidc-provider@9
