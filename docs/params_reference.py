"""Print docs/params.md from the configs. `make docs` runs it."""

import json

from valle.params import param_fields

INTRODUCTION = """\
# Params

`make docs` generates this page from the code. A param that `params.yaml` leaves out has the
default below; the presets set their own values for many. An unknown key is an error.

For one run, use `dvc exp run -S train.steps=500`. Write `-S +train.nar_share=0.4` for a param
that the file does not list.
"""


def reference() -> str:
    lines, section = [INTRODUCTION.rstrip()], ""
    for name, field in param_fields():
        if not name.startswith(f"{section}."):
            section = name.split(".")[0]
            lines += [
                "",
                f"## {section}",
                "",
                "| Param | Default | Meaning |",
                "| --- | --- | --- |",
            ]
        default = json.dumps(field.default).strip('"')
        meaning = " ".join(str(field.description).split())
        lines.append(f"| `{name}` | `{default}` | {meaning} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference())
