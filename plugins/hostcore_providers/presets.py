"""The vendors and servers that hostcore knows."""

from __future__ import annotations

from functools import partial

from hostcore import OAuth, Provider

from .clouds import AzureEntra, Bedrock, BedrockMantle, Vertex
from .protocols import Anthropic, Gemini, HuggingFace, LlamaCpp, LMStudio, Ollama, OpenAI
from .urls import (
    azure_key_header,
    azure_url,
    bedrock_url,
    mantle_url,
    ollama_url,
    vertex_url,
    with_path,
    without_path,
)

_AZURE_NOTE = (
    "The URL is https://RESOURCE.openai.azure.com. Azure lists models, but calls name "
    "deployments: add those with other names under the endpoint's `models` setting."
)

PRESETS = [
    Provider(
        "openai",
        OpenAI,
        "OpenAI",
        "https://api.openai.com/v1",
        key_variables=["OPENAI_API_KEY"],
        url_variable="OPENAI_BASE_URL",
        header_variables={
            "OpenAI-Organization": "OPENAI_ORG_ID",
            "OpenAI-Project": "OPENAI_PROJECT_ID",
        },
        prices="openai",
    ),
    Provider(
        "azure",
        "openai",
        "Azure OpenAI",
        key_variables=["AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"],
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_header=azure_key_header,
        read_url=azure_url,
        prices="azure",
        note=_AZURE_NOTE,
    ),
    Provider(
        "anthropic",
        Anthropic,
        "Anthropic",
        "https://api.anthropic.com",
        key_variables=["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        url_variable="ANTHROPIC_BASE_URL",
        read_url=partial(without_path, "/v1"),
        prices="anthropic",
    ),
    Provider(
        "gemini",
        Gemini,
        "Gemini",
        "https://generativelanguage.googleapis.com",
        key_variables=["GOOGLE_API_KEY", "GEMINI_API_KEY"],
        url_variable="GOOGLE_GEMINI_BASE_URL",
        read_url=partial(without_path, "/v1beta"),
        prices="google",
    ),
    Provider(
        "openrouter",
        "openai",
        "OpenRouter",
        "https://openrouter.ai/api/v1",
        key_variables=["OPENROUTER_API_KEY"],
        check_path="key",
        oauth=OAuth("/auth", "auth/keys", dialect="openrouter"),
        prices="openrouter",
    ),
    Provider(
        "groq",
        "openai",
        "Groq",
        "https://api.groq.com/openai/v1",
        key_variables=["GROQ_API_KEY"],
        url_variable="GROQ_BASE_URL",
        read_url=partial(with_path, "/openai/v1"),
        prices="groq",
    ),
    Provider(
        "mistral",
        "openai",
        "Mistral",
        "https://api.mistral.ai/v1",
        key_variables=["MISTRAL_API_KEY"],
        prices="mistral",
    ),
    Provider(
        "xai", "openai", "xAI", "https://api.x.ai/v1", key_variables=["XAI_API_KEY"], prices="x-ai"
    ),
    Provider(
        "deepseek",
        "openai",
        "DeepSeek",
        "https://api.deepseek.com",
        key_variables=["DEEPSEEK_API_KEY"],
        prices="deepseek",
    ),
    Provider(
        "together",
        "openai",
        "Together AI",
        "https://api.together.ai/v1",
        key_variables=["TOGETHER_API_KEY"],
        url_variable="TOGETHER_BASE_URL",
        read_url=partial(with_path, "/v1"),
        prices="together",
    ),
    Provider(
        "fireworks",
        "openai",
        "Fireworks AI",
        "https://api.fireworks.ai/inference/v1",
        key_variables=["FIREWORKS_API_KEY"],
        url_variable="FIREWORKS_BASE_URL",
        read_url=partial(with_path, "/inference/v1"),
        prices="fireworks",
    ),
    Provider(
        "cerebras",
        "openai",
        "Cerebras",
        "https://api.cerebras.ai/v1",
        key_variables=["CEREBRAS_API_KEY"],
        url_variable="CEREBRAS_BASE_URL",
        read_url=partial(with_path, "/v1"),
        prices="cerebras",
    ),
    Provider(
        "huggingface",
        HuggingFace,
        "Hugging Face",
        "https://router.huggingface.co/v1",
        # HF_TOKEN is not detected: most who set it do so for downloads.
        read_url=partial(with_path, "/v1"),
    ),
    Provider(
        "bedrock",
        Bedrock,
        "Amazon Bedrock",
        read_url=bedrock_url,
        prices="aws",
        note="For the URL, a region such as us-east-1 is enough. It lists no models: name one by "
        "its id or inference profile, as in bedrock/us.amazon.nova-pro-v1:0.",
        ambient_credentials=True,
    ),
    Provider(
        "bedrock-mantle",
        BedrockMantle,
        "Amazon Bedrock Mantle",
        read_url=mantle_url,
        prices="aws",
        note="For the URL, a region such as us-east-1 is enough.",
        ambient_credentials=True,
    ),
    Provider(
        "vertex",
        Vertex,
        "Google Vertex AI",
        read_url=vertex_url,
        prices="google",
        note="For the URL, PROJECT/LOCATION is enough, such as my-project/global.",
        ambient_credentials=True,
    ),
    Provider(
        "azure-entra",
        AzureEntra,
        "Azure OpenAI with Entra ID",
        read_url=azure_url,
        prices="azure",
        note=_AZURE_NOTE,
        ambient_credentials=True,
    ),
    Provider(
        "ollama",
        Ollama,
        "Ollama",
        "http://127.0.0.1:11434",
        url_variable="OLLAMA_HOST",
        key_required=False,
        detect_running=True,
        read_url=ollama_url,
    ),
    Provider(
        "lmstudio",
        LMStudio,
        "LM Studio",
        "http://127.0.0.1:1234/v1",
        key_variables=["LM_API_TOKEN"],
        key_required=False,
        detect_running=True,
        read_url=partial(with_path, "/v1"),
    ),
    Provider(
        "llama-cpp",
        LlamaCpp,
        "llama.cpp",
        "http://127.0.0.1:8080/v1",
        key_variables=["LLAMA_API_KEY"],
        key_required=False,
        check_path="../props",
        read_url=partial(with_path, "/v1"),
    ),
    Provider(
        "vllm",
        "openai",
        "vLLM",
        "http://127.0.0.1:8000/v1",
        key_variables=["VLLM_API_KEY"],
        key_required=False,
        read_url=partial(with_path, "/v1"),
    ),
]
