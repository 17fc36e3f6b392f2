"""The `airvla` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import importlib
import sys

from cyclopts import App, CycloptsError

from airvla_ros.spec.errors import InputError

_COMMANDS = (
    "demo",
    "run",
    "check",
    "eval",
    "bench",
    "inspect",
    "replay",
    "serve",
    "collect",
    "train",
    "export",
    "import_",
    "fetch",
)
_EXTRAS = {
    "onnxruntime": "cpu",
    "pyarrow": "data",
    "rclpy": "ros",
    **dict.fromkeys(("huggingface_hub", "tokenizers"), "text"),
    "triton": "cuda",
    **dict.fromkeys(("av", "h5py", "matplotlib", "mujoco", "scipy", "sklearn"), "sim"),
    **dict.fromkeys(("accelerate", "onnx", "onnx_ir", "onnxscript", "tensorboard", "torch"), "train"),
}


def main() -> None:
    # As plain text, since a Markdown parser would only slow `--help` down.
    app = App(
        name="airvla", help="Fly a vision-language-action policy on an aerial manipulator.", help_format="plaintext"
    )
    for name in _COMMANDS:
        app.command(importlib.import_module(f"{__name__}.{name}").command, name=name.rstrip("_"))
    try:
        command, arguments, _ = app.parse_args(print_error=False, exit_on_error=False)
        sys.exit(command(*arguments.args, **arguments.kwargs))
    except (CycloptsError, InputError, OSError) as error:
        reason = str(error)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        reason = f"this needs {error.name}, which the extra [{_EXTRAS[error.name]}] installs"
    except KeyboardInterrupt:
        sys.exit(130)
    print(f"airvla: {reason}", file=sys.stderr)
    sys.exit(2)
