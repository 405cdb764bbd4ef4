# Ollama, and the small model that both it and llama.cpp serve in the tests.
if [ ! -x "$COMPONENTS/ollama/bin/ollama" ]; then
  micromamba create -y -q -p "$COMPONENTS/ollama" -c conda-forge 'ollama=*=cpu*'
fi
export PATH="$PATH:$COMPONENTS/ollama/bin"

if [ ! -f "$COMPONENTS/smol/model.gguf" ]; then
  (
    work="$(mktemp -d)"
    server=""
    trap '[ -z "$server" ] || kill "$server"; rm -rf "$work"' EXIT
    python3 -m venv "$work/hub"
    "$work/hub/bin/pip" install -q huggingface_hub
    HF_HOME="$work/hf" "$work/hub/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct \
      config.json model.safetensors special_tokens_map.json tokenizer.json tokenizer_config.json \
      --local-dir "$work/weights" --quiet >/dev/null

    # Ollama converts the weights to GGUF, which needs neither torch nor a conversion script.
    port="$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')"
    export HOME="$work" OLLAMA_HOST="127.0.0.1:$port" OLLAMA_NO_CLOUD=1
    export OLLAMA_MODELS="$COMPONENTS/smol/ollama"
    ollama serve >"$work/log" 2>&1 &
    server=$!
    for _ in $(seq 150); do ollama list >/dev/null 2>&1 && break || sleep 0.2; done
    echo "FROM $work/weights" >"$work/Modelfile"
    ollama create smol -f "$work/Modelfile" 2>"$work/created" || { cat "$work/created"; exit 1; }
    ln -f "$(ollama show smol --modelfile | sed -n 's/^FROM //p')" "$COMPONENTS/smol/model.gguf"
  )
fi

# For llama.cpp, which writes several times faster with 8-bit weights.
if [ ! -f "$COMPONENTS/smol/q8.gguf" ]; then
  "$COMPONENTS/llama-cpp/bin/llama-quantize" "$COMPONENTS/smol/model.gguf" \
    "$COMPONENTS/smol/q8.part" Q8_0 >"$COMPONENTS/smol/q8.log" 2>&1 || { cat "$COMPONENTS/smol/q8.log"; exit 1; }
  mv "$COMPONENTS/smol/q8.part" "$COMPONENTS/smol/q8.gguf"
fi
