# The default embedding model of the `search` extra, 23 MB, as a folder. No test downloads it.
embedding_home="${COMPONENTS:-${XDG_CACHE_HOME:-$HOME/.cache}/hostcore-components}/embedding"
for embedding_file in onnx/model_quantized.onnx tokenizer.json; do
  if [ ! -s "$embedding_home/$embedding_file" ]; then
    curl -fsSL --create-dirs -o "$embedding_home/download" \
      "${HF_ENDPOINT:-https://huggingface.co}/Xenova/all-MiniLM-L6-v2/resolve/main/$embedding_file"
    mkdir -p "$embedding_home/onnx"
    mv "$embedding_home/download" "$embedding_home/$embedding_file"
  fi
done
