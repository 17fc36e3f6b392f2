"""Options and output that commands share."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from cyclopts import Parameter, validators

Json = Annotated[bool, Parameter(negative="", help="Print one JSON object.")]
Model = Annotated[str, Parameter(help="A bundle's folder, a shipped model's name, or a ws:// address.")]
Config = Annotated[str, Parameter(help="The aircraft's YAML file, or the name of a shipped one.")]
Provider = Annotated[str, Parameter(help="cpu, cuda, tensorrt, or auto for the fastest that passes its check.")]
Precision = Annotated[str | None, Parameter(help="Such as bf16. By default the fastest that passes its check.")]
Flag = Annotated[bool, Parameter(negative="")]
Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
Seed = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=1_000_000_000))]
Workers = Annotated[int | None, Parameter(validator=validators.Number(gte=1), help="Processes; one a core by default.")]


def report(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, default=str))
        return
    width = max(map(len, result))
    for key, value in result.items():
        lines = value if isinstance(value, list) else [round(value, 3) if isinstance(value, float) else value]
        print(f"{key:<{width}}  " + f"\n{'':<{width}}  ".join(map(str, lines or ["none"])))
