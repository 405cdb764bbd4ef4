"""A cloud's library, which runs its vendor's command, never runs a project's file of that name."""

import json
import os
import sys

import pytest

from hostcore import EndpointError
from support.clouds import Azure, Mantle, Vertex, cloud  # noqa: F401

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The programs are shell scripts.")


@pytest.mark.parametrize(
    ("cloud", "program"), [(Mantle, "vault"), (Vertex, "gcloud"), (Azure, "az")], indirect=["cloud"]
)
async def test_with_the_working_folder_on_path(sandbox, cloud, monkeypatch, program):  # noqa: F811
    mark = sandbox.root / "mark"
    sandbox.write(f"project/{program}", f"#!/bin/sh\necho ran > {mark}\n").chmod(0o755)
    monkeypatch.chdir(sandbox.project)
    monkeypatch.setenv("PATH", ".", prepend=os.pathsep)
    if program == "vault":
        cloud.withdraw()
        config = sandbox.write("aws-config", "[default]\ncredential_process = vault export\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    elif program == "gcloud":
        user = {"type": "authorized_user", "client_id": "a", "client_secret": "b"}
        name = "gcloud/application_default_credentials.json"
        file = sandbox.write(name, json.dumps({**user, "refresh_token": "c"}))
        monkeypatch.setenv("CLOUDSDK_CONFIG", str(file.parent))
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
        issuer = f"{cloud.server.url}/token"
        monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", issuer)
        cloud.server.answer = lambda _: (400, {"error": "invalid_grant"})
    async with sandbox.open() as env:
        with pytest.raises(EndpointError) as caught:
            await env.login("c", provider=cloud.provider, url=cloud.url, scope="user")
    assert not mark.exists()
    assert f"would run ./{program}, which is in the working folder" in str(caught.value)
