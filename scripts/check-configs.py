"""Check layersFromConfig, layer by layer, against the modules that transformers builds.

Records what transformers does with each config in test/fixtures/configs.jsonl, under the file's name,
and then runs the test that compares the two. With no files, it records the fixture's own configs again.
"""

import argparse
import copy
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import transformers
from config_probe import Json, describe_layers

ROOT = Path(__file__).resolve().parent.parent
FIXTURE = ROOT / "test/fixtures/configs.jsonl"
SHORT_LIST = 8


def load_config(values: Json) -> Any:
    values = copy.deepcopy(values)
    kind = values.pop("model_type")
    # transformers has these three text models, but not under the type that their files give.
    if kind == "kimi_k2":
        kind = "deepseek_v3"
    elif kind == "kimi_k3":
        # It lacks K3's activation function too, which has no bearing on the cache.
        return load_config(values["text_config"] | {"hidden_act": "silu"})
    elif kind == "step3p7" and "text_config" not in values:
        kind = "step3p5"
    if kind not in transformers.CONFIG_MAPPING:
        raise NotImplementedError(f"transformers has no {kind}")
    return transformers.CONFIG_MAPPING[kind](**values)


def only_fields(value: Any, names: set[str]) -> Any:
    if not isinstance(value, dict):
        return value
    # RoPE's sections stay whole, since transformers cannot build the model again from a part of one.
    return {
        key: item if key.startswith("rope_") else only_fields(item, names)
        for key, item in value.items()
        if key in names or key.isdigit()
    }


def pack(value: Any) -> Any:
    """Writes a long, repetitive list as its distinct items and one digit for each place."""
    if isinstance(value, dict):
        return {key: pack(item) for key, item in value.items()}
    if not isinstance(value, list) or len(value) <= SHORT_LIST:
        return value
    distinct = [item for index, item in enumerate(value) if value.index(item) == index]
    if len(distinct) > 10:
        return value
    return {"distinct": distinct, "order": "".join(str(distinct.index(item)) for item in value)}


def unpack(value: Json) -> Any:
    return [value["distinct"][int(digit)] for digit in value["order"]] if "distinct" in value else value


def record(name: str, values: Json, fields_read: set[str]) -> Json:
    """transformers gets the whole config, so a field that pagewise wrongly ignores still fails the test."""
    config = load_config(values)
    saved = json.loads(config.to_json_string(use_diff=False))
    return {
        "name": name,
        "config": only_fields(values, fields_read),
        "saved": only_fields(saved, fields_read),
        "layers": describe_layers(config),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="config.json files, each named for its model")
    files = parser.parse_args().files
    transformers.logging.set_verbosity_error()

    lines = FIXTURE.read_text().splitlines()
    records = {entry["name"]: entry for entry in (json.loads(line, object_hook=unpack) for line in lines)}
    configs = {file.stem: json.loads(file.read_text()) for file in files}
    source = "".join(file.read_text() for file in (ROOT / "lib/config").rglob("*.ts"))
    fields_read = set(re.findall(r"\w+", source))

    for name, values in (configs or {name: entry["config"] for name, entry in records.items()}).items():
        try:
            records[name] = record(name, values, fields_read)
            print(f"{name}: {len(records[name]['layers'])} layers")
        except NotImplementedError as reason:
            print(f"{name}: not recorded, since {reason}")
    packed = (json.dumps(pack(records[name]), separators=(",", ":")) for name in sorted(records))
    FIXTURE.write_text("".join(f"{line}\n" for line in packed))
    return subprocess.run(["npx", "vitest", "run", "test/config-transformers"], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
