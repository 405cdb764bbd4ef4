# Claude Code and Codex. The tests run them only in a network namespace with nothing but loopback.
apps_home="${COMPONENTS:-${XDG_CACHE_HOME:-$HOME/.cache}/hostcore-components}/apps"
[ -x "$apps_home/node_modules/.bin/claude" ] && [ -x "$apps_home/node_modules/.bin/codex" ] ||
  npm install --silent --no-audit --no-fund --prefix "$apps_home" \
    @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4
PATH="$PATH:$apps_home/node_modules/.bin"
export PATH
