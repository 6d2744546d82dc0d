import json
import textwrap

import pytest

from envbuild.project.folders.listing import Remark
from envbuild.project.folders.notices import notices
from tests.unit.made_up_secrets import CERTIFICATE, GITHUB_TOKEN, HF_TOKEN, KEY, RANDOM, WANDB_KEY
from tests.unit.project.folders.conftest import files

COPIES = [
    *(".env~", ".env.bak", ".env.swp", "..env.swp", "#.env#", ".env.~1~", ".env copy", ".env - Copy", ".env (1)"),
    *(".env_old", ".env-backup", ".ENV", ".history/.env_20240102030405", "Copy of .env", ".netrc.orig", ".netrc.1"),
    *("id_rsa.old", "id_rsa.bak.2", "kaggle (2).json", "kaggle.json.save", ".ssh.bak/config", ".aws_old/credentials"),
    *(".pypirc~", ".ssh.tar.gz", ".ipynb_checkpoints/kaggle-checkpoint.json", "client.p12", "terraform.tfstate.backup"),
]
SECRETS = {
    "chain.pem": CERTIFICATE * 2000 + KEY,
    "bom.pem": "\ufeff" + KEY,
    "wide.pem": KEY.replace("\n", "\r\n").encode("utf-16"),
    "values.yaml": "tls:\n  key: |\n" + textwrap.indent(KEY, "    "),
    "account.json": json.dumps({"type": "service_account", "private_key": KEY}),
    "server.key.bak": KEY,
    "prod.env": "DEBUG=0\nDB_PASSWORD=hunter2\n",
    "staging.env~": "export API_TOKEN='abc'\n",
    "windows.env": "SECRET=abc\r\n".encode("utf-16"),
    "env.production": "DATABASE_URL=postgres://me:hunter2@db/app\n",
    "set_env.sh.bak": f"export A={HF_TOKEN}\n",
    "secrets.yaml": "wandb: abc\n",
    "conf/app-secrets.json": '{"db": "abc"}',
    "credentials": "[default]\naws_secret_access_key = abc\n",
    "secrets.sh": "#!/bin/sh\nexport DB_PASS=abc\n",
    "me_accessKeys.csv": "Access key ID,Secret access key\na,b\n",
    "hf_token.txt": "abcdef\n",
    "api_key": RANDOM,
    "config.yaml": f"hub: {HF_TOKEN}\n",
    "sweep.yaml": f"wandb_api_key: {WANDB_KEY}\n",
    "app.ini": f"[db]\npassword = {RANDOM}\n",
    "notes.txt": f"use {GITHUB_TOKEN} to clone",
    ".config.yaml.swp": b"b0VIM 9.0\0\0\0" + HF_TOKEN.encode() + b"\0",
    ".env.example": f"HF_TOKEN={HF_TOKEN}\n",
}
NO_SECRETS = {
    "settings.env": "BATCH_SIZE=32\nMODEL=stable-diffusion-xl-base-1.0\nHF_TOKEN=\nAPI_KEY=${API_KEY}\n",
    "example.env": "DB_PASSWORD=postgres\n",
    ".env.sample": "HF_TOKEN=hf_" + "x" * 34,
    "secrets.example.yaml": "password: abc\n",
    "templates/secrets.yaml": "kind: Secret\ndata:\n  password: {{ .Values.password }}\n",
    "secrets.enc.yaml": "password: ENC[AES256_GCM,data:abc]\nsops:\n  version: 3.8.1\n",
    "secrets.py": "password = 'abc'\n",
    "credentials.md": "password: ask your lead\n",
    "keys.py": 'HEADER = "-----BEGIN RSA PRIVATE KEY-----"\n',
    "help.txt": "A key starts with\n-----BEGIN RSA PRIVATE KEY-----\nand goes on.",
    "ca.pem": CERTIFICATE * 3,
    "tokens.txt": "<blank> 0\na 1\n",
    "tokenizer_config.json": '{"eos_token": "<|endoftext|>", "unk_token": "[UNK]", "pad_token": "pad"}',
    "vocab.json": '{"password": 12, "secret": 13, "token": 14}',
    "sample.json": json.dumps([{"token": WANDB_KEY, "scene_token": WANDB_KEY}]),
    "scenes.json": json.dumps([{"token": WANDB_KEY, "scene_token": WANDB_KEY}]),
    "scraped.jsonl": json.dumps({"text": KEY + HF_TOKEN}),
    "compose.yaml": "environment:\n  POSTGRES_PASSWORD: postgres\n",
    "deploy.yaml": "existingSecret: postgres16-primary-credentials\nlicense_key: gpl-2.0-with-classpath-exception\n",
    "kaggle_2023.json": "[]",
    "answer_key.txt": "ABCDABCD",
    "environment.yml": "dependencies: [python]\n",
    "gym.env/notes.txt": "a",
    "weights.bin": b"\x80\0\x01\x02\0\0" + HF_TOKEN.encode(),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_of_a_secret_is_a_secret(write, listing, name):
    write(name, "a")
    assert files(listing()) == []
    assert name.startswith(listing().remarks[Remark.SECRET][0])


@pytest.mark.parametrize("name", SECRETS)
def test_a_file_that_holds_a_secret_stays_out_and_is_named(write, listing, name):
    write(name, SECRETS[name])
    assert files(listing()) == []
    assert listing().remarks == {Remark.SECRET: [name]}


@pytest.mark.parametrize("name", NO_SECRETS)
def test_code_templates_and_data_go_in(write, listing, name):
    write(name, NO_SECRETS[name])
    assert files(listing()) == [name]
    assert not listing().remarks


@pytest.mark.parametrize(
    "name", ["requirements.txt.bak", "requirements.txt~", "#deps.txt#", "pip.conf.orig", "uv.lock.old", "pylock.toml"]
)
def test_a_copy_of_a_file_with_an_indexs_login_stays_out(write, listing, name):
    write(name, "--index-url https://me:pw@host/simple\n")
    assert listing().remarks == {Remark.LOGIN: [name]}


@pytest.mark.parametrize("name", ["train.py", "run.sh", "demo.ipynb"])
def test_code_with_a_token_goes_in_and_is_named(write, listing, name):
    write(name, f'login("{HF_TOKEN}")')
    assert files(listing()) == [name]
    (notice,) = notices(listing())
    assert name in notice
    assert HF_TOKEN not in notice
    assert list(notices(listing(text=f"ignore: ['!{name}']"))) == []
